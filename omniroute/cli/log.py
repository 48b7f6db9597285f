"""`omniroute log`."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any

import click

from omniroute.base.folder import RESTORE, Folder, StartupError
from omniroute.cli.client import DaemonError, find, find_or_start
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import ask_daemon, json_option, list_records, print_json, printable, report
from omniroute.cli.progress import waiting


@click.group()
def log() -> None:
    """The event log, from which all state is rebuilt."""


@log.command()
@click.option(
    "-n", "--last", type=click.IntRange(0, 10**12), default=20, show_default=True, help="How many to begin with."
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events.")
@json_option
def tail(last: int, follow: bool, as_json: bool) -> None:
    """Print the latest events, one a line."""
    _print_events({"last": last, "follow": follow}, json.dumps if as_json else _line)


@log.command()
@click.option("--since", metavar="TIME", help="Such as 12h or 2030-01-31. Default: the first event.")
def export(since: str | None) -> None:
    """Print every event as JSON Lines. A damaged one is named, and the exit status is then 1."""
    from omniroute.base.clock import read_time, system_clock

    try:
        since_ms = 0 if since is None else read_time(since, system_clock())
    except ValueError:
        raise click.BadParameter("must be like 7d, 14:30 or 2030-01-31T14:30Z", param_hint="--since") from None
    _print_events({"since_ms": since_ms}, json.dumps)


def _print_events(hello: dict[str, Any], as_line: Callable[[dict[str, Any]], str]) -> None:
    import trio
    from trio_websocket import ConnectionClosed

    from actors import sole_error
    from omniroute.cli.attachment import attached

    locator = Locator(os.environ)
    find_or_start(locator)

    async def print_events() -> None:
        damaged = 0
        async with attached(locator, "/api/log/tail", hello) as attachment:
            if attachment is None:
                raise locator.not_running()
            try:
                while (page := json.loads(await attachment.socket.get_message())).get("events") is not None:
                    click.echo("".join(f"{as_line(event)}\n" for event in page["events"]), nl=False)
                    if "damaged" in page:
                        damaged += 1
                        click.echo(printable(f"Left out: {page['damaged']}"), err=True)
            except ConnectionClosed:
                raise StartupError("The daemon went away.") from None
            if "error" in page:
                raise StartupError(page["error"])
        if damaged:
            raise StartupError(f"{damaged} of the events could not be read. {RESTORE}")

    try:
        trio.run(print_events)
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def _line(event: dict[str, Any]) -> str:
    fields = " ".join(f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in event["data"].items())
    return f"{event['position']} {event['at']} {event['type']} {fields}"


def _with_a_bar(path: str, doing: str) -> Any:
    locator = Locator(os.environ)
    daemon, second_connection = find_or_start(locator), cache(lambda: find(locator))

    def progress() -> tuple[int, int]:
        with suppress(OSError, HTTPException, DaemonError):  # The first connection will report it.
            if watcher := second_connection():
                found = watcher.ask("GET", "/api/log/progress")
                return found["done"], found["total"]
        return 0, 0

    with waiting(doing, poll=progress):
        return daemon.ask("POST", path)


@log.command()
@json_option
def verify(as_json: bool) -> None:
    """Check that every event is there and undamaged. Exits with 1 if not."""
    found = _with_a_bar("/api/log/verify", "Checking every event")
    if as_json:
        print_json(found)
    else:
        click.echo("\n".join([f"{found['events']} events checked.", *(found["problems"] or ["No damage found."])]))
        if found["problems"]:
            click.echo(RESTORE)
    raise SystemExit(bool(found["problems"]))


@log.command()
@json_option
def rebuild(as_json: bool) -> None:
    """Derive the usage and audit tables from the events again, while the daemon goes on serving."""
    columns = {"table": "table", "rows": "rows", "rows corrected": "rowsCorrected"}
    list_records(_with_a_bar("/api/log/rebuild", "Rebuilding the tables")["tables"], columns, "", as_json)


@log.command()
@json_option
def compact(as_json: bool) -> None:
    """Remove the events that have expired, and give their space back, while the daemon goes on serving."""

    def show(found: dict[str, int]) -> None:
        before, after = _mib(found["bytesBefore"]), _mib(found["bytesAfter"])
        click.echo(f"{found['expired']:,} events expired. The store went from {before} to {after}.")

    report(ask_daemon("POST", "/api/log/compact", doing="Compacting the log"), as_json, show)


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


@log.command()
@click.argument("folder", type=click.Path(path_type=Path))
def backup(folder: Path) -> None:
    """Copy all your data to a new FOLDER, and check the copy. The daemon may go on serving."""
    from omniroute.cli.backup import back_up

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the unfinished copy is removed.
    data, target = Folder.from_environment(os.environ), folder.expanduser().absolute()
    size = back_up(data, target)
    click.echo(f"Backed up {data.root} to {target} ({_mib(size)}), and checked the copy.")
    click.echo("It opens your provider keys, so keep it as secret as they are.")


@log.command()
@click.argument("folder", type=click.Path(path_type=Path))
def restore(folder: Path) -> None:
    """Put back the backup in FOLDER. The daemon must be stopped. What it replaces is kept."""
    from omniroute.cli import backup

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    data, source = Folder.from_environment(os.environ), Folder(folder.expanduser().absolute())
    kept = backup.restore(data, source)
    click.echo(f"Restored {data.root} from {source.root}.")
    if kept:
        click.echo(f"What it replaced is in {kept}. Delete that once you no longer need it.")
