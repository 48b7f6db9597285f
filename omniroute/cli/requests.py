"""`omniroute ask`, `explain` and `call`."""

import json
import os
import sys
from typing import Any

import click

from omniroute.cli.client import Daemon, DaemonError, find_or_start
from omniroute.cli.combos import show_combos
from omniroute.cli.completion import combo_names
from omniroute.cli.endpoint import Locator
from omniroute.cli.guardrails import counted
from omniroute.cli.output import ask_daemon, json_option, print_json, printable, report, segment, table, usd


@click.command()
@click.argument("prompt")
@click.option(
    "-m", "--model", help="A combo, or PROVIDER/MODEL. Default: the first combo that is on.", shell_complete=combo_names
)
@json_option
def ask(prompt: str, model: str | None, as_json: bool) -> None:
    """Send a prompt through the gateway and print the answer. A PROMPT of - reads stdin."""
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    daemon = find_or_start(Locator(os.environ))
    if not (model := model or first_combo(daemon)):
        raise click.UsageError("There is no combo to use. Name a model with -m PROVIDER/MODEL.")
    messages = [{"role": "user", "content": prompt}]
    body = {"model": model, "messages": messages, "stream": not as_json}
    response = daemon.open("POST", "/v1/chat/completions", body)
    request_id = response.headers["x-request-id"]
    if as_json:
        print_json({"requestId": request_id, **json.load(response)})
        return
    try:
        for line in response:
            match json.loads(line[5:]) if line.startswith(b"data: {") else line.strip():
                case {"error": {"message": message}}:
                    raise DaemonError(message)
                case {"choices": [dict(choice)]}:
                    delta = choice.get("delta") or {}
                    text = str(delta.get("content") or delta.get("refusal") or "").encode(errors="replace").decode()
                    click.echo(printable(text) if sys.stdout.isatty() else text, nl=False)
                    if choice.get("finish_reason") in ("length", "content_filter"):
                        click.echo(f"\n(The answer was cut short: {choice['finish_reason']}.)", err=True, nl=False)
                case b"data: [DONE]":
                    return
        raise DaemonError("The daemon went away before the answer was complete.")
    finally:
        click.echo()
        click.secho(f"omniroute explain {request_id}", err=True, dim=True)


def first_combo(daemon: Daemon) -> str | None:
    return next((combo["name"] for combo in daemon.ask("GET", "/api/combos")["combos"] if combo["isActive"]), None)


@click.command()
@click.argument("request_id", default="latest", metavar="[REQUEST_ID]")
@click.option("--at", metavar="TIME", help="Show the combos and breakers as they were then: 2h, 14:30 or a date.")
@json_option
def explain(request_id: str, at: str | None, as_json: bool) -> None:
    """Show why a request went where it did. Default: the latest request."""
    if at is None:
        report(ask_daemon("GET", f"/api/requests/{segment(request_id)}"), as_json, _show_explanation)
    elif request_id == "latest":
        report(ask_daemon("GET", f"/api/history?at={segment(at)}"), as_json, _show_past)
    else:
        raise click.UsageError("Give a REQUEST_ID or --at, not both.")


def _show_past(found: dict[str, Any]) -> None:
    click.echo(f"At {found['at']}:\n")
    show_combos(found["combos"])
    click.echo()
    show_health(found)


def show_health(found: dict[str, Any]) -> None:
    rows = [(each["provider"], each["state"], each["failureCount"]) for each in found["circuitBreakers"]]
    table(("provider", "breaker", "failures"), rows, if_empty="No providers yet. See `omniroute providers add`.")
    for rest in found["rateLimits"]:
        click.echo(f"{printable(rest['model'])} rests on {rest['connectionId']} until {rest['until']}")


def _show_explanation(found: dict[str, Any]) -> None:
    if found["status"] == "refused":
        click.echo(f"{found['requestId']} at {found['at']}\n{found['summary']}. No provider was called.")
    else:
        _show_route(found)
    for each in found["guardrails"]:
        click.echo(f"Guardrail {each['guardrail']} {each['action']}: {counted(each['counts'])}")


def _show_route(found: dict[str, Any]) -> None:
    decision = found["decision"]
    combo = f"the combo {decision['comboUsed']} ({decision['strategy']})" if decision["comboUsed"] else None
    click.echo(
        f"{found['requestId']} at {found['at']} asked for {combo or found['requestedModel']}: {found['status']}\n"
    )
    scored = any(each["score"] is not None for each in found["candidates"])
    candidates = [
        (_target(each), *[each["score"]] * scored, each["verdict"], each["reason"]) for each in found["candidates"]
    ]
    table(("candidate", *["score"] * scored, "verdict", "why"), candidates)
    if decision["factors"]:
        click.echo()
        table(("factor", "value", "weight", "contribution"), map(list, map(dict.values, decision["factors"])))
    click.echo()
    attempts = [
        (
            _target(each),
            f"+{each['startedAfterMs']} ms",
            f"{each['durationMs']} ms",
            f"{each['tokens']['prompt']} in, {each['tokens']['completion']} out",
            usd(each["cost"]) + " (estimated)" * each["estimated"],
            each["cause"],
        )
        for each in found["attempts"]
    ]
    table(("attempt", "began", "took", "tokens", "cost", "result"), attempts, if_empty="No attempt has ended.")
    for each in found["attempts"]:
        if each["dropped"]:
            click.echo(f"Not sent to {_target(each)}: {', '.join(each['dropped'])}")
    if compression := found["compression"]:
        saved = sum(compression["estimatedTokensSaved"].values())
        click.echo(f"Compression ({compression['mode']}) saved about {saved} tokens.")
    click.echo(f"\nCost: {usd(decision['costActual'])}" + " (estimated)" * decision["costEstimated"])
    if decision["costUnconfirmed"]:
        click.echo(f"Unconfirmed: up to {usd(decision['costUnconfirmed'])} for calls that were cut off.")
    same = (
        "the same route"
        if found["replay"]["matches"]
        else "another route; the recorded one, shown here, is what happened"
    )
    click.echo(f"Deciding again from the log gives {same}.")


def _target(row: dict[str, Any]) -> str:
    key = "" if row["key"] in ("", "default") else f":{row['key']}"
    return f"{row['provider']}{key}/{row['model']}"


@click.command()
@click.argument("tool")
@click.argument("arguments", default="{}", metavar="[JSON]")
@json_option
def call(tool: str, arguments: str, as_json: bool) -> None:
    """Call an MCP tool and print its result as JSON. `omniroute_` may be left off; a JSON of - reads stdin."""
    body = sys.stdin.buffer.read() if arguments == "-" else os.fsencode(arguments)
    print_json(ask_daemon("POST", f"/api/tools/{segment(tool)}", body))
