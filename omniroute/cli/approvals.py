"""`omniroute approvals`."""

from typing import Any

import click

from omniroute.cli.output import ask_daemon, json_option, printable, report, segment, table

SHOWN_HASH = 16


@click.group()
def approvals() -> None:
    """Your word on code that may run or be installed. It holds for the exact content."""


@approvals.command("list")
@json_option
def list_approvals(as_json: bool) -> None:
    """Show what waits for you and what you have approved, with the folder to read."""
    found = ask_daemon("GET", "/api/approvals")["approvals"]
    rows = [(it["sha256"][:SHOWN_HASH], it["status"], it["kind"], it["name"], it["folder"]) for it in found]
    headers = "hash", "status", "kind", "name", "folder"
    report(found, as_json, lambda _: table(headers, rows, if_empty="Nothing was submitted."))


@approvals.command()
@click.argument("sha256", metavar="HASH")
def approve(sha256: str) -> None:
    """Approve content that you have read. It will have all your rights on this machine."""
    for each in ask_daemon("POST", f"/api/approvals/{segment(sha256)}")["approvals"]:
        click.echo(printable(f"Approved the {each['kind']} {each['name']}."))


@approvals.command()
@click.argument("sha256", metavar="HASH")
def revoke(sha256: str) -> None:
    """Take an approval back, or turn a request down. A running plugin stops."""
    for subject in ask_daemon("DELETE", f"/api/approvals/{segment(sha256)}")["revoked"]:
        click.echo(printable(f"Revoked {subject}."))


def say_added(added: dict[str, Any]) -> None:
    command = f"omniroute approvals approve {added['sha256'][:SHOWN_HASH]}"
    click.echo(f"Added {added['name']} {added['version']}. To let it run with all your rights: {command}")
