"""`omniroute settings`."""

import json

import click

from omniroute.cli.output import ask_daemon, json_option, report, table


@click.group()
def settings() -> None:
    """Daemon-wide switches."""


@settings.command("list")
@json_option
def list_settings(as_json: bool) -> None:
    """List the settings and their values."""
    values = ask_daemon("GET", "/api/settings")
    report(
        values, as_json, lambda _: table(("setting", "value"), [(name, json.dumps(values[name])) for name in values])
    )


@settings.command("set")
@click.argument("name")
@click.argument("value")
def set_setting(name: str, value: str) -> None:
    """Change a setting. VALUE is JSON, such as `false`, but text needs no quotes."""
    current = ask_daemon("GET", "/api/settings")
    if name not in current:
        raise click.BadParameter(f"is none of {', '.join(current)}", param_hint="NAME")
    try:
        parsed = value if isinstance(current[name], str) else json.loads(value)
    except ValueError:
        raise click.BadParameter(f"must be JSON, like {json.dumps(current[name])}", param_hint="VALUE") from None
    click.echo(f"{name} = {json.dumps(ask_daemon('PATCH', '/api/settings', {name: parsed})[name])}")
