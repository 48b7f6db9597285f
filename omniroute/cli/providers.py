"""`omniroute providers`."""

import os
import sys
from typing import Any, get_args

import click

from omniroute.cli.completion import provider_names
from omniroute.cli.output import NUMBER, ask_daemon, camel_case, json_option, list_records, report, secret_from, segment
from omniroute.wire.kinds import Kind


def timeout_options(command: Any) -> Any:
    for name, default in (("idle", 300), ("first-output", 300), ("connect", 10)):
        command = click.option(f"--{name}-timeout", type=NUMBER, metavar="SECONDS", help=f"Default {default}.")(command)
    return command


def _line_options(command: Any) -> Any:
    for option in (
        timeout_options,
        click.option("--max-concurrent", type=int, metavar="N", help="Calls at once on each key. 0 lifts the limit."),
        click.option(
            "--proxy", metavar="URL", help='An HTTP proxy to tunnel through, stored encrypted. "" removes it.'
        ),
    ):
        command = option(command)
    return command


_key_option = click.option(
    "--api-key-env", metavar="VAR", help="Read the key once from this variable, and store it encrypted."
)
_priority_option = click.option("--priority", type=int, metavar="N", help="Among its provider's keys; 1 goes first.")


@click.group()
def providers() -> None:
    """The services that requests are sent to."""


@providers.command("add")
@click.argument("name")
@click.option(
    "--kind", type=click.Choice(get_args(Kind)), help="The format that it speaks. Default: its preset's, or openai."
)
@click.option("--base-url", metavar="URL", help="As the vendor's own SDK takes it. Not needed for a preset.")
@_key_option
@click.option("--preset", help="The preset to start from, if NAME is not its name.")
@click.option("--replace", is_flag=True, help="Overwrite a provider of this name, with all its keys.")
@_line_options
@json_option
def add_provider(api_key_env: str | None, as_json: bool, **options: Any) -> None:
    """Add a provider. Without --api-key-env its key is asked for; a local server needs none."""
    from omniroute.providers.presets import preset_named

    preset_name = options["preset"] or options["name"]
    preset = preset_named(preset_name)
    if api_key_env and api_key_env == preset.key_variable:  # A key that is meant for a proxy must not go to the vendor.
        options["base_url"] = options["base_url"] or os.environ.get(preset.url_variable or "") or None
    key = _read_key(api_key_env, preset_name, options["base_url"])
    added = ask_daemon("POST", "/api/providers", camel_case({**options, "api_key": key}))["node"]
    keyless = "" if added["keys"] else ", with no key"
    report(added, as_json, lambda _: click.echo(f"Added {added['name']} at {added['baseUrl']}{keyless}."))


def _read_key(variable: str | None, preset_name: str, base_url: str | None) -> str | None:
    from urllib.parse import urlsplit

    from omniroute.base.loopback import is_loopback
    from omniroute.providers.presets import preset_named

    if variable is not None:
        return secret_from(variable, "--api-key-env")
    preset = preset_named(preset_name)
    try:
        local = preset.self_hosted if base_url is None else is_loopback(urlsplit(base_url).hostname)
    except ValueError:
        return None  # The daemon says what is wrong with the URL.
    if local or (base_url is None and preset.base_url is None):
        return None
    if not (key := _ask_for_key()) and base_url is None:
        raise click.UsageError(f"{preset_name} needs a key. Give it with --api-key-env {preset.key_variable}.")
    return key or None


def _ask_for_key() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("API key (Enter for none)", hide_input=True, default="", show_default=False, err=True))
    return sys.stdin.readline().strip().removeprefix("\ufeff")


@providers.command("add-key")
@click.argument("provider", shell_complete=provider_names)
@click.argument("name")
@_key_option
@_priority_option
@json_option
def add_key(api_key_env: str | None, as_json: bool, **options: Any) -> None:
    """Give a provider another key. A request moves on to it when an earlier one is limited or refused."""
    ask_daemon("GET", f"/api/providers/{segment(options['provider'])}")
    if not (key := secret_from(api_key_env, "--api-key-env") or _ask_for_key()):
        raise click.UsageError("A key is needed. Give it with --api-key-env VAR.")
    added = ask_daemon("POST", "/api/providers", camel_case({**options, "api_key": key}))["connection"]
    report(added, as_json, lambda _: click.echo(f"Added {added['id']}."))


@providers.command()
@click.argument("id", metavar="PROVIDER[:KEY]", shell_complete=provider_names)
@_key_option
@_priority_option
@click.option("--on/--off", "is_active", default=None, help="Switch the key on or off.")
@_line_options
@json_option
def edit(id: str, api_key_env: str | None, as_json: bool, **options: Any) -> None:
    """Change a provider, or one of its keys."""
    if not (changes := camel_case({**options, "api_key": secret_from(api_key_env, "--api-key-env")})):
        raise click.UsageError("Nothing to change was given.")
    report(
        ask_daemon("PATCH", f"/api/providers/{segment(id)}", changes), as_json, lambda _: click.echo(f"Changed {id}.")
    )


@providers.command()
@json_option
def keys(as_json: bool) -> None:
    """List the providers' keys, which are never shown themselves."""
    columns = {"id": "id", "on": "isActive", "priority": "priority", "key": "apiKey"}
    list_records(ask_daemon("GET", "/api/providers")["connections"], columns, "No keys yet.", as_json)


@providers.command("list")
@json_option
def list_providers(as_json: bool) -> None:
    """List the providers."""
    columns = {"name": "name", "kind": "kind", "base URL": "baseUrl", "keys": "keys", "from": "keyVariable"}
    columns |= {"at once": "maxConcurrent", "proxy": "proxy", "breaker": "breaker"}
    empty = "No providers yet. See `omniroute providers presets` and `omniroute providers add`."
    list_records(ask_daemon("GET", "/api/provider-nodes")["nodes"], columns, empty, as_json)


@providers.command()
@json_option
def presets(as_json: bool) -> None:
    """List the providers that can be added by name alone."""
    from omniroute.providers.presets import PRESETS

    rows = [
        {"name": name, "baseUrl": each.base_url, "keyVariable": each.key_variable} for name, each in PRESETS.items()
    ]
    list_records(rows, {"name": "name", "base URL": "baseUrl", "usual key variable": "keyVariable"}, "", as_json)


@providers.command("remove")
@click.argument("name", metavar="PROVIDER[:KEY]", shell_complete=provider_names)
def remove_provider(name: str) -> None:
    """Remove a provider or one of its keys, and erase the secrets from the disk."""
    click.echo(ask_daemon("DELETE", f"/api/providers/{segment(name)}")["message"])


@providers.command()
@click.argument("name", shell_complete=provider_names)
def reset(name: str) -> None:
    """Close a provider's circuit breaker and end its rate-limit rests."""
    click.echo(ask_daemon("POST", f"/api/providers/{segment(name)}/reset")["message"])
