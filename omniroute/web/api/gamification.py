"""/api/gamification."""

from typing import Any, cast

from msgspec import Struct
from quart import Blueprint, Response, request

from omniroute.base import jsonio
from omniroute.extensions.gamification.game import Game
from omniroute.extensions.gamification.invites import DEFAULT_DAYS
from omniroute.extensions.gamification.rules import Board
from omniroute.extensions.gamification.servers import MAX_ROWS, ServerSpec
from omniroute.web.rest import body, caller, json, paging


class Grant(Struct, rename="camel", forbid_unknown_fields=True):
    to_api_key_id: str
    amount: int
    reason: str | None = None
    idempotency_key: str | None = None


class Transfer(Grant):
    from_api_key_id: str | None = None


class NewInvite(Struct, rename="camel", forbid_unknown_fields=True):
    api_key_id: str | None = None
    server_url: str | None = None
    max_uses: int = 1
    expires_in_days: int = DEFAULT_DAYS


class Redemption(Struct, rename="camel", forbid_unknown_fields=True):
    code: str
    api_key_id: str | None = None


def _named() -> str | None:
    return request.args.get("apiKeyId")


def _board() -> Board:
    return cast(Board, jsonio.convert(request.args.get("scope", "global"), cast(Any, Board), at="scope"))


def routes(game: Game) -> Blueprint:
    api = Blueprint("gamification", __name__, url_prefix="/api/gamification")

    @api.get("/profile")
    async def profile() -> Response:
        return json(await game.profile(caller(), _named()))

    @api.get("/badges")
    async def badges() -> Response:
        return json(await game.badges(caller(), _named(), request.args.get("category")))

    @api.get("/leaderboard")
    async def leaderboard() -> Response:
        offset, limit = paging(default=50, most=MAX_ROWS)
        return json({"entries": (await game.leaderboard(caller(), _board(), offset + limit))[offset:]})

    @api.get("/federation/leaderboard")
    async def board_for_peers() -> Response:
        rows = await game.leaderboard(caller(), "global", MAX_ROWS)
        return json({"entries": [{"apiKeyId": row["apiKeyId"], "score": row["score"]} for row in rows]})

    @api.get("/anomalies")
    async def anomalies() -> Response:
        return json({"anomalies": await game.anomalies(caller())})

    @api.get("/ledger")
    async def ledger() -> Response:
        return json(await game.ledger(caller(), _named(), *paging(default=50, most=MAX_ROWS)))

    @api.post("/grant")
    async def grant() -> Response:
        new = await body(Grant)
        return json(await game.tokens.grant(caller(), new.to_api_key_id, new.amount, new.reason, new.idempotency_key))

    @api.post("/transfer")
    async def transfer() -> Response:
        new = await body(Transfer)
        parties = new.from_api_key_id, new.to_api_key_id
        return json(await game.tokens.transfer(caller(), *parties, new.amount, new.reason, new.idempotency_key))

    @api.get("/invites")
    async def list_invites() -> Response:
        return json({"invites": game.invites.describe()})

    @api.post("/invites")
    async def issue_invite() -> Response:
        new = await body(NewInvite)
        issued = await game.invites.issue(caller(), new.api_key_id, new.server_url, new.max_uses, new.expires_in_days)
        return json(issued, 201)

    @api.delete("/invites/<path:id_or_code>")
    async def revoke_invite(id_or_code: str) -> Response:
        await game.invites.revoke(caller(), id_or_code)
        return json({"message": "Revoked."})

    @api.post("/redeem")
    async def redeem() -> Response:
        given = await body(Redemption)
        return json(await game.invites.redeem(caller(), given.api_key_id, given.code))

    @api.get("/servers")
    async def list_servers() -> Response:
        return json({"servers": await game.servers.describe_all()})

    @api.post("/servers")
    async def add_server() -> Response:
        return json(await game.servers.add(caller(), await body(ServerSpec)), 201)

    @api.get("/servers/<name>")
    async def get_server(name: str) -> Response:
        return json(await game.servers.board(name))

    @api.post("/servers/<name>/sync")
    async def sync_server(name: str) -> Response:
        return json(await game.servers.sync(caller(), name))

    @api.delete("/servers/<name>")
    async def remove_server(name: str) -> Response:
        await game.servers.remove(caller(), name)
        return json({"message": "Removed."})

    return api
