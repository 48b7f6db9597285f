"""The `omniroute` command, and those of its subcommands that start and stop the daemon."""

import http.client
import os
import time
from typing import Any

import click

from omniroute import __version__
from omniroute.base.folder import DEFAULT_PORT, Folder, StartupError
from omniroute.base.limits import STOP_GRACE_S
from omniroute.cli import (
    agents,
    approvals,
    combos,
    compression,
    config,
    connect,
    dashboard,
    demo,
    feeds,
    gamification,
    guardrails,
    importing,
    keys,
    log,
    mcp,
    models,
    plugins,
    providers,
    requests,
    settings,
    skills,
    sources,
    spend,
)
from omniroute.cli.client import DaemonError, find
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import json_option, print_json, printable

NOT_RUNNING = 3
DEV_PORT = 20130


class _Root(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (StartupError, DaemonError) as error:
            raise click.ClickException(printable(str(error))) from None
        except (ConnectionResetError, http.client.HTTPException):
            raise click.ClickException("The daemon went away before it had answered.") from None


def _serve_options(command: Any) -> Any:
    for option in (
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


@click.group(cls=_Root, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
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
        from omniroute.cli.serve import LOOPBACK, serve_for_user

        if context.invoked_subcommand not in (None, "serve"):
            raise click.UsageError("--dev takes no command.")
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
def serve(host: str | None, port: int | None, trust_loopback: bool, started_by: str | None) -> None:
    """Run the daemon until Ctrl-C."""
    from omniroute.cli.serve import LOOPBACK, serve_for_user, serve_on_demand

    if started_by:
        serve_on_demand(port, started_by)
    else:
        serve_for_user(host or LOOPBACK, DEFAULT_PORT if port is None else port, trust_loopback=trust_loopback)


@omniroute.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether the daemon runs, and its health. Exits with 3 if it does not run."""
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
    requests.show_health(found)


@omniroute.command()
def stop() -> None:
    """Stop the daemon, once its running requests have finished."""
    from omniroute.base.lock import is_locked

    locator = Locator(os.environ)
    deadline = time.monotonic() + STOP_GRACE_S + 10
    asked = False
    while not asked or (locator.may_start and is_locked(locator.folder)):
        if not asked and (daemon := find(locator)):
            asked = bool(daemon.ask("POST", "/api/shutdown"))
        elif not asked and not (locator.may_start and is_locked(locator.folder)):
            click.echo("The daemon is not running.")
            return
        if time.monotonic() > deadline:
            raise click.ClickException(f"The daemon has not stopped. Its pid is in {locator.folder.daemon_file}.")
        time.sleep(0.02)
    click.echo("Stopped.")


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


_GROUPS = (providers.providers, models.models, combos.combos, keys.keys, mcp.mcp, settings.settings, log.log)
for _command in (
    *_GROUPS,
    connect.connect,
    sources.sources,
    config.config,
    importing.import_,
    dashboard.dashboard,
    demo.demo,
    plugins.plugins,
    skills.skills,
    approvals.approvals,
    guardrails.guardrails,
    agents.agents,
    gamification.gamification,
    *requests.COMMANDS,
    *spend.COMMANDS,
    *feeds.COMMANDS,
    *compression.COMMANDS,
):
    omniroute.add_command(_command)
