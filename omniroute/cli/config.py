"""`omniroute config`."""

import json
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import click

from omniroute.cli.output import ask_daemon, json_option, printable, report

MAX_FILE_BYTES = 4 << 20
_HEADING = """\
# OmniRoute's set-up. Plugins, skills and approvals are not in it, and nor is any secret.
# A key that ends in Env names a variable that `omniroute config apply` reads. If it is unset, the stored secret stays.
"""
_MARKS = {"added": ("+", "green"), "changed": ("~", "yellow"), "removed": ("-", "red")}
_file_argument = click.argument("file", type=click.File("rb"))
_prune_option = click.option("--prune", is_flag=True, help="Also remove what the file lacks.")


@click.group("config")
def config() -> None:
    """The whole set-up as one TOML file, and the history of its changes."""


@config.command()
def export() -> None:
    """Print the set-up, without secrets. Plugins, skills and approvals stay out."""
    import tomlkit

    def styled(value: Any, *, inline: bool = False) -> Any:
        if isinstance(value, list):
            array = tomlkit.array()
            array.extend(styled(each, inline=True) for each in value)
            return array.multiline(not inline and len(array.as_string()) > 80)
        if isinstance(value, dict):
            table = tomlkit.inline_table() if inline else {}
            table.update({name: styled(each, inline=inline) for name, each in value.items()})
            return table
        return value

    parts = [
        tomlkit.dumps({name: list(map(styled, content)) if isinstance(content, list) else styled(content)})
        for name, content in ask_daemon("GET", "/api/config")["document"].items()
    ]
    click.echo("\n".join([_HEADING, *parts]).encode(), nl=False)


@config.command()
@_file_argument
@_prune_option
@json_option
def diff(file: BinaryIO, prune: bool, as_json: bool) -> None:
    """Show what applying FILE would change."""
    report(_send(file, prune=prune, dry_run=True), as_json, _show_diff)


@config.command()
@_file_argument
@_prune_option
@json_option
def apply(file: BinaryIO, prune: bool, as_json: bool) -> None:
    """Add and change what FILE says: all of it, or nothing."""
    report(_send(file, prune=prune, dry_run=False), as_json, _show_applied)


@config.command()
@click.option("--before", type=click.IntRange(1), help="Only changes before this position.")
@click.option("--limit", type=click.IntRange(1, 200), default=30, show_default=True, help="How many to list.")
@json_option
def history(before: int | None, limit: int, as_json: bool) -> None:
    """List the changes to the set-up, newest first."""
    report(ask_daemon("GET", f"/api/changes?limit={limit}&before={before or ''}"), as_json, _show_history)


@config.command()
@click.argument("position", type=click.IntRange(1))
def undo(position: int) -> None:
    """Take back the change at POSITION in the history, as a new change."""
    click.echo(printable(ask_daemon("POST", f"/api/changes/{position}/undo")["message"]))


def _send(file: BinaryIO, *, prune: bool, dry_run: bool) -> Any:
    document = _read(file)
    secrets = {name: os.environ[name] for name in _variables(document) if name in os.environ}
    body = {"document": document, "secrets": secrets, "prune": prune, "dryRun": dry_run}
    return ask_daemon("POST", "/api/config", json.dumps(body, default=lambda moment: moment.isoformat()).encode())


def _read(file: BinaryIO) -> dict[str, Any]:
    import tomllib

    if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise click.ClickException(f"The file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        # JSON has no inf or nan. As text, they are refused under their key.
        text = data.decode("utf-8-sig")
        document = tomllib.loads(text, parse_float=lambda it: float(it) if math.isfinite(float(it)) else it)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cure = 'Save the file as UTF-8, not as UTF-16 ("Unicode") or ANSI.'
        raise click.ClickException(f"Line {line} is not UTF-8. {cure}") from None
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"Not valid TOML in UTF-8: {error}") from None
    if not document:  # A failed `export > FILE` leaves such a file, and --prune would remove everything.
        raise click.ClickException("The file is empty.")
    return document


def _variables(table: dict[str, Any]) -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _variables(value)
        elif name in ("apiKeyEnv", "proxyEnv", "tokenEnv") and isinstance(value, str):
            yield value


def _show_change(change: dict[str, Any], before: str = "", after: str = "") -> None:
    def shown(value: object) -> str:
        return "unset" if value is None else json.dumps(value, ensure_ascii=False)

    mark, colour = _MARKS[change["action"]]
    click.secho(printable(f"{before}{mark} {change['subject']}{after}"), fg=colour)
    for field in change["fields"] if change["action"] != "removed" else ():
        old = f"{shown(field['old'])} -> " * (change["action"] == "changed")
        click.echo(printable(f"    {field['name']}: {old}{shown(field['new'])}"))


def _show_changes(result: dict[str, Any]) -> None:
    for change in result["changes"]:
        _show_change(change)
    for warning in result["warnings"]:
        click.echo(printable(warning), err=True)


def _show_diff(result: dict[str, Any]) -> None:
    _show_changes(result)
    if not result["changes"]:
        click.echo("Nothing would change.")
    if result["kept"]:
        click.echo("\nOnly with --prune:")
    for change in result["kept"]:
        _show_change(change)


def _show_applied(result: dict[str, Any]) -> None:
    _show_changes(result)
    count = len(result["changes"])
    click.echo(f"Applied {count} change{'s' * (count > 1)}." if count else "Nothing changed.")
    if result["kept"]:
        click.echo("What the file lacks was kept. `omniroute config diff` lists it, and --prune removes it.")


def _show_history(page: dict[str, Any]) -> None:
    for change in page["changes"]:
        _show_change(change, f"{change['position']}  ", f"  ({change['at']}, by {change['by']})")
        if change["whyNoUndo"]:
            click.secho(printable(f"    No undo. {change['whyNoUndo']}"), dim=True)
    if page["next"]:
        click.echo(f"For earlier changes, add --before {page['next']}.")
    elif not page["changes"]:
        click.echo("Nothing has been changed yet.")
