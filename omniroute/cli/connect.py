"""`omniroute connect`."""

import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from omniroute.base.folder import OWN_KEY_PREFIXES, write_private
from omniroute.cli import jsonc, toml_edit
from omniroute.cli.client import Daemon, DaemonError, find_or_start
from omniroute.cli.client_settings import PLANS, Connection, Values
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import json_option, print_json, segment
from omniroute.cli.requests import first_combo

_BOM = "\ufeff"


@click.command()
@click.argument("client", type=click.Choice(list(PLANS)), metavar="CLIENT")
@click.option("-m", "--model", help="A combo, or PROVIDER/MODEL. Default: the first combo that is on.")
@click.option("--scopes", default="*", show_default=True, metavar="A,B", help="Of the key that is made for it.")
@click.option("--write", is_flag=True, help="Merge the settings into its files, after a backup.")
@json_option
def connect(client: str, model: str | None, scopes: str, write: bool, as_json: bool) -> None:
    """Print a client's settings for the gateway and MCP, with one key for both.

    CLIENT is claude-code, codex, cursor, claude-desktop, vscode or cline.
    """
    locator = Locator(os.environ)
    daemon = find_or_start(locator)
    model = model or first_combo(daemon) or ("" if client in ("claude-code", "codex") else "COMBO")
    if not model:
        raise click.UsageError(f"{client} needs a model. Run `omniroute combos create`, or give -m PROVIDER/MODEL.")
    url, context_tokens = daemon.url, _context_tokens(daemon, model)

    def plan_with(key: str) -> Any:
        return PLANS[client](Connection(url, key, model, context_tokens, _server(locator, key)))

    old = {path: _read(path) if write else "" for path in plan_with("").files}
    for path, values in plan_with("").files.items():  # No key is made for files that cannot be changed.
        _merged(path, old[path], values)
    key = _key(daemon, client, [scope.strip() for scope in scopes.split(",")], "".join(old.values()))
    plan = plan_with(key)
    new = {path: _merged(path, old[path], values) for path, values in plan.files.items()}
    shown = {path: _save(path, old[path], text) if write else text for path, text in new.items()}
    if as_json:
        print_json({"key": key, "files": {str(path): text for path, text in shown.items()}, "byHand": plan.by_hand})
        return
    for path, text in shown.items():
        click.echo(f"{path}: {text}" if write else f"In {path}:\n\n{text}")
    click.echo(plan.by_hand + "\n" * bool(plan.by_hand), nl=False)
    click.echo(f"Restart {client}." if write else "To merge these into the files, add --write.", err=True)


def _context_tokens(daemon: Daemon, model: str) -> int | None:
    try:
        found: int | None = daemon.ask("GET", f"/v1/models/{segment(model)}")["context_length"]
    except DaemonError:
        if model != "COMBO":  # Only a warning, since a provider need not list every model that it has.
            click.echo(f"Warning: no combo or listed model is named {model!r}. See `omniroute combos list`.", err=True)
        return None
    return found


def _server(locator: Locator, key: str) -> dict[str, Any]:
    """By its full path, since a client started from the desktop does not have the shell's PATH."""
    script = Path(sys.executable).with_name("omniroute")
    command = [str(script)] if script.exists() else [sys.executable, "-m", "omniroute"]
    environ = {
        "OMNIROUTE_API_KEY": key,
        "DATA_DIR": str(locator.folder.root) if locator.environ.get("DATA_DIR") else None,
    }
    environ |= {name: locator.environ.get(name) or None for name in ("OMNIROUTE_BASE_URL", "OMNIROUTE_PORT")}
    over_http = dict.fromkeys(("url", "headers", "http_headers", "bearer_token_env_var"))
    return {"command": command[0], "args": [*command[1:], "--mcp"], "env": environ, **over_http}


def _key(daemon: Daemon, client: str, scopes: list[str], old_settings: str) -> str:
    """The one that its files hold, if that still does, so that connecting again changes nothing."""
    fit = {
        key["key"]
        for key in daemon.ask("GET", "/api/keys")["keys"]
        if key["isActive"] and not key["expiresAt"] and key["scopes"] == scopes
    }
    for secret in re.findall(rf"{OWN_KEY_PREFIXES[0]}[0-9a-f]{{48}}", old_settings):
        if f"{secret[:12]}****{secret[-4:]}" in fit:
            return str(secret)
    return str(daemon.ask("POST", "/api/keys", {"name": client, "scopes": scopes})["key"])


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise click.ClickException(
            f"{path} is not UTF-8. Save it as UTF-8 and try again. Nothing was changed."
        ) from None
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}. Nothing was changed.") from None


def _merged(path: Path, old: str, values: Values) -> str:
    text, leaves = old.removeprefix(_BOM), dict(_leaves(values))
    try:
        if path.suffix == ".toml":
            text = toml_edit.with_values(text, leaves)
        else:
            for place, value in reversed(leaves.items()):  # Each goes in at the top of its object.
                text = jsonc.with_value(text, place, value)
    except (ValueError, TypeError, RecursionError) as error:
        raise click.ClickException(f"{path} cannot be edited: {error}. Nothing was changed.") from None
    return _BOM * old.startswith(_BOM) + text


def _leaves(values: Values) -> Iterator[tuple[tuple[str, ...], object]]:
    """One by one, so that what the user has added beside them stays."""
    for place, value in values.items():
        if isinstance(value, dict):
            yield from _leaves({(*place, name): inner for name, inner in value.items()})
        else:
            yield place, value


def _save(path: Path, old: str, new: str) -> str:
    """The file now holds a key, so it and its backup are the user's alone. A link stays a link."""
    if new == old:
        return "already up to date."
    backup = path.with_name(f"{path.name}.{datetime.now():%Y%m%d-%H%M%S-%f}.bak")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if old:
            write_private(backup, old.encode(), sync=True)
        write_private(path.resolve(), new.encode(), sync=True)
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from None
    return f"changed. The old one is {backup.name}." if old else "created."
