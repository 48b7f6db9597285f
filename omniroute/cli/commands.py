"""The `omniroute` command, and those of its subcommands that start and stop the daemon."""

import http.client
import os
import time
from typing import Any

import click

from omniroute import __version__
from omniroute.base.folder import DEFAULT_PORT, Folder, StartupError
from omniroute.base.limits import STOP_GRACE_S
from omniroute.cli.client import DaemonError, find
from omniroute.cli.endpoint import Locator
from omniroute.cli.menu import LazyCommands, write_menu
from omniroute.cli.output import json_option, print_json, printable
from omniroute.cli.progress import waiting

NOT_RUNNING = 3
DEV_PORT = 20130


class _Root(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        write_menu(formatter)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (StartupError, DaemonError) as error:
            raise click.ClickException(printable(str(error))) from None
        except (ConnectionResetError, http.client.HTTPException):
            raise click.ClickException("The daemon went away before it had answered.") from None


def _log_option(name: str, choices: tuple[str, ...], help: str) -> Any:
    kind = click.Choice(choices, case_sensitive=False)
    return click.option(f"--log-{name}", type=kind, envvar=f"OMNIROUTE_LOG_{name.upper()}", show_envvar=True, help=help)


def _serve_options(command: Any) -> Any:
    for option in (
        _log_option("format", ("text", "json"), "Default text."),
        _log_option("level", ("debug", "info", "warning", "error"), "Default warning. info adds a line a request."),
        click.option("--trust-loopback", is_flag=True, help="Let keyless callers on this machine in as the owner."),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            envvar="OMNIROUTE_PORT",
            show_envvar=True,
            help=f"Default {DEFAULT_PORT}.",
        ),
        click.option("--host", help="Address to listen on. Default 127.0.0.1."),
    ):
        command = option(command)
    return command


@click.group(
    cls=_Root,
    commands=LazyCommands(),
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@_serve_options
@click.option("--dev", is_flag=True, help=f"Serve MCP at /mcp on port {DEV_PORT}, with --trust-loopback.")
@click.option(
    "--mcp", "as_relay", is_flag=True, help="Be an MCP server on stdin and stdout, starting the daemon if need be."
)
@click.version_option(__version__, message="%(version)s")
@click.pass_context
def omniroute(context: click.Context, /, as_relay: bool, dev: bool, **options: Any) -> None:
    """A local AI gateway and the MCP server that controls it. With no command, it serves."""
    if as_relay:
        from omniroute.cli.relay import run_relay

        run_relay()
        context.exit()
    if dev:
        from omniroute.cli.daemon_output import log_to_stderr
        from omniroute.cli.serve import LOOPBACK, serve_for_user

        if context.invoked_subcommand not in (None, "serve"):
            raise click.UsageError("--dev takes no command.")
        log_to_stderr(Folder.from_environment(os.environ), options["log_format"], options["log_level"])
        port = DEV_PORT if options["port"] is None else options["port"]
        serve_for_user(options["host"] or LOOPBACK, port, trust_loopback=True, dev=True)
        context.exit()
    if context.invoked_subcommand is None:
        context.invoke(serve, **options)
    else:  # `omniroute --port 1 serve` means the same as `omniroute serve --port 1`.
        context.default_map = {"serve": {name: value for name, value in options.items() if value}}


@omniroute.command()
@_serve_options
@click.option("--started-by", hidden=True)
def serve(
    host: str | None,
    port: int | None,
    trust_loopback: bool,
    log_format: str | None,
    log_level: str | None,
    started_by: str | None,
) -> None:
    """Run the daemon until Ctrl-C."""
    from omniroute.cli.daemon_output import log_to_stderr
    from omniroute.cli.serve import LOOPBACK, serve_as_service, serve_for_user, serve_on_demand

    log_to_stderr(Folder.from_environment(os.environ), log_format, log_level)
    if started_by == "service":
        serve_as_service(DEFAULT_PORT if port is None else port)
    elif started_by:
        serve_on_demand(port, started_by)
    else:
        serve_for_user(host or LOOPBACK, DEFAULT_PORT if port is None else port, trust_loopback=trust_loopback)


@omniroute.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether the daemon runs, and its health. Exits with 3 if it does not run."""
    from omniroute.cli.requests import show_health

    locator = Locator(os.environ)
    if (daemon := find(locator)) is None:
        print_json({"running": False}) if as_json else click.echo(locator.not_running())
        raise SystemExit(NOT_RUNNING)
    found = daemon.ask("GET", "/api/status")
    if as_json:
        print_json({"running": True, **found})
        return
    click.echo(f"OmniRoute {found['version']} at {found['url']}: {found['status']}")
    click.echo(f"pid {found['pid']}, started by a {found['startedBy']}, up {found['uptime']} s")
    for fault in found.get("degraded", ()):
        click.echo(fault["error"])
    show_health(found)


@omniroute.command()
def stop() -> None:
    """Stop the daemon, once its running requests have finished."""
    with waiting("Waiting for running requests"):
        stopped = _stop(Locator(os.environ))
    click.echo("Stopped." if stopped else "The daemon is not running.")


def _stop(locator: Locator) -> bool:
    from omniroute.base.lock import is_locked

    deadline = time.monotonic() + STOP_GRACE_S + 10
    asked = False
    while not asked or (locator.may_start and is_locked(locator.folder)):
        if not asked and (daemon := find(locator)):
            asked = bool(daemon.ask("POST", "/api/shutdown"))
        elif not asked and not (locator.may_start and is_locked(locator.folder)):
            return False
        if time.monotonic() > deadline:
            raise click.ClickException(f"The daemon has not stopped. Its pid is in {locator.folder.daemon_file}.")
        time.sleep(0.02)
    return True


@omniroute.command()
def token() -> None:
    """Print the owner's key, which may do everything."""
    from omniroute.base.lock import try_lock

    folder = Folder.from_environment(os.environ)
    folder.create()
    while not folder.read_owner_token():
        if lock := try_lock(folder, within_s=0.1):
            folder.ensure_owner_token()
            lock.release()
    click.echo(folder.read_owner_token())
