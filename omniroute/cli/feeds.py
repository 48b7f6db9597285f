"""`omniroute radar` and `omniroute proxies`."""

from typing import Any, BinaryIO
from urllib.parse import urlencode

import click

from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.cli.output import ask_daemon, json_option, list_records, report, secret_from, table

_file_argument = click.argument("file", type=click.File("rb"))


@click.group()
def radar() -> None:
    """A signed list of free-tier models. It is fetched only by `radar sync`."""


@radar.command("sync")
@click.option("--key-env", metavar="VAR", help="A variable with your key for the live feed. It is not stored.")
@json_option
def sync_radar(key_env: str | None, as_json: bool) -> None:
    """Fetch the list from radarUrl, and check it against radarPublicKey."""
    report(ask_daemon("POST", "/api/radar/sync", {"accessKey": secret_from(key_env, "--key-env")}), as_json, _updated)


@radar.command("import")
@_file_argument
@click.option("--signature", required=True, metavar="BASE64", help="Its Ed25519 signature.")
@json_option
def import_radar(file: BinaryIO, signature: str, as_json: bool) -> None:
    """Take the list from a signed file."""
    path = f"/api/radar/import?{urlencode({'signature': signature}, errors='replace')}"
    report(ask_daemon("POST", path, file.read(MAX_MESSAGE_BYTES)), as_json, _updated)


@radar.command("list")
@json_option
def list_radar(as_json: bool) -> None:
    """List the free-tier models."""

    def show(found: dict[str, Any]) -> None:
        rows = [
            (each["provider"], each["modelId"], each["quota"]["freeType"], each["quota"]["monthlyTokens"])
            for each in found["models"]
        ]
        table(("provider", "model", "free", "tokens a month"), rows, if_empty=found.get("note", "The list is empty."))

    report(ask_daemon("POST", "/api/tools/radar_catalog"), as_json, show)


def _updated(done: dict[str, Any]) -> None:
    click.echo(f"Radar is at {done['version']}, with {done['models']} models.")


@click.group()
def proxies() -> None:
    """A list of proxies to pick from. To use one, see `omniroute providers edit --proxy`."""


@proxies.command("sync")
@json_option
def sync_proxies(as_json: bool) -> None:
    """Replace the list with public proxies from proxyFeedUrl."""
    report(ask_daemon("POST", "/api/proxies/sync"), as_json, _replaced)


@proxies.command("import")
@_file_argument
@json_option
def import_proxies(file: BinaryIO, as_json: bool) -> None:
    """Replace the list with your own: a URL or HOST:PORT on each line. Passwords are not kept."""
    try:
        text = file.read(MAX_MESSAGE_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException(f"{file.name} is not UTF-8. Save it as UTF-8 and try again.") from None
    report(ask_daemon("POST", "/api/proxies/import", {"text": text}), as_json, _replaced)


@proxies.command("list")
@json_option
def list_proxies(as_json: bool) -> None:
    """List the proxies, best first."""
    columns = {
        "proxy": "id",
        "country": "countryCode",
        "quality": "qualityScore",
        "ms": "latencyMs",
        "status": "status",
    }
    rows = ask_daemon("POST", "/api/tools/oneproxy_fetch", {"limit": 10**6})["items"]
    list_records(rows, columns, "No proxies. See `omniroute proxies sync` and `omniroute proxies import`.", as_json)


def _replaced(done: dict[str, Any]) -> None:
    click.echo(f"The list has {done['count']} proxies.")
