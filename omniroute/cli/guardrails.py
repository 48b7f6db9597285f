"""`omniroute guardrails`."""

import os
import sys
from typing import Any

import click

from omniroute.cli.output import ask_daemon, camel_case, json_option, printable, report, table

_MASKING = click.Choice(["off", "warn", "mask"])


@click.group()
def guardrails() -> None:
    """Mask personal data, detect prompt injections, and describe images for models that take none."""


@guardrails.command()
@json_option
def status(as_json: bool) -> None:
    """Show which guardrails are on."""
    report(ask_daemon("GET", "/api/guardrails"), as_json, _show_settings)


@guardrails.command("set")
@click.option("--pii-requests", type=_MASKING, help="Personal data on its way to a provider.")
@click.option("--pii-replies", type=_MASKING, help="Personal data in what a model says.")
@click.option("--injection", type=click.Choice(["off", "warn", "block"]), help="Prompt injections.")
@click.option("--vision-bridge", "vision_bridge_model", metavar="MODEL|off", help="The model that describes images.")
@click.option("--max-images", "vision_bridge_max_images", type=int, help="New images described for one request.")
@json_option
def set_(as_json: bool, **options: Any) -> None:
    """Switch guardrails on or off, for every caller."""
    if not (changes := camel_case(options)):
        raise click.UsageError("Name a guardrail, as in --pii-requests mask.")
    if changes.get("visionBridgeModel") == "off":
        changes["visionBridgeModel"] = None
    report(ask_daemon("PATCH", "/api/guardrails", changes), as_json, _show_settings)


def _show_settings(values: dict[str, Any]) -> None:
    model, most = values["visionBridgeModel"], values["visionBridgeMaxImages"]
    rows = [
        ("pii-requests", values["piiRequests"]),
        ("pii-replies", values["piiReplies"]),
        ("injection", values["injection"]),
        ("vision-bridge", f"{model}, up to {most} new images a request" if model else "off"),
    ]
    table(("guardrail", "setting"), rows)


@guardrails.command()
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@json_option
def violations(limit: int, as_json: bool) -> None:
    """List what the guardrails have found, newest first."""
    found = ask_daemon("GET", f"/api/guardrails/violations?limit={limit}")["violations"]
    rows = [
        (each["at"], each["requestId"], each["apiKeyId"], each["guardrail"], each["action"], counted(each["counts"]))
        for each in found
    ]
    headers = ("at", "request", "key", "guardrail", "action", "found")
    report(found, as_json, lambda _: table(headers, rows, if_empty="Nothing has been found."))


@guardrails.command()
@click.argument("text")
@json_option
def test(text: str, as_json: bool) -> None:
    """Show what the guardrails would find in a text, on or not. A TEXT of - reads stdin."""
    data = sys.stdin.buffer.read() if text == "-" else os.fsencode(text)
    found = ask_daemon("POST", "/api/guardrails/test", {"text": data.decode("utf-8-sig", errors="replace")})
    report(found, as_json, _show_trial)


def _show_trial(found: dict[str, Any]) -> None:
    click.echo(printable(found["masked"]).rstrip("\n"))
    verdict = " (can block)" if found["blocks"] else " (only warns)" * bool(found["injection"])
    click.echo(f"\nPersonal data: {counted(found['pii']) or 'none'}")
    click.echo(f"Injection: {', '.join(found['injection']) or 'none'}{verdict}")


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
