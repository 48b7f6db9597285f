"""Decides, for every request, who is calling and whether they may use the route."""

import hmac
from functools import lru_cache
from urllib.parse import urlsplit

from attrs import frozen

from omniroute.access.callers import OWNER, Caller
from omniroute.access.keys import Keys
from omniroute.access.scopes import COMPLETIONS, RANKS
from omniroute.access.settings import Settings
from omniroute.base.errors import Refusal, not_found, quoted
from omniroute.base.folder import OWN_KEY_PREFIXES
from omniroute.base.loopback import is_loopback
from omniroute.web.asgi import Exchange
from omniroute.web.rules import LOCAL_ONLY, RULES, Demand, rule_for

_FORWARDING = frozenset(
    {
        b"forwarded",
        b"x-forwarded-for",
        b"x-forwarded-host",
        b"x-forwarded-proto",
        b"x-real-ip",
        b"cf-connecting-ip",
        b"via",
    }
)


@frozen
class Visit:
    """All that the guard judges by. A long-lived connection is judged again from it at each call."""

    demand: Demand
    local_only: bool
    local: bool
    credential: str

    @classmethod
    def of(cls, exchange: Exchange) -> "Visit":
        if (prefix := rule_for(exchange.path)) is None:
            raise not_found("Nothing is served here. The gateway is under /v1, MCP at /mcp, and pages at /dashboard.")
        demand = RULES[prefix][exchange.method not in ("GET", "HEAD")]
        return cls(demand, prefix.startswith(LOCAL_ONLY), _is_local(exchange), _credential_of(exchange))


class Guard:
    def __init__(self, owner_token: str, keys: Keys, settings: Settings, *, trust_loopback: bool) -> None:
        self._owner_token = owner_token.encode()
        self._keys = keys
        self._settings = settings
        self._trust_loopback = trust_loopback

    def check_origin(self, exchange: Exchange) -> None:
        """A page that the owner has listed gets the headers that let it read the reply."""
        origin, host = exchange.header(b"origin"), exchange.header(b"host")
        if not origin or (origin == f"http://{host}" and is_loopback(_host_name(host))):
            return
        if origin not in self._settings.state.allowed_origins:
            message = f"Requests from the page {quoted(origin)} are refused. To allow it, set allowedOrigins."
            raise Refusal(403, "ORIGIN_REFUSED", message)
        exchange.reply_headers += [
            (b"access-control-allow-origin", exchange.headers[b"origin"]),
            (b"access-control-expose-headers", b"*"),
            (b"vary", b"origin"),
        ]

    def admit(self, visit: Visit) -> Caller:
        remote_mcp = visit.local_only and not visit.local
        try:
            caller = self._identify(visit)
        except Refusal as refusal:
            raise _local_only(refusal.message) if remote_mcp else refusal from None
        if remote_mcp and not caller.may_connect_remotely:
            raise _local_only("This key has none of them.")
        _check_demand(caller, visit.demand)
        return caller

    def _identify(self, visit: Visit) -> Caller:
        if hmac.compare_digest(visit.credential.encode(), self._owner_token):
            return OWNER
        # Many clients insist on some key, so a placeholder counts as none. A revoked key of ours never does.
        if self._trust_loopback and visit.local and not self._is_ours(visit.credential):
            return OWNER
        return self._keys.identify(visit.credential)

    def _is_ours(self, credential: str) -> bool:
        """An imported key has no prefix of ours."""
        return credential.startswith(OWN_KEY_PREFIXES) or self._keys.knows(credential)


def _check_demand(caller: Caller, demand: Demand) -> None:
    is_token = caller.rank is not None and not caller.scopes
    if demand == "gateway":
        if caller.missing([COMPLETIONS]):
            raise Refusal(403, "AUTH_001", f"This key lacks the scope {COMPLETIONS}.")
        return
    if (demand == "transport" and not is_token) or (demand == "usage" and not caller.missing(["read:usage"])):
        return
    needed = "admin" if demand == "transport" else "read" if demand == "usage" else demand
    if caller.rank is None:
        other = " or read:usage" if demand == "usage" else ""
        raise Refusal(403, "AUTH_001", f"This route needs a key with the scope manage{other}.")
    if RANKS.index(caller.rank) < RANKS.index(needed):
        raise Refusal(403, "AUTH_SCOPE", f"Access token scope '{caller.rank}' is insufficient; '{needed}' required.")


def _local_only(detail: str) -> Refusal:
    need = "MCP from another machine, a proxy or a public host name needs a key with mcp:connect, manage or admin."
    return Refusal(403, "LOCAL_ONLY", f"{need} {detail}")


def _credential_of(exchange: Exchange) -> str:
    scheme, _, bearer = exchange.header(b"authorization").partition(" ")
    return (bearer if scheme.lower() == "bearer" else exchange.header(b"x-api-key")).strip()


def _is_local(exchange: Exchange) -> bool:
    """Headers can only make a caller remote, never local."""
    return (
        is_loopback(exchange.scope["client"][0])
        and is_loopback(_host_name(exchange.header(b"host")))
        and _FORWARDING.isdisjoint(exchange.headers)
    )


@lru_cache(maxsize=64)
def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
