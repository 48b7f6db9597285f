"""`omniroute models`."""

from typing import Any

import click

from omniroute.cli.output import (
    NUMBER,
    ask_daemon,
    camel_case,
    json_option,
    list_records,
    report,
    segment,
    split_commas,
    table,
)
from omniroute.cli.providers import timeout_options


@click.group()
def models() -> None:
    """Your own prices and facts for models. They win over the bundled ones."""


@models.command("set")
@click.argument("model", metavar="PROVIDER/MODEL")
@click.option("--input-price", type=NUMBER, metavar="USD", help="For a million fresh input tokens.")
@click.option("--output-price", type=NUMBER, metavar="USD", help="For a million output tokens.")
@click.option("--cached-price", type=NUMBER, metavar="USD", help="For a million cached input tokens.")
@click.option("--cache-write-price", type=NUMBER, metavar="USD", help="For a million tokens written to the cache.")
@click.option("--max-output", type=int, metavar="TOKENS", help="The most that it can write.")
@click.option("--tools/--no-tools", default=None, help="Whether it can call tools.")
@click.option("--context", type=int, metavar="TOKENS", help="The context window.")
@click.option("--vision/--no-vision", default=None, help="Whether it takes images.")
@click.option("--good-at", multiple=True, metavar="A,B", callback=split_commas, help="Roles, such as coding,review.")
@timeout_options
@json_option
def set_model(as_json: bool, **options: Any) -> None:
    """Set facts about a model. What you leave out stays as it was."""
    declared = ask_daemon("PATCH", "/api/models", camel_case(options))
    report(declared, as_json, lambda _: list_records([declared], _MODEL_COLUMNS, "", as_json=False))


@models.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List what you have set."""
    list_records(
        ask_daemon("GET", "/api/models")["models"],
        _MODEL_COLUMNS,
        "Nothing is set. See `omniroute models set`.",
        as_json,
    )


@models.command("remove")
@click.argument("model", metavar="PROVIDER/MODEL")
def remove_model(model: str) -> None:
    """Forget what you have set for a model."""
    click.echo(ask_daemon("DELETE", f"/api/models/{segment(model)}")["message"])


@models.command()
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@json_option
def sync(dry_run: bool, as_json: bool) -> None:
    """Fetch prices and limits from the setting priceSource: LiteLLM's price file, unless you changed it."""
    report(ask_daemon("POST", "/api/pricing/sync", {"dryRun": dry_run}, doing="Fetching prices"), as_json, _show_sync)


def _show_sync(done: dict[str, Any]) -> None:
    rows = [
        (f"{vendor}/{name}", new["input"], new["output"], list(new["was"].values()) if "was" in new else None)
        for vendor, own in done.get("data", {}).items()
        for name, new in own.items()
    ]
    if rows:
        table(("model", "input $/M", "output $/M", "was"), rows)
    for warning in done["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    verb = "would change" if done["dryRun"] else "changed"
    click.echo(f"{done['modelCount']} models of {done['providerCount']} vendors; {done['changedCount']} {verb}.")


_MODEL_COLUMNS = {
    "model": "model",
    "input $/M": "inputPrice",
    "output $/M": "outputPrice",
    "cached $/M": "cachedPrice",
    "context": "context",
    "max output": "maxOutput",
    "vision": "vision",
    "tools": "tools",
    "good at": "goodAt",
}
