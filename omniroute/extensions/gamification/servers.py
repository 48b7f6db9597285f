"""Other OmniRoute daemons. Their boards are pulled when asked for, and kept apart from ours."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from attrs import Factory, evolve, frozen
from msgspec import Meta, Struct

from eventlog import EventLog, Fold, SideWrite, event
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.clock import Clock, iso_or_none, new_id
from omniroute.base.errors import Refusal, invalid, not_found, quoted, too_large
from omniroute.base.keeper import Keeper, without
from omniroute.context.outside import Outside, Request
from omniroute.providers.addresses import checked_url

BOARD_PATH = "/api/gamification/federation/leaderboard"
MAX_SERVERS = 50
MAX_ROWS = 200
MAX_BOARD_BYTES = 1 << 20
SYNC_WITHIN_S = 10
_BOARD, _ERROR = "game/board/", "game/error/"


class ServerSpec(Struct, forbid_unknown_fields=True):
    name: str
    url: str
    token: str | None = None


class _Entry(Struct, rename="camel"):
    api_key_id: Annotated[str, Meta(max_length=200)]
    score: int | float


class _Board(Struct):
    entries: list[_Entry]


@frozen
class Server:
    id: str
    name: str
    url: str
    secret_id: str | None
    status: Literal["connected", "disconnected", "error"] = "disconnected"
    synced_ms: int | None = None


@frozen
class ServerBook:
    by_id: Mapping[str, Server] = Factory(dict)

    def require(self, id_or_name: str) -> Server:
        named = (each for each in self.by_id.values() if each.name == id_or_name)
        if (found := self.by_id.get(id_or_name) or next(named, None)) is None:
            raise not_found(f"No server has the id or name {quoted(id_or_name)}.")
        return found


@event("game_servers", "set")
@frozen
class ServerSet:
    id: str
    server: Server | None
    by: str


def _fold(book: ServerBook, changed: ServerSet) -> ServerBook:
    return ServerBook({**book.by_id, changed.id: changed.server} if changed.server else without(book.by_id, changed.id))


def server_url(url: str, field: str, own_port: int) -> str:
    if "?" in url:
        raise invalid(field, "must have no query")
    try:
        return checked_url(url, own_port)
    except Refusal as refusal:
        raise invalid(field, refusal.message.removeprefix("baseUrl: ").replace("/v1", "")) from None


class Servers(Keeper[ServerBook]):
    def __init__(self, log: EventLog, vault: Vault, outside: Outside, clock: Clock, own_port: int) -> None:
        super().__init__(log, Fold("game_servers", ServerBook(), _fold), sync=True)
        self._vault = vault
        self._outside = outside
        self._clock = clock
        self._own_port = own_port

    async def describe_all(self) -> list[dict[str, Any]]:
        return [await self._describe(server) for server in self.state.by_id.values()]

    async def board(self, id_or_name: str) -> dict[str, Any]:
        """As of the last sync that worked."""
        server = self.state.require(id_or_name)
        entries = msgspec.json.decode(await self._kept(_BOARD + server.id) or b"[]")
        return await self._describe(server) | {"entries": entries}

    async def add(self, caller: Caller, spec: ServerSpec) -> dict[str, Any]:
        if not re.fullmatch(r"\w[\w .-]{0,63}", spec.name):
            raise invalid("name", "must begin with a letter or digit, and have up to 64 of those, spaces, _, . and -")
        if spec.token and not re.fullmatch(r"[!-~]{1,4096}", spec.token.strip()):
            raise invalid("token", "must be printable ASCII with no spaces; check what was pasted")
        url, id = server_url(spec.url, "url", self._own_port), new_id("srv", self._clock())

        def decide(book: ServerBook) -> list[object]:
            if any(each.name == spec.name for each in book.by_id.values()):
                raise Refusal(409, "conflict", f"A server is named {quoted(spec.name)} already.")
            if len(book.by_id) >= MAX_SERVERS:
                raise Refusal(409, "too_many", f"There are {MAX_SERVERS} servers already, which is the limit.")
            sealed = [self._vault.seal(spec.token.strip())] if spec.token else []
            return [ServerSet(id, Server(id, spec.name, url, sealed[0].key if sealed else None), caller.id), *sealed]

        return await self._describe((await self.change(decide)).by_id[id])

    async def remove(self, caller: Caller, id_or_name: str) -> None:
        def decide(book: ServerBook) -> list[object]:
            server = book.require(id_or_name)
            kept = filter(None, (server.secret_id, _BOARD + server.id, _ERROR + server.id))
            return [ServerSet(server.id, None, caller.id), *(SideWrite(key, None) for key in kept)]

        await self.change(decide)

    async def sync(self, caller: Caller, id_or_name: str) -> dict[str, Any]:
        """A failure shows in the server's status, and leaves its last board."""
        server = self.state.require(id_or_name)
        changes: dict[str, Any]
        try:
            kept = [SideWrite(_BOARD + server.id, await self._pull(server)), SideWrite(_ERROR + server.id, None)]
            changes = {"status": "connected", "synced_ms": self._clock()}
        except Refusal as refusal:
            kept = [SideWrite(_ERROR + server.id, self._outside.safe(refusal.message).encode(errors="replace"))]
            changes = {"status": "error"}
        book = await self.change(
            lambda book: [ServerSet(server.id, evolve(book.require(server.id), **changes), caller.id), *kept]
        )
        return await self._describe(book.by_id[server.id])

    async def _pull(self, server: Server) -> bytes:
        headers = {"authorization": f"Bearer {self._vault.reveal(server.secret_id)}"} if server.secret_id else {}
        request = Request("GET", server.url + BOARD_PATH, headers)
        reply = await self._outside.call(server.name, request, tries=1, within_s=SYNC_WITHIN_S)
        if len(reply.body) > MAX_BOARD_BYTES:
            raise too_large(f"The board of {server.name}", MAX_BOARD_BYTES)
        return jsonio.encode(sorted(reply.json(_Board).entries, key=lambda entry: -entry.score)[:MAX_ROWS])

    async def _describe(self, server: Server) -> dict[str, Any]:
        error = (await self._kept(_ERROR + server.id)).decode() if server.status == "error" else None
        about = {"id": server.id, "name": server.name, "url": server.url, "status": server.status}
        return about | {"lastSyncAt": iso_or_none(server.synced_ms), "errorMessage": error}

    async def _kept(self, key: str) -> bytes:
        rows = await self._log.query("SELECT value FROM side_values WHERE key = :key", {"key": key})
        return b"".join(row["value"] for row in rows)
