"""`omniroute cost`, `budget` and `replay`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import click

from omniroute.base.periods import SPANS
from omniroute.cli.combos import policy_fields, policy_options
from omniroute.cli.completion import combo_names, key_names
from omniroute.cli.output import AMOUNT, ask_daemon, json_option, print_csv, report, segment, split_commas, table, usd

_COUNTS = {"calls": "requests", "in": "promptTokens", "of it cached": "cachedTokens", "out": "completionTokens"}
_CAVEATS = {
    "unpricedRequests": "{} calls have no known price, and are not in the cost. See `omniroute models set`.",
    "estimatedRequests": "{} calls reported no usage, so theirs is estimated.",
    "unconfirmedCost": "Up to ${} more is unconfirmed: those calls were cut off before they reported.",
}


def _since_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--since", default=default, show_default=True, metavar="TIME", help="Such as 12h or 2030-01-31."
    )


@click.command()
@_since_option("30d")
@click.option(
    "--by", type=click.Choice(["model", "provider", "combo", "key", "day"]), default="model", show_default=True
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def cost(since: str, by: str, as_csv: bool, as_json: bool) -> None:
    """Show calls, tokens and cost."""
    found = ask_daemon("GET", f"/api/usage?{urlencode({'since': since, 'by': by}, errors='replace')}")
    if as_csv:
        print_csv(found["rows"], [by, *_COUNTS.values(), "cost", *_CAVEATS])
    else:
        report(found, as_json, _show_cost)


def _show_cost(found: dict[str, Any]) -> None:
    by, total = found["by"], found["total"]
    records = [*found["rows"], {by: "total", **total}] if found["rows"] else []
    rows = [(each[by], *(f"{each[name]:,}" for name in _COUNTS.values()), usd(each["cost"])) for each in records]
    table((by, *_COUNTS, "cost"), rows, if_empty=f"No calls since {found['since']}.")
    for name, text in _CAVEATS.items():
        if total[name]:
            click.echo(text.format(total[name]))


@click.group()
def budget() -> None:
    """Hard limits on spend. A key's own are set with `omniroute keys`."""


@budget.command("list")
@json_option
def list_budgets(as_json: bool) -> None:
    """Show every budget and guard, and what is left of it."""
    report(ask_daemon("GET", "/api/budgets")["budgets"], as_json, _show_budgets)


def _amount_options(command: Any) -> Any:
    for span in reversed(SPANS):
        command = click.option(f"--{span}-usd", f"{span}BudgetUsd", type=AMOUNT, help="An amount, or none.")(command)
    return command


@budget.command("set")
@_amount_options
@click.option("--time-zone", "timeZone", metavar="ZONE", help="In which all budgets' days begin, such as Asia/Tokyo.")
@json_option
def set_budget(as_json: bool, **options: Any) -> None:
    """Set the budgets of the whole daemon."""
    if not (
        changes := {name: None if value == "none" else value for name, value in options.items() if value is not None}
    ):
        raise click.UsageError("Nothing to change was given.")
    ask_daemon("PATCH", "/api/settings", changes)
    report(ask_daemon("GET", "/api/budgets")["budgets"], as_json, _show_budgets)


@budget.command("clear-guard")
@click.argument("key", default="owner", metavar="[KEY]", shell_complete=key_names)
def clear_guard(key: str) -> None:
    """Remove the guard that a key, or by default the owner, set through MCP."""
    click.echo(ask_daemon("DELETE", f"/api/budgets/guards/{segment(key)}")["message"])


def _show_budgets(records: list[dict[str, Any]]) -> None:
    amounts = ("limit", "spent", "unconfirmed", "remaining")
    rows = [
        (
            each["key"] or "(daemon)",
            each["name"],
            each["action"],
            *(usd(each[name]) for name in amounts),
            each["resetsAt"],
        )
        for each in records
    ]
    table(("key", "budget", "action", *amounts, "resets"), rows, if_empty="No budgets. See `omniroute budget set`.")


@click.command()
@_since_option("7d")
@click.option("--combo", help="Default: every combo.", shell_complete=combo_names)
@click.option(
    "--models", "--targets", multiple=True, metavar="A,B", callback=split_commas, help="Other members for it."
)
@policy_options
@json_option
def replay(as_json: bool, **options: Any) -> None:
    """Run recorded traffic through another policy, beside what happened. No provider is called."""
    report(
        ask_daemon("POST", "/api/replay", policy_fields(options, options["combo"]), doing="Replaying"),
        as_json,
        _show_replay,
    )


def _show_replay(found: dict[str, Any]) -> None:
    sides = found["actual"], found["replayed"]
    click.echo(f"{found['requests']:,} requests since {found['since']} to {', '.join(found['combos'])}; ", nl=False)
    click.echo(f"{found['movedRequests']:,} would go elsewhere.")
    if found["unroutableRequests"]:
        click.echo(f"Another {found['unroutableRequests']:,} would have had no target, and are left out of both sides.")
    if not found["requests"]:
        return
    mixes = [
        {each["model"]: f"{each['share']:.0%} of requests, {usd(each['cost'])}" for each in side["mix"]}
        for side in sides
    ]
    rows = [
        ("cost", *(usd(side["cost"]) + _but(side["unpricedRequests"], "unpriced") for side in sides)),
        ("mean latency", *(_ms(side["meanLatencyMs"]) + _but(side["untimedRequests"], "untimed") for side in sides)),
        ("p95 latency", *(_ms(side["p95LatencyMs"]) for side in sides)),
        *((model, *(mix.get(model) for mix in mixes)) for model in mixes[0] | mixes[1]),
    ]
    click.echo()
    table(("", "happened", "replayed"), rows)
    click.echo("\nThis assumes:" + "".join(f"\n- {each}" for each in found["assumptions"]))


def _ms(latency_ms: int | None) -> str:
    return "unknown" if latency_ms is None else f"{latency_ms:,} ms"


def _but(count: int, what: str) -> str:
    return f" ({count:,} {what})" if count else ""
