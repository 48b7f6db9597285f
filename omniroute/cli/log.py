"""`omniroute log`."""

import json
import os
from typing import Any

import click

from omniroute.base.folder import StartupError
from omniroute.cli.client import find_or_start
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import ask_daemon, json_option, list_records, print_json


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
    import trio
    from trio_websocket import ConnectionClosed

    from actors import sole_error
    from omniroute.cli.attachment import attached

    locator = Locator(os.environ)
    find_or_start(locator)

    async def print_events() -> None:
        async with attached(locator, "/api/log/tail", {"last": last, "follow": follow}) as attachment:
            if attachment is None:
                raise locator.not_running()
            try:
                while (page := json.loads(await attachment.socket.get_message())).get("events") is not None:
                    for event in page["events"]:
                        click.echo(json.dumps(event) if as_json else _line(event))
            except ConnectionClosed:
                raise StartupError("The daemon went away.") from None
            if "error" in page:
                raise StartupError(page["error"])

    try:
        trio.run(print_events)
    except BaseExceptionGroup as group:
        raise sole_error(group) from None


def _line(event: dict[str, Any]) -> str:
    fields = " ".join(f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in event["data"].items())
    return f"{event['position']} {event['at']} {event['type']} {fields}"


@log.command()
@json_option
def verify(as_json: bool) -> None:
    """Check that every event is there and undamaged. Exits with 1 if not."""
    found = ask_daemon("POST", "/api/log/verify", doing="Checking every event")
    if as_json:
        print_json(found)
    else:
        click.echo("\n".join([f"{found['events']} events checked.", *(found["problems"] or ["No damage found."])]))
    raise SystemExit(bool(found["problems"]))


@log.command()
@json_option
def rebuild(as_json: bool) -> None:
    """Derive the usage and audit tables from the events again, while the daemon goes on serving."""
    columns = {"table": "table", "rows": "rows", "rows corrected": "rowsCorrected"}
    list_records(ask_daemon("POST", "/api/log/rebuild", doing="Rebuilding the tables")["tables"], columns, "", as_json)
