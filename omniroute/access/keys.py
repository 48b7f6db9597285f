"""API keys and access tokens: stored as hashes, and looked up afresh for every call."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, assert_never

from attrs import Factory, evolve, frozen
from msgspec import UNSET, Meta, Struct, UnsetType

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller, RateLimit, Reach
from omniroute.access.scopes import COMPLETIONS, CONNECT, MANAGEMENT, RANKS, TOOL_SCOPES, Rank, covers, is_known
from omniroute.base.clock import Clock, epoch_ms, iso, iso_or_none
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.folder import OWN_KEY_PREFIXES
from omniroute.base.keeper import Keeper, without
from omniroute.base.money import MAX_BUDGET_USD, to_nano_usd, to_usd
from omniroute.base.periods import SPANS, Span

MAX_KEYS = 10_000
HOW_TO_GET_A_KEY = (
    "Make one with `omniroute keys create NAME`, and send it as `Authorization: Bearer KEY`. "
    "Commands and `omniroute --mcp` take it from OMNIROUTE_API_KEY."
)

_Text = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f\x7f]*\S[^\x00-\x1f\x7f]*\Z")]
_Usd = Annotated[float, Meta(ge=0, le=MAX_BUDGET_USD)]
_Names = Annotated[list[_Text], Meta(max_length=1000)]


@frozen
class Key:
    name: str
    digest: str
    masked: str
    caller: Caller
    is_token: bool
    active: bool
    created_ms: int


@frozen
class KeyRing:
    by_digest: Mapping[str, Key] = Factory(dict)

    def require(self, id_or_name: str) -> Key:
        keys = self.by_digest.values()
        found = [key for key in keys if key.caller.id == id_or_name] or [key for key in keys if key.name == id_or_name]
        if not found:
            raise not_found(f"No key has the id or name {quoted(id_or_name)}.")
        if len(found) > 1:
            raise Refusal(409, "ambiguous", f"{len(found)} keys are named {quoted(id_or_name)}. Give the id instead.")
        return found[0]


@event("keys", "saved", topic="key.digest")
@frozen
class KeySaved:
    key: Key
    by: str


@event("keys", "removed", topic="digest")
@frozen
class KeyRemoved:
    digest: str
    by: str


EVENTS = (KeySaved, KeyRemoved)


def _fold(ring: KeyRing, happened: KeySaved | KeyRemoved) -> KeyRing:
    match happened:
        case KeySaved(key):
            return KeyRing({**ring.by_digest, key.digest: key})
        case KeyRemoved(digest):
            return KeyRing(without(ring.by_digest, digest))
        case _:
            assert_never(happened)


class _RateSpec(Struct):
    limit: Annotated[int, Meta(ge=1, le=1_000_000)]
    window: Annotated[int, Meta(ge=1, le=31 * 86_400)]


class KeySpec(Struct, rename="camel", forbid_unknown_fields=True):
    """What is left out stays as it was. A field that we do not know may be a limit, so it is refused, not dropped."""

    name: _Text | UnsetType = UNSET
    scopes: Annotated[list[_Text], Meta(max_length=64)] | UnsetType = UNSET
    expires_at: datetime | UnsetType | None = UNSET
    allowed_models: _Names | UnsetType = UNSET
    allowed_combos: _Names | UnsetType = UNSET
    allowed_connections: _Names | UnsetType = UNSET
    daily_usage_limit_usd: _Usd | UnsetType | None = UNSET
    weekly_usage_limit_usd: _Usd | UnsetType | None = UNSET
    monthly_usage_limit_usd: _Usd | UnsetType | None = UNSET
    usage_limit_enabled: bool | UnsetType = UNSET
    rate_limits: Annotated[list[_RateSpec], Meta(max_length=8)] | UnsetType | None = UNSET
    is_active: bool | UnsetType = UNSET
    is_banned: bool | UnsetType = UNSET
    no_log: bool = True
    """No key's content is ever logged."""


class Keys(Keeper[KeyRing]):
    def __init__(self, log: EventLog, clock: Clock) -> None:
        super().__init__(log, Fold("keys", KeyRing(), _fold), sync=True)
        self._clock = clock

    def identify(self, credential: str) -> Caller:
        key = self.state.by_digest.get(_digest(credential))
        if key is None:
            problem = "This key is not valid." if credential else "A key is needed."
        elif not key.active:
            problem = "This key is switched off."
        elif key.caller.expires_ms is not None and key.caller.expires_ms <= self._clock():
            problem = f"This key expired at {iso(key.caller.expires_ms)}."
        else:
            return key.caller
        raise Refusal(401, "AUTH_001", f"{problem} {HOW_TO_GET_A_KEY}")

    async def create(self, spec: KeySpec, by: Caller, *, rank: Rank | None = None) -> tuple[Key, str]:
        """With a rank it is an access token. Returns the secret too, which is never seen again."""
        if spec.name is UNSET:
            raise invalid("name", "is required")
        now_ms, secret = self._clock(), OWN_KEY_PREFIXES[rank is not None] + secrets.token_hex(24)
        caller = Caller(new_key_id(), () if rank else (COMPLETIONS,), rank, expires_ms=by.expires_ms)
        blank = Key("", _digest(secret), f"{secret[:12]}****{secret[-4:]}", caller, rank is not None, True, now_ms)
        return await self._save(lambda ring: _if_room(ring, blank), spec, by), secret

    def by_hash(self, ring: KeyRing, digest: str, id: str | None, by: Caller) -> Key:
        """A key that was made elsewhere, with nothing set yet. Nothing is saved."""
        if not by.is_owner:
            raise Refusal(403, "AUTH_SCOPE", "Only the owner may add a key by its hash.")
        if digest == _digest(""):
            raise invalid("sha256", "is the hash of an empty text, which would let in every caller with no key")
        now_ms = self._clock()
        return _if_room(ring, Key("", digest, "****", Caller(id or new_key_id(), ()), False, True, now_ms))

    def changed(self, key: Key, spec: KeySpec, by: Caller, *, may_have_expired: bool = False) -> Key:
        """What a change would make of a key. Nothing is saved."""
        key = _changed(key, spec, self._clock(), may_have_expired)
        if spec not in (KeySpec(is_active=False), KeySpec(is_banned=True)):
            _check_within(key.caller, by)
        return key

    def knows(self, credential: str) -> bool:
        return _digest(credential) in self.state.by_digest

    async def edit(self, id_or_name: str, spec: KeySpec, by: Caller) -> Key:
        if spec == KeySpec():
            raise invalid(None, "Nothing to change was given.")
        return await self._save(lambda ring: ring.require(id_or_name), spec, by)

    async def remove(self, id_or_name: str, by: Caller) -> None:
        await self.change(lambda ring: [KeyRemoved(ring.require(id_or_name).digest, by.id)])

    async def _save(self, find: Callable[[KeyRing], Key], spec: KeySpec, by: Caller) -> Key:
        saved: list[Key] = []

        def decide(ring: KeyRing) -> list[object]:
            saved.append(key := self.changed(find(ring), spec, by))
            return [KeySaved(key, by.id)]

        await self.change(decide)
        return saved[0]


def _digest(credential: str) -> str:
    return hashlib.sha256(credential.encode()).hexdigest()


def _if_room(ring: KeyRing, key: Key) -> Key:
    if len(ring.by_digest) >= MAX_KEYS:
        raise invalid(None, f"There are {MAX_KEYS} keys already, which is the limit.")
    return key


def _changed(key: Key, spec: KeySpec, now_ms: int, may_have_expired: bool) -> Key:
    caller = key.caller
    if spec.scopes is not UNSET:
        if key.is_token:
            raise invalid("scopes", "an access token has a rank, and no scopes")
        scopes = tuple(dict.fromkeys(scope.strip() for scope in spec.scopes))
        if unknown := [scope for scope in scopes if not is_known(scope)]:
            raise invalid("scopes", f"{quoted(unknown[0])} is not a scope. See `omniroute keys scopes`.")
        caller = evolve(caller, scopes=scopes, rank="admin" if set(MANAGEMENT) & set(scopes) else None)
    if spec.expires_at is not UNSET:
        at = spec.expires_at
        caller = evolve(caller, expires_ms=epoch_ms(at.replace(tzinfo=at.tzinfo or UTC)) if at else None)
        if at and not (0 if may_have_expired else now_ms) < (caller.expires_ms or 0) < now_ms * 100:
            raise invalid("expiresAt", "must lie in the future, and not thousands of years ahead")
    if spec.rate_limits is not UNSET:
        caller = evolve(caller, rate_limits=tuple(RateLimit(it.limit, it.window) for it in spec.rate_limits or ()))
    old = caller.reach or Reach()
    reach = Reach(
        old.models if spec.allowed_models is UNSET else tuple(map(str.strip, spec.allowed_models)),
        old.combos if spec.allowed_combos is UNSET else tuple(map(str.strip, spec.allowed_combos)),
        old.connections if spec.allowed_connections is UNSET else tuple(map(str.strip, spec.allowed_connections)),
    )
    caller = evolve(caller, budgets=_budgets(dict(caller.budgets), spec))
    active = key.active if spec.is_active is UNSET else spec.is_active
    if spec.is_banned is not UNSET:
        active = not spec.is_banned and spec.is_active is not False
    name = key.name if spec.name is UNSET else spec.name.strip()
    return evolve(key, name=name, active=active, caller=evolve(caller, reach=None if reach == Reach() else reach))


def _budgets(limits: dict[Span, int], spec: KeySpec) -> tuple[tuple[Span, int], ...]:
    """0 lifts a limit, as `null` does."""
    for span in SPANS:
        if (usd := getattr(spec, f"{span}_usage_limit_usd")) is not UNSET:
            limits[span] = max(1, to_nano_usd(usd)) if usd else 0
    return tuple((span, limit) for span, limit in limits.items() if limit and spec.usage_limit_enabled is not False)


def _check_within(minted: Caller, by: Caller) -> None:
    """Nobody can hand out more than they hold."""
    if by.is_owner:
        return
    if by.is_limited:
        problem = "a key with limits of its own could escape them through another"
    elif minted.rank and RANKS.index(minted.rank) > RANKS.index(by.rank or "read"):
        problem = f"it would rank above {by.rank}"
    elif CONNECT in minted.scopes and not by.may_connect_remotely:
        problem = f"your key lacks {CONNECT}"
    elif lacking := by.missing(scope for scope in TOOL_SCOPES if covers(minted.scopes, scope)):
        problem = f"your key lacks {', '.join(lacking)}"
    elif by.expires_ms is not None and not (minted.expires_ms and minted.expires_ms <= by.expires_ms):
        problem = f"it would outlive your key, which expires at {iso(by.expires_ms)}"
    else:
        return
    raise Refusal(403, "AUTH_SCOPE", f"You may not grant this: {problem}. The owner can.")


def describe_key(key: Key) -> dict[str, Any]:
    caller, reach = key.caller, key.caller.reach or Reach()
    return {
        "id": caller.id,
        "name": key.name,
        "key": key.masked,
        "scopes": caller.scopes,
        "rank": caller.rank if key.is_token else None,
        "isActive": key.active,
        "createdAt": iso(key.created_ms),
        "expiresAt": iso_or_none(caller.expires_ms),
        "allowedModels": reach.models,
        "allowedCombos": reach.combos,
        "rateLimits": [{"limit": each.requests, "window": each.window_s} for each in caller.rate_limits],
        "allowedConnections": reach.connections,
        "usageLimitEnabled": bool(caller.budgets),
        **{f"{span}UsageLimitUsd": to_usd(dict(caller.budgets).get(span)) for span in SPANS},
        "noLog": True,
        "machineId": None,
    }


def new_key_id() -> str:
    """Short, since every request's events hold it."""
    return f"key_{secrets.token_hex(6)}"
