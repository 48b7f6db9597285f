"""`omniroute skills`."""

import json
import os
from urllib.parse import urlencode

import click

from omniroute.cli.approvals import say_added
from omniroute.cli.output import ask_daemon, call_tool, json_option, list_records, print_json, segment

_key_option = click.option("--key", metavar="NAME", help="Whose skills. Default: your own.")


@click.group()
def skills() -> None:
    """Small jobs that agents can run: built-in ones, and your own commands."""


@skills.command("list")
@_key_option
@json_option
def list_skills(key: str | None, as_json: bool) -> None:
    """Show a key's skills."""
    columns = {name: name for name in ("name", "version", "enabled", "approved", "description")}
    list_records(call_tool("skills_list", apiKeyId=key)["skills"], columns, "", as_json)


@skills.command()
@click.argument("folder")
@_key_option
def add(folder: str, key: str | None) -> None:
    """Add a skill that runs a command, from a folder with a skill.json."""
    say_added(ask_daemon("POST", "/api/skills", {"path": os.path.abspath(folder), "apiKeyId": key}))


@skills.command()
@click.argument("skill")
@_key_option
def remove(skill: str, key: str | None) -> None:
    """Erase a skill that you added, as NAME or NAME@VERSION."""
    found = ask_daemon("DELETE", f"/api/skills/{segment(skill)}?{urlencode({'apiKeyId': key or ''})}")
    click.echo(f"Removed {found['removed']}.")


def _switch(name: str, help: str) -> None:
    @skills.command(name, help=help)
    @click.argument("skill")
    @_key_option
    def switch(skill: str, key: str | None) -> None:
        call_tool("skills_enable", skillId=skill, enabled=name == "enable", apiKeyId=key)
        click.echo(f"{skill} is {name}d.")


_switch("enable", "Switch a skill on. It then appears as the tool skill_NAME.")
_switch("disable", "Switch a skill off.")


@skills.command()
@click.argument("skill")
@click.argument("input", metavar="[JSON]", default="{}")
@_key_option
def run(skill: str, input: str, key: str | None) -> None:
    """Run a skill and print its output."""
    try:
        given = json.loads(input)
    except ValueError as error:
        raise click.BadParameter(f"is not JSON: {error}", param_hint="JSON") from None
    print_json(call_tool("skills_execute", skillName=skill, input=given, apiKeyId=key)["output"])


@skills.command()
@_key_option
@json_option
def runs(key: str | None, as_json: bool) -> None:
    """Show the latest runs."""
    columns = {"time": "createdAt", "skill": "skill", "status": "status", "ms": "duration", "error": "error"}
    list_records(call_tool("skills_executions", apiKeyId=key)["executions"], columns, "No skill has run.", as_json)
