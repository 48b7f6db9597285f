"""`omniroute sources`: memory, the local corpus, Notion, Obsidian and the web."""

import os
from typing import Any

import click

from omniroute.cli.output import ask_daemon, assignments, json_option, printable, report, secret_from, segment, table

_NOT_SETTINGS = ("name", "connected", "hasToken", "message", "setup")


@click.group()
def sources() -> None:
    """What agents can search and read: memory, a folder, Notion, Obsidian and the web."""


@sources.command("list")
@json_option
def list_sources(as_json: bool) -> None:
    """Show each source's settings, or the command that sets it up."""
    found = ask_daemon("GET", "/api/settings/sources")["sources"]
    rows = [
        (each["name"], "yes" if each["connected"] else "no", each.get("setup") or _settings(each)) for each in found
    ]
    report(found, as_json, lambda _: table(("source", "set up", "settings"), rows))


@sources.command("set")
@click.argument("name")
@click.argument("changes", nargs=-1, metavar="[SETTING=VALUE]...", callback=assignments)
@click.option("--token-env", metavar="VARIABLE", help="The variable that holds the service's key or token.")
@json_option
def set_source(name: str, changes: dict[str, Any] | None, token_env: str | None, as_json: bool) -> None:
    """Set a source up, or change it. The value null restores a default."""
    fields = {
        field: os.path.abspath(os.path.expanduser(str(value))) if field.endswith("Path") and value else value
        for field, value in (changes or {}).items()
    }
    if token_env:
        fields["token"] = secret_from(token_env, "--token-env")
    found = ask_daemon("POST", f"/api/settings/{segment(name)}", fields)
    report(found, as_json, lambda _: click.echo(printable(f"{found['message']} {_settings(found)}")))


@sources.command()
@click.argument("name")
def remove(name: str) -> None:
    """Erase a source's settings and token. Your notes and memories stay."""
    click.echo(ask_daemon("DELETE", f"/api/settings/{segment(name)}")["message"])


def _settings(source: dict[str, Any]) -> str:
    def typed(value: object) -> str:
        return (
            ",".join(value)
            if isinstance(value, list)
            else str(value).lower()
            if isinstance(value, bool)
            else f"{value}"
        )

    return " ".join(
        f"{name}={typed(value)}" for name, value in source.items() if name not in _NOT_SETTINGS and value is not None
    )
