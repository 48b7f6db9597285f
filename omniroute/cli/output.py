"""What commands share: the connection, `--json`, and tables in which text stays text."""

import csv
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any
from urllib.parse import quote

import click

from omniroute.cli.client import DaemonError, find_or_start
from omniroute.cli.endpoint import Locator
from omniroute.cli.progress import waiting

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Number(click.types.FloatParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := float(super().convert(value, param, ctx))):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


class _Amount(_Number):
    name = "usd"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return "none" if str(value).lower() == "none" else super().convert(str(value).removeprefix("$"), param, ctx)


NUMBER = _Number()
AMOUNT = _Amount()
"""Dollars, or `none`."""


def ask_daemon(method: str, path: str, body: object = None, *, doing: str = "Working") -> Any:
    daemon = find_or_start(Locator(os.environ))
    with waiting(doing):
        return daemon.ask(method, path, body)


def call_tool(name: str, /, **arguments: object) -> Any:
    """A result that holds an error is one here."""
    if (result := ask_daemon("POST", f"/api/tools/{name}", arguments)).get("error"):
        raise DaemonError(result["error"])
    return result


def segment(name: str) -> str:
    """A user's text as one piece of a URL's path."""
    if not name.strip("/"):
        raise click.UsageError("A name may not be empty.")
    return quote(name, safe="", errors="replace")


def printable(text: str) -> str:
    """Providers write some of what we print, and must not be able to steer the terminal."""
    return _CONTROL_CHARACTERS.sub("", text)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def report(value: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    print_json(value) if as_json else show(value)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, if_empty: str = "") -> None:
    cells = [[printable(_cell(cell)) for cell in row] for row in rows]
    if not cells:
        click.echo(if_empty)
        return
    widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
    for number, row in enumerate([list(headers), *cells]):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.secho(line, bold=number == 0)


def _cell(value: object) -> str:
    return "-" if value in (None, []) else ", ".join(map(_cell, value)) if isinstance(value, list) else str(value)


def usd(amount: float | None) -> str:
    return "unknown" if amount is None else f"${Decimal(str(amount)).normalize():f}"


def camel_case(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, under the names that the daemon knows them by."""
    return {
        name.split("_")[0] + "".join(map(str.title, name.split("_")[1:])): value
        for name, value in options.items()
        if value is not None
    }


def list_records(records: list[dict[str, Any]], fields_by_header: dict[str, str], if_empty: str, as_json: bool) -> None:
    rows = ([record[field] for field in fields_by_header.values()] for record in records)
    report(records, as_json, lambda _: table(list(fields_by_header), rows, if_empty=if_empty))


def print_csv(records: list[dict[str, Any]], columns: Sequence[str]) -> None:
    """A spreadsheet would run text that begins like a formula, so that gets an apostrophe."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{Decimal(str(value)):f}"
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    rows = ([cell(record[column]) for column in columns] for record in records)
    csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *rows])


def secret_from(variable: str | None, option: str) -> str | None:
    if variable is not None and not os.environ.get(variable, "").strip():
        # The value is not repeated: people put the secret itself here by mistake.
        raise click.BadParameter("names a variable that is not set, or is empty", param_hint=option)
    return variable and os.environ[variable]


def split_commas(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for value in values for name in value.split(",") if name.strip()] if values else None


def assignments(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any] | None:
    """`auto.modePack=ship-fast` names an option in a group. A value is JSON if it can be."""
    config: dict[str, Any] = {}
    for assignment in values:
        path, equals, text = assignment.partition("=")
        *groups, name = path.split(".")
        holder = reduce(
            lambda outer, group: outer.setdefault(group, {}) if isinstance(outer, dict) else None, groups, config
        )
        if not equals or not isinstance(holder, dict):
            raise click.BadParameter("must be NAME=VALUE")
        try:
            holder[name] = json.loads(text)
        except ValueError:
            holder[name] = text.split(",") if name in ("matches", "allowedHosts") else text
    return config or None
