"""`omniroute combos`."""

import json
from typing import Any

import click

from omniroute.cli.completion import combo_names
from omniroute.cli.output import (
    NUMBER,
    ask_daemon,
    assignments,
    camel_case,
    json_option,
    report,
    segment,
    split_commas,
    table,
)


def policy_options(command: Any) -> Any:
    for option in (
        click.option(
            "--config", multiple=True, metavar="NAME=VALUE", callback=assignments, help="An option; null unsets it."
        ),
        click.option(
            "--weights", multiple=True, metavar="A,B", callback=split_commas, help="From 0 to 100, one a member."
        ),
        click.option(
            "--strategy", help="How members are ordered, such as priority, round-robin, cost-optimized or auto."
        ),
    ):
        command = option(command)
    return command


def policy_fields(options: dict[str, Any], combo: str | None = None) -> dict[str, Any]:
    fields = camel_case(options)
    if weights := fields.pop("weights", None):
        steps = [{"model": model} for model in fields.get("models", ())]
        steps = steps or (ask_daemon("GET", f"/api/combos/{segment(combo)}")["models"] if combo else [])
        if len(weights) != len(steps):
            raise click.BadParameter("needs one number for each member of the combo", param_hint="--weights")
        pairs = zip(steps, weights, strict=True)
        fields["models"] = [{**step, "weight": NUMBER.convert(weight, None, None)} for step, weight in pairs]
    return fields


@click.group()
def combos() -> None:
    """Named lists of models that a request falls back through. Use a combo's name as the model."""


@combos.command()
@click.argument("name")
@click.argument("models", metavar="PROVIDER/MODEL...", nargs=-1, required=True, callback=split_commas)
@policy_options
@click.option("--description")
@json_option
def create(as_json: bool, **options: Any) -> None:
    """Create a combo. A member may also be another combo's name, or PROVIDER:KEY/MODEL for one key alone."""
    report(ask_daemon("POST", "/api/combos", policy_fields(options)), as_json, _show_one)


@combos.command()
@click.argument("combo", metavar="NAME", shell_complete=combo_names)
@click.argument("models", metavar="[PROVIDER/MODEL]...", nargs=-1, callback=split_commas)
@policy_options
@click.option("--rename", "name", metavar="NAME")
@click.option("--description")
@click.option("--on/--off", "is_active", default=None, help="Switch it on or off.")
@json_option
def edit(combo: str, as_json: bool, **options: Any) -> None:
    """Change a combo. Members, if any are given, replace the old ones."""
    report(ask_daemon("PATCH", f"/api/combos/{segment(combo)}", policy_fields(options, combo)), as_json, _show_one)


@combos.command("list")
@json_option
def list_combos(as_json: bool) -> None:
    """List the combos."""
    report(ask_daemon("GET", "/api/combos")["combos"], as_json, show_combos)


@combos.command()
@click.argument("name", shell_complete=combo_names)
def remove(name: str) -> None:
    """Remove a combo. Its past requests can still be explained."""
    ask_daemon("DELETE", f"/api/combos/{segment(name)}")
    click.echo(f"Removed {name}.")


def _show_one(combo: dict[str, Any]) -> None:
    show_combos([combo])


def _member(step: dict[str, Any]) -> str:
    name = step.get("model") or f"combo/{step['comboName']}"
    name = f"{step['connectionId']}/{name.partition('/')[2]}" if "connectionId" in step else name
    return name + (f" ({step['weight']:g})" if step["weight"] else "")


def show_combos(records: list[dict[str, Any]]) -> None:
    rows = [
        (
            combo["name"],
            "on" if combo["isActive"] else "off",
            combo["strategy"],
            ", ".join(map(_member, combo["models"])),
            " ".join(f"{name}={json.dumps(value)}" for name, value in combo["config"].items()) or None,
        )
        for combo in records
    ]
    table(
        ("name", "state", "strategy", "members", "config"),
        rows,
        if_empty="No combos yet. See `omniroute combos create`.",
    )
    for combo in records:
        if "warning" in combo:
            click.echo(f"Warning for {combo['name']}: {combo['warning']}", err=True)
