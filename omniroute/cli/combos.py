"""`omniroute combos`."""

from typing import Any

import click

from omniroute.cli.output import ask_daemon, camel_case, json_option, report, segment, split_commas, table

_strategy_option = click.option("--strategy", help="How members are ordered. Default: priority, the order given.")


@click.group()
def combos() -> None:
    """Named lists of models that a request falls back through. Use a combo's name as the model."""


@combos.command()
@click.argument("name")
@click.argument("models", metavar="PROVIDER/MODEL...", nargs=-1, required=True, callback=split_commas)
@_strategy_option
@click.option("--description")
@json_option
def create(as_json: bool, **options: Any) -> None:
    """Create a combo. A member may also be another combo's name."""
    report(ask_daemon("POST", "/api/combos", camel_case(options)), as_json, lambda combo: _show([combo]))


@combos.command()
@click.argument("name")
@click.argument("models", metavar="[PROVIDER/MODEL]...", nargs=-1, callback=split_commas)
@_strategy_option
@click.option("--description")
@click.option("--on/--off", "is_active", default=None, help="Switch it on or off.")
@json_option
def edit(name: str, as_json: bool, **options: Any) -> None:
    """Change a combo. Members, if any are given, replace the old ones."""
    changes = camel_case(options)
    report(ask_daemon("PATCH", f"/api/combos/{segment(name)}", changes), as_json, lambda combo: _show([combo]))


@combos.command("list")
@json_option
def list_combos(as_json: bool) -> None:
    """List the combos."""
    report(ask_daemon("GET", "/api/combos")["combos"], as_json, _show)


@combos.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a combo. Its past requests can still be explained."""
    ask_daemon("DELETE", f"/api/combos/{segment(name)}")
    click.echo(f"Removed {name}.")


def _show(records: list[dict[str, Any]]) -> None:
    rows = [
        (
            combo["name"],
            "on" if combo["isActive"] else "off",
            combo["strategy"],
            ", ".join(step.get("model") or f"combo/{step['comboName']}" for step in combo["models"]),
        )
        for combo in records
    ]
    table(("name", "state", "strategy", "members"), rows, if_empty="No combos yet. See `omniroute combos create`.")
    for combo in records:
        if "warning" in combo:
            click.echo(f"Warning for {combo['name']}: {combo['warning']}", err=True)
