"""`omniroute gamification`."""

from typing import Any
from urllib.parse import urlencode

import click

from omniroute.cli.output import (
    ask_daemon,
    camel_case,
    json_option,
    list_records,
    print_json,
    report,
    secret_from,
    segment,
    table,
)

_API = "/api/gamification"
_SERVER_COLUMNS = {"name": "name", "url": "url", "status": "status", "synced": "lastSyncAt", "error": "errorMessage"}
_key_argument = click.argument("api_key_id", metavar="[KEY]", required=False)
_key_option = click.option("--key", "api_key_id", metavar="KEY", help="Act for this key. Only the owner may.")


def _get(path: str, **query: Any) -> Any:
    return ask_daemon("GET", f"{_API}/{path}?{urlencode(camel_case(query), errors='replace')}")


def _post(path: str, **fields: Any) -> Any:
    return ask_daemon("POST", f"{_API}/{path}", camel_case(fields))


def _profile(key: str | None) -> Any:
    """The daemon reads an unknown key as one with no points, which would hide a typing mistake."""
    found = _get("profile", api_key_id=key)
    if found["name"] is None and not (found["totalXp"] or found["balance"]):
        raise click.ClickException(f"No key has the id or name {key!r}.")
    return found


def _booking_options(command: Any) -> Any:
    for option in (
        json_option,
        click.option("--idempotency-key", help="The same one again books nothing more."),
        click.option("--reason", help="A note for the ledger."),
        click.argument("amount", type=int),
        click.argument("to_api_key_id", metavar="KEY"),
    ):
        command = option(command)
    return command


@click.group()
def gamification() -> None:
    """Points, badges, invites and play tokens. A KEY is a key's name or id, or `owner`."""


@gamification.command()
@_key_argument
@json_option
def profile(api_key_id: str | None, as_json: bool) -> None:
    """Show a key's points, level, streak, balance and badges."""
    found = _profile(api_key_id)
    row = (
        found["name"] or found["apiKeyId"],
        found["totalXp"],
        f"{found['level']} ({found['title']}, {found['tier']})",
        f"{found['streak']} (longest {found['longestStreak']})",
        found["balance"],
        [badge["id"] for badge in found["badges"]],
    )
    report(found, as_json, lambda _: table(("key", "xp", "level", "streak", "balance", "badges"), [row]))


@gamification.command()
@click.option("--scope", type=click.Choice(["global", "weekly", "monthly", "tokens_shared"]), default="global")
@click.option("--limit", type=click.IntRange(1, 200), default=50)
@json_option
def leaderboard(as_json: bool, **query: Any) -> None:
    """List the top scores."""
    columns = {"rank": "rank", "key": "name", "id": "apiKeyId", "score": "score"}
    list_records(_get("leaderboard", **query)["entries"], columns, "No scores yet.", as_json)


@gamification.command()
@json_option
def badges(as_json: bool) -> None:
    """List the badges, and what earns each."""
    columns = {"badge": "id", "category": "category", "rarity": "rarity", "earned by": "description"}
    list_records(_get("badges")["definitions"], columns, "", as_json)


@gamification.command()
@json_option
def anomalies(as_json: bool) -> None:
    """List the keys that gained over 1,000 points in the past hour."""
    columns = {"key": "apiKeyId", "xp": "xpLastHour", "z-score": "zScore"}
    list_records(_get("anomalies")["anomalies"], columns, "No key stands out.", as_json)


@gamification.command()
@_booking_options
def grant(as_json: bool, **fields: Any) -> None:
    """Give a key new play tokens. Only the owner may."""
    report(_post("grant", **fields), as_json, lambda done: click.echo(f"Granted. It has {done['balance']}."))


@gamification.command()
@click.option("--from", "from_api_key_id", metavar="KEY", help="Send from this key. Only the owner may.")
@_booking_options
def transfer(as_json: bool, **fields: Any) -> None:
    """Send play tokens to a key."""
    done = _post("transfer", **fields)
    if as_json:
        print_json(done)
    if not done["success"]:
        short = done["error"] == "insufficient_balance"
        raise click.ClickException(f"The sender has only {done['balance']}." if short else "A key cannot pay itself.")
    if not as_json:
        click.echo(f"Sent. The sender has {done['balance']} left.")


@gamification.command()
@_key_argument
@click.option("--limit", type=click.IntRange(1, 200), default=50)
@json_option
def ledger(api_key_id: str | None, limit: int, as_json: bool) -> None:
    """List a key's grants and transfers, newest first."""
    entries = _get("ledger", api_key_id=_profile(api_key_id)["apiKeyId"], limit=limit)["entries"]
    columns = {"time": "createdAt", "from": "fromApiKeyId", "to": "toApiKeyId", "amount": "amount", "reason": "reason"}
    list_records(entries, columns, "No entries yet.", as_json)


@gamification.command()
@_key_option
@click.option("--max-uses", type=int, help="Default: 1.")
@click.option("--days", "expires_in_days", type=int, help="Until it expires. Default: 7.")
@click.option("--server-url", help="Shown to whoever redeems it.")
@json_option
def invite(as_json: bool, **fields: Any) -> None:
    """Issue an invite and print its code. It is shown only this once."""
    report(_post("invites", **fields), as_json, lambda issued: click.echo(issued["code"]))


@gamification.command()
@json_option
def invites(as_json: bool) -> None:
    """List the invites."""
    columns = {"id": "id", "by": "apiKeyId", "state": "status", "uses": "uses", "of": "maxUses", "expires": "expiresAt"}
    list_records(_get("invites")["invites"], columns, "No invites.", as_json)


@gamification.command()
@click.argument("code")
@_key_option
@json_option
def redeem(as_json: bool, **fields: Any) -> None:
    """Redeem an invite by its code or token."""
    report(_post("redeem", **fields), as_json, lambda done: click.echo(f"Redeemed, for {done['xp']} points."))


@gamification.command()
@click.argument("id_or_code")
def revoke(id_or_code: str) -> None:
    """Revoke an invite."""
    click.echo(ask_daemon("DELETE", f"{_API}/invites/{segment(id_or_code)}")["message"])


@gamification.group()
def servers() -> None:
    """Other OmniRoute daemons, whose boards you can pull."""


@servers.command()
@click.argument("name")
@click.argument("url")
@click.option("--token-env", metavar="VAR", help="The variable that holds a read token of that server.")
def add(name: str, url: str, token_env: str | None) -> None:
    """Add a server. It is not called until you sync it."""
    _post("servers", name=name, url=url, token=secret_from(token_env, "--token-env"))
    click.echo("Added. Pull its board with `omniroute gamification servers sync`.")


@servers.command("list")
@json_option
def list_servers(as_json: bool) -> None:
    """List the servers."""
    list_records(_get("servers")["servers"], _SERVER_COLUMNS, "No servers yet.", as_json)


@servers.command()
@click.argument("name", required=False)
@json_option
def sync(name: str | None, as_json: bool) -> None:
    """Pull the board of one server, or of all."""
    names = [name] if name is not None else [each["id"] for each in _get("servers")["servers"]]
    synced = [_post(f"servers/{segment(each)}/sync") for each in names]
    list_records(synced, _SERVER_COLUMNS, "No servers yet.", as_json)
    if any(each["status"] == "error" for each in synced):
        raise click.ClickException("A board could not be pulled.")


@servers.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a server's board, as last pulled."""
    entries = _get(f"servers/{segment(name)}")["entries"]
    list_records(entries, {"id": "apiKeyId", "score": "score"}, "No scores have been pulled.", as_json)


@servers.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a server, with its token and its board."""
    click.echo(ask_daemon("DELETE", f"{_API}/servers/{segment(name)}")["message"])
