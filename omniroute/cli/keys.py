"""`omniroute keys`."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from omniroute.access.scopes import RANKS, ROUTE_SCOPES, TOOL_SCOPES
from omniroute.base.clock import seconds_in
from omniroute.base.periods import SPANS
from omniroute.cli.completion import key_names
from omniroute.cli.output import (
    AMOUNT,
    ask_daemon,
    camel_case,
    json_option,
    print_json,
    report,
    segment,
    split_commas,
    table,
    usd,
)


def _not_zero(context: click.Context, option: click.Parameter, amount: Any) -> Any:
    """The API takes 0 for no limit, which nobody who types it means."""
    if amount == 0:
        raise click.BadParameter("must be more than 0, or none for no limit")
    return amount


def _rates(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[Any] | None:
    limits = []
    for rate in split_commas(context, option, values) or ():
        found = re.fullmatch(r"([0-9]{1,9})/(.+)", rate)
        if not found or not (window_s := seconds_in(found[2])):
            raise click.BadParameter("must be like 60/min, 1000/day or 5/10s")
        limits.append({"limit": int(found[1]), "window": window_s})
    return limits if values else None


def _expiry(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value in (None, "never"):
        return value
    try:
        seconds = seconds_in(value)
        at = datetime.now(UTC) + timedelta(seconds=seconds) if seconds else datetime.fromisoformat(value)
        return at.astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        raise click.BadParameter("must be like 30d, 12h, 2030-01-31 or never") from None


def _key_options(command: Any) -> Any:
    listed: dict[str, Any] = {"multiple": True, "callback": split_commas, "metavar": "A,B"}
    for option in (
        json_option,
        click.option("--rate", "rate_limits", multiple=True, callback=_rates, help="Model requests, as in 60/min."),
        *(
            click.option(
                f"--{span}-usd",
                f"{span}_usage_limit_usd",
                type=AMOUNT,
                callback=_not_zero,
                help="A hard budget, or none.",
            )
            for span in reversed(SPANS)
        ),
        click.option("--connections", "allowed_connections", **listed, help="Limit it to these provider keys."),
        click.option("--combos", "allowed_combos", **listed, help="Limit it to these combos."),
        click.option("--models", "allowed_models", **listed, help="Limit it to these models; PROVIDER/* works."),
        click.option("--expires", "expires_at", callback=_expiry, help="Such as 30d, 2030-01-31 or never."),
        click.option("--scopes", **listed, help="See `omniroute keys scopes`. Default: execute:completions."),
    ):
        command = option(command)
    return command


def _fields(options: dict[str, Any]) -> dict[str, Any]:
    fields = camel_case(options)
    if any(fields.get(f"{span}UsageLimitUsd") == 0 for span in SPANS):  # The API takes 0 for no limit.
        raise click.UsageError("A key's budget must be above 0, or `none`. To allow only free models, use --models.")
    return {name: None if name != "name" and value in ("never", "none") else value for name, value in fields.items()}


@click.group()
def keys() -> None:
    """Keys for clients of the gateway and of MCP."""


@keys.command()
@click.argument("name")
@click.option("--rank", "scope", type=click.Choice(RANKS), help="Make an access token for the management routes.")
@_key_options
def create(as_json: bool, **options: Any) -> None:
    """Create a key and print it. It is shown only this once."""
    if options["scope"] and (others := camel_case(options).keys() - {"name", "scope", "expiresAt"}):
        raise click.UsageError(
            f"An access token (--rank) has no {', '.join(sorted(others))}. Leave out one or the other."
        )
    created = ask_daemon("POST", "/api/cli/tokens" if options["scope"] else "/api/keys", _fields(options))
    print_json(created) if as_json else click.echo(created["key"])


@keys.command()
@click.argument("name", metavar="NAME_OR_ID", shell_complete=key_names)
@click.option("--on/--off", "is_active", default=None, help="Switch it on or off.")
@_key_options
def edit(name: str, as_json: bool, **options: Any) -> None:
    """Change a key. A list replaces the old one, and an empty one ("") lifts that limit."""
    report(ask_daemon("PATCH", f"/api/keys/{segment(name)}", _fields(options)), as_json, lambda key: _show([key]))


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys."""
    report(ask_daemon("GET", "/api/keys")["keys"], as_json, _show)


@keys.command()
@click.argument("name", metavar="NAME_OR_ID", shell_complete=key_names)
def remove(name: str) -> None:
    """Revoke a key. Its next call is refused, in open sessions too."""
    click.echo(ask_daemon("DELETE", f"/api/keys/{segment(name)}")["message"])


@keys.command()
@json_option
def scopes(as_json: bool) -> None:
    """List the scopes. `read:*` and `*` cover tool scopes, but never manage, admin or mcp:connect."""
    report([*sorted(TOOL_SCOPES), *ROUTE_SCOPES], as_json, lambda names: click.echo("\n".join(names)))


def _show(records: list[dict[str, Any]]) -> None:
    rows = [
        (
            key["name"],
            key["id"],
            key["key"],
            "on" if key["isActive"] else "off",
            f"rank {key['rank']}" if key["rank"] else ",".join(key["scopes"]),
            key["expiresAt"],
            _limits(key),
        )
        for key in records
    ]
    headers = ("name", "id", "key", "state", "scopes", "expires", "limits")
    table(headers, rows, if_empty="No keys yet. See `omniroute keys create`.")


def _limits(key: dict[str, Any]) -> str | None:
    rates = [f"{each['limit']}/{each['window']}s" for each in key["rateLimits"]]
    budgets = [f"{usd(amount)} {span}" for span in SPANS if (amount := key[f"{span}UsageLimitUsd"])]
    combos = [f"combo/{name}" for name in key["allowedCombos"]]
    return ", ".join([*key["allowedModels"], *combos, *key["allowedConnections"], *rates, *budgets]) or None
