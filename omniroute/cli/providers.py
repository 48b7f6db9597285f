"""`omniroute providers` and `omniroute models`."""

import os
import sys
from typing import Any, get_args

import click

from omniroute.cli.output import NUMBER, ask_daemon, camel_case, json_option, list_records, report, segment
from omniroute.wire.kinds import Kind


def _timeout_options(command: Any) -> Any:
    for name, default in (("idle", 300), ("first-output", 300), ("connect", 10)):
        command = click.option(f"--{name}-timeout", type=NUMBER, metavar="SECONDS", help=f"Default {default}.")(command)
    return command


@click.group()
def providers() -> None:
    """The services that requests are sent to."""


@providers.command("add")
@click.argument("name")
@click.option(
    "--kind", type=click.Choice(get_args(Kind)), help="The format that it speaks. Default: its preset's, or openai."
)
@click.option("--base-url", metavar="URL", help="As the vendor's own SDK takes it. Not needed for a preset.")
@click.option("--api-key-env", metavar="VAR", help="Read the key once from this variable, and store it encrypted.")
@click.option("--preset", help="The preset to start from, if NAME is not its name.")
@click.option("--replace", is_flag=True, help="Overwrite a provider of this name, such as to change its key.")
@_timeout_options
@json_option
def add_provider(api_key_env: str | None, as_json: bool, **options: Any) -> None:
    """Add a provider. Without --api-key-env its key is asked for; a local server needs none."""
    from omniroute.providers.presets import preset_named

    preset_name = options["preset"] or options["name"]
    preset = preset_named(preset_name)
    if api_key_env and api_key_env == preset.key_variable:  # A key that is meant for a proxy must not go to the vendor.
        options["base_url"] = options["base_url"] or os.environ.get(preset.url_variable or "") or None
    key = _read_key(api_key_env, preset_name, options["base_url"])
    added = ask_daemon("POST", "/api/providers", camel_case({**options, "api_key": key}))["connection"]
    keyless = "" if added["key"] else ", with no key"
    report(added, as_json, lambda _: click.echo(f"Added {added['name']} at {added['baseUrl']}{keyless}."))


def _read_key(variable: str | None, preset_name: str, base_url: str | None) -> str | None:
    from urllib.parse import urlsplit

    from omniroute.base.loopback import is_loopback
    from omniroute.providers.presets import preset_named

    if variable is not None:
        if not os.environ.get(variable, "").strip():
            # The value is not repeated: people put the key itself here by mistake.
            raise click.BadParameter("names a variable that is not set, or is empty", param_hint="--api-key-env")
        return os.environ[variable]
    preset = preset_named(preset_name)
    try:
        local = preset.self_hosted if base_url is None else is_loopback(urlsplit(base_url).hostname)
    except ValueError:
        return None  # The daemon says what is wrong with the URL.
    if local or (base_url is None and preset.base_url is None):
        return None
    if sys.stdin.isatty():
        key = click.prompt("API key (Enter for none)", hide_input=True, default="", show_default=False, err=True)
    else:
        key = sys.stdin.readline().strip().removeprefix("\ufeff")
    if not key and base_url is None:
        raise click.UsageError(f"{preset_name} needs a key. Give it with --api-key-env {preset.key_variable}.")
    return key or None


@providers.command("list")
@json_option
def list_providers(as_json: bool) -> None:
    """List the providers."""
    columns = {"name": "name", "kind": "kind", "base URL": "baseUrl", "key": "key", "breaker": "breaker"}
    empty = "No providers yet. See `omniroute providers presets` and `omniroute providers add`."
    list_records(ask_daemon("GET", "/api/providers")["connections"], columns, empty, as_json)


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
@click.argument("name")
def remove_provider(name: str) -> None:
    """Remove a provider, and erase its key from the disk."""
    click.echo(ask_daemon("DELETE", f"/api/providers/{segment(name)}")["message"])


@providers.command()
@click.argument("name")
def reset(name: str) -> None:
    """Close a provider's circuit breaker and end its rate-limit rests."""
    click.echo(ask_daemon("POST", f"/api/providers/{segment(name)}/reset")["message"])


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
@_timeout_options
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


_MODEL_COLUMNS = {
    "model": "model",
    "input $/M": "inputPrice",
    "output $/M": "outputPrice",
    "cached $/M": "cachedPrice",
    "context": "context",
    "max output": "maxOutput",
    "vision": "vision",
    "tools": "tools",
}
