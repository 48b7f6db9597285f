"""`omniroute service`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click

from omniroute.base.folder import DEFAULT_PORT, read_json, write_private
from omniroute.cli.client import find
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import json_option, print_json
from omniroute.cli.progress import waiting
from omniroute.cli.service_files import LABEL, launchd_agent, systemd_unit

NOT_RUNNING = 3
_CARRIED = (
    "PATH",
    "LANG",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "OMNIROUTE_LOG_FORMAT",
    "OMNIROUTE_LOG_LEVEL",
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_manager_option = click.option(
    "--manager",
    type=click.Choice(["systemd", "launchd"]),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="Default: this system's.",
)


class _Manager(NamedTuple):
    file: Path
    load: list[list[str]]
    unload: list[str]
    ask: list[str]
    running_sign: str
    output: str


def _manager(name: str) -> _Manager:
    if sys.platform == "win32":
        raise click.ClickException("There is no service for Windows. Have Task Scheduler run `omniroute serve`.")
    if name == "launchd":
        file, domain = Path.home() / f"Library/LaunchAgents/{LABEL}.plist", f"gui/{os.getuid()}"
        unload, ask = (["launchctl", verb, f"{domain}/{LABEL}"] for verb in ("bootout", "print"))
        load = [["launchctl", "bootstrap", domain, str(file)]]
        return _Manager(file, load, unload, ask, "state = running", "runtime/daemon.log in the data folder")
    unit, control = f"{LABEL}.service", ["systemctl", "--user"]
    return _Manager(
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user" / unit,
        [[*control, "daemon-reload"], [*control, "enable", unit], [*control, "restart", unit]],
        [*control, "disable", "--now", unit],
        [*control, "show", "--property=SubState", unit],
        "SubState=running",
        f"`journalctl --user -u {LABEL}`",
    )


def _run(command: list[str], *, check: bool = True) -> str:
    try:
        with waiting(f"Waiting for {command[0]}"):
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        done = subprocess.CompletedProcess(command, 127, "", str(error.strerror))
    if check and done.returncode:
        raise click.ClickException(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout


@click.group()
def service() -> None:
    """Start the daemon when you log in, and again after a crash."""


@service.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    envvar="OMNIROUTE_PORT",
    help=f"Default: OMNIROUTE_PORT, the running daemon's, or {DEFAULT_PORT}.",
)
@click.option("--print", "only_print", is_flag=True, help="Print the file, and change nothing.")
@_manager_option
def install(port: int | None, only_print: bool, manager: str) -> None:
    """Write a systemd user unit or a launchd agent, and start it. No secret is written."""
    folder, chosen = Locator(os.environ, local_owner=True).folder, _manager(manager)
    port = port or read_json(folder.daemon_file).get("port", DEFAULT_PORT)
    command = [sys.executable, "-P", "-m", "omniroute", "serve", "--started-by", "service"]
    environ = {"DATA_DIR": str(folder.root), "OMNIROUTE_PORT": str(port), **_carried_over()}
    if odd := [name for name, value in environ.items() if not value.isprintable()]:
        raise click.ClickException(f"{odd[0]} holds characters that a service's file cannot.")
    text = (
        launchd_agent(command, environ, folder.daemon_output)
        if manager == "launchd"
        else systemd_unit(command, environ)
    )
    if only_print:
        click.echo(text, nl=False)
        return
    folder.create()
    _warn_of_running_daemon()
    if manager == "launchd" and chosen.file.exists():
        _run(chosen.unload, check=False)
    try:
        chosen.file.parent.mkdir(parents=True, exist_ok=True)
        write_private(chosen.file, text.encode())
    except OSError as error:
        raise click.ClickException(f"Cannot write {chosen.file}: {error.strerror}.") from None
    click.echo(f"Wrote {chosen.file}.")
    for step in chosen.load:
        _run(step)
    click.echo(f"The daemon now starts on port {port} when you log in. For its output, see {chosen.output}.")
    click.echo("It has the provider keys that are stored, and none from your shell's environment.")


def _carried_over() -> dict[str, str]:
    proxies = [name for name in os.environ if name.upper() in _PROXIES]
    for name in proxies:
        if "@" in os.environ[name]:
            click.echo(
                f"Warning: {name} holds a password, and is left out. See `omniroute providers edit --proxy`.", err=True
            )
    names = [*_CARRIED, *(name for name in proxies if "@" not in os.environ[name])]
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def _warn_of_running_daemon() -> None:
    if daemon := find(Locator(os.environ, local_owner=True)):
        if daemon.ask("GET", "/api/status")["startedBy"] == "user":
            click.echo("Warning: `omniroute serve` is running. To hand over now, stop it and install again.", err=True)
        for each in daemon.ask("GET", "/api/provider-nodes")["nodes"]:
            if variable := each["keyVariable"]:
                cure = f"omniroute providers add {each['name']} --api-key-env {variable}"
                click.echo(f"Warning: the service will not have {variable}. Store it: {cure}", err=True)


@service.command()
@_manager_option
def uninstall(manager: str) -> None:
    """Stop the service and remove its file. Your data stays."""
    if not (chosen := _manager(manager)).file.exists():
        click.echo("No service is installed.")
        return
    _run(chosen.unload, check=_is_running(chosen))  # One that never loaded cannot be unloaded.
    chosen.file.unlink()
    if manager == "systemd":
        _run(chosen.load[0], check=False)
    click.echo(f"Removed {chosen.file}.")


def _is_running(manager: _Manager) -> bool:
    return manager.running_sign in _run(manager.ask, check=False)


@service.command()
@_manager_option
@json_option
def status(manager: str, as_json: bool) -> None:
    """Show whether the service is installed and runs. Exits with 3 if it does not run."""
    installed = (chosen := _manager(manager)).file.exists()
    running = installed and _is_running(chosen)
    if as_json:
        print_json({"manager": manager, "file": str(chosen.file), "installed": installed, "running": running})
    elif not installed:
        click.echo("No service is installed. See `omniroute service install`.")
    else:
        state = "running" if running else f"not running. Start it with `{shlex.join(_start(chosen))}`"
        click.echo(f"Installed at {chosen.file}, and {state}.\nFor its output, see {chosen.output}.")
    raise SystemExit(0 if running else NOT_RUNNING)


def _start(manager: _Manager) -> list[str]:
    return ["launchctl", "kickstart", manager.ask[-1]] if manager.ask[0] == "launchctl" else manager.load[-1]
