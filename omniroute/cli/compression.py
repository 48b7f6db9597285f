"""`omniroute compress`, which needs no daemon, and `omniroute compression`, which sets the daemon's."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from omniroute.base.folder import Folder
from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.cli.output import ask_daemon, assignments, json_option, print_json, printable, report, table, usd

_MODES = ["lite", "standard", "aggressive", "ultra", "rtk", "stacked"]


def _filters() -> tuple[Any, list[str]]:
    from omniroute.compression.rtk.filter_files import FILE_NAMES, is_trusted, load_filters

    folders, project, warnings = [Folder.from_environment(os.environ).rtk], Path(".rtk"), []
    if any((project / name).exists() for name in FILE_NAMES):
        if is_trusted(project, os.environ):
            folders.insert(0, project)
        else:
            warnings.append(
                f"The filters in {project} are skipped: their SHA-256 is not filtersSha256 in its trust.json."
            )
    filters, problems = load_filters(folders)
    return filters, warnings + problems


@click.command()
@click.option("--engine", type=click.Choice([*_MODES, "caveman", "off"]), default="rtk", show_default=True)
@click.option("--command", metavar="CMD", help="The command that printed it, which chooses the filter.")
@click.option("--intensity", help="For rtk: minimal, standard or aggressive. For caveman: lite, full or ultra.")
@json_option
def compress(engine: str, command: str | None, intensity: str | None, as_json: bool) -> None:
    """Compress stdin to stdout. What cannot be made shorter comes out as it went in."""
    from attrs import evolve

    from omniroute.compression.options import Step
    from omniroute.compression.recipe import Recipe

    filters, problems = _filters()
    mode: Any = "standard" if engine == "caveman" else engine
    recipe = Recipe.of_mode(mode, filters=filters)
    if intensity:
        try:
            [only] = recipe.steps
            recipe = evolve(recipe, steps=(Step(only.engine, intensity),))  # type: ignore[arg-type]
        except ValueError as error:
            problem = str(error) if len(recipe.steps) == 1 else "goes with the engines rtk and caveman"
            raise click.BadParameter(problem, param_hint="--intensity") from None
    for problem in problems:
        click.echo(f"Warning: {printable(problem)}", err=True)
    if len(data := sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1)) > MAX_MESSAGE_BYTES:
        raise click.ClickException(f"The input is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB.")
    text = data.decode(errors="surrogateescape")
    short = recipe.any_text(text, command)
    ending = "\n" * (text.endswith("\n") and not short.text.endswith("\n"))
    output = (short.text + ending).encode(errors="surrogateescape")
    if as_json:
        print_json(
            {
                "text": output.decode(errors="replace"),
                "engine": short.engine,
                "bytesBefore": len(data),
                "bytesAfter": len(output),
            }
        )
    else:
        sys.stdout.buffer.write(output)


@click.group()
def compression() -> None:
    """Compression of the requests that pass through the gateway."""


@compression.command()
@click.option("--mode", type=click.Choice(_MODES), default="rtk", show_default=True)
def enable(mode: str) -> None:
    """Switch it on."""
    ask_daemon("PATCH", "/api/settings/compression", {"enabled": True, "defaultMode": mode, "compressionComboId": None})
    click.echo(f"Compression is on: {mode}.")


@compression.command()
def disable() -> None:
    """Switch it off, whatever a request or a combo asks for."""
    ask_daemon("PATCH", "/api/settings/compression", {"enabled": False})
    click.echo("Compression is off.")


@compression.command("set")
@click.argument("changes", nargs=-1, metavar="[NAME=VALUE]...", callback=assignments)
def set_options(changes: dict[str, Any] | None) -> None:
    """Change settings, as in rtkConfig.intensity=minimal, and print them all."""
    known = ask_daemon("GET", "/api/settings/compression")
    for name, value in (changes or {}).items():
        inner = (
            value.keys() - known[name].keys()
            if isinstance(known.get(name), dict) and isinstance(value, dict) and name != "comboOverrides"
            else ()
        )
        if name not in known or inner:
            raise click.UsageError(f"{'.'.join([name, *sorted(inner)[:1]])} is not a setting.")
    print_json(ask_daemon("PATCH", "/api/settings/compression", changes) if changes else known)


@compression.command()
@json_option
def status(as_json: bool) -> None:
    """Show the mode, and what it has saved."""
    report(ask_daemon("POST", "/api/tools/compression_status"), as_json, _show_status)


def _show_status(found: dict[str, Any]) -> None:
    figures = found["analytics"]
    click.echo(f"Compression is on: {found['strategy']}." if found["enabled"] else "Compression is off.")
    rows = [(name, own["count"], f"{own['tokensSaved']:,}") for name, own in figures["byEngine"].items()]
    table(("engine", "requests", "tokens saved (estimated)"), rows, if_empty="Nothing has been compressed.")
    if rows:
        click.echo(f"Saved, net of cache discounts lost: {usd(figures['realUsage']['estimatedUsdSaved'])} (estimated)")


@compression.command()
@json_option
def filters(as_json: bool) -> None:
    """List the filters, and run the inline tests of your own. Exits with 1 if one of those is skipped."""
    from omniroute.compression.rtk.engine import built_in

    own, problems = _filters()
    found = {"custom": [each.id for each in own], "builtIn": list(built_in()), "problems": problems}
    report(
        found,
        as_json,
        lambda _: table(("kind", "filters"), [("yours", found["custom"]), ("built in", found["builtIn"])]),
    )
    if problems:
        raise click.ClickException(printable("\n".join(problems)))
