"""Radar: a signed list of free-tier models, fetched only when the owner asks."""

from base64 import b64decode
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from omniroute.access.callers import Caller
from omniroute.access.settings import Settings
from omniroute.base import jsonio
from omniroute.base.clock import iso
from omniroute.base.errors import Refusal, invalid, too_large
from omniroute.base.turns import in_turns
from omniroute.providers.addresses import checked_key
from omniroute.providers.feeds import Feeds, FeedStatus, Held

MAX_FEED_BYTES = 10 << 20
_Count = Annotated[float, Meta(ge=0)] | Annotated[int, Meta(ge=0)] | None


class _Budget(Struct, rename="camel"):
    kind: Literal["per_model", "shared_pool", "rate_only"]
    tokens_per_month: _Count = None


class _Limits(Struct):
    rpm: _Count = None
    rpd: _Count = None
    tpm: _Count = None
    tpd: _Count = None


class _Capabilities(Struct):
    tools: bool | None = None
    vision: bool | None = None
    thinking: bool | None = None


class _Model(Struct, rename="camel"):
    provider: str
    model_id: str
    display_name: str
    free_type: str
    budget: _Budget
    enabled: bool = True
    family_id: str | None = None
    limits: _Limits | None = None
    capabilities: _Capabilities | None = None
    context_window: _Count = None
    trains_on_prompts: bool | None = None
    tos_risk: Literal["ok", "caution", "avoid"] | None = None


class _Feed(Struct, rename="camel"):
    feed: Literal["omniroute-radar"]
    schema_version: Literal[1, 2]
    version: Annotated[str, Meta(pattern=r"\A[0-9]{4}\.[0-9]{2}\.[0-9]{2}\.[0-9]{1,9}\Z")]
    models: list[_Model]
    tier: str | None = None


_FEED = msgspec.json.Decoder(_Feed)


class Radar:
    def __init__(self, feeds: Feeds, settings: Settings) -> None:
        self._feeds = feeds
        self._settings = settings
        self._held = Held(feeds, "radar", list[dict[str, Any]], [])

    async def sync(self, caller: Caller, access_key: str | None) -> dict[str, Any]:
        headers = {"x-omniroute-radar-schema": "2"}
        headers |= {"authorization": f"Bearer {checked_key(access_key)}"} if access_key else {}
        url = f"{self._settings.state.radar_url.rstrip('/')}/v1/catalog/latest"
        body, said = await self._feeds.download(url, MAX_FEED_BYTES, headers)
        return await self.adopt(
            body, said.get("x-omniroute-feed-signature", ""), caller, said.get("x-omniroute-feed-tier")
        )

    async def adopt(self, body: bytes, signature: str, caller: Caller, tier: str | None = None) -> dict[str, Any]:
        if len(body) > MAX_FEED_BYTES:
            raise too_large("The feed", MAX_FEED_BYTES)
        _verify(body, signature, self._settings.state.radar_public_key)
        try:
            feed = jsonio.decode(_FEED, jsonio.checked_text(body))
        except Refusal as refusal:
            raise Refusal(
                400, "invalid_schema", f"The feed is signed, but not a Radar list: {refusal.message}"
            ) from None

        def check(old: FeedStatus) -> None:
            if old.version and _numbers(feed.version) <= _numbers(old.version):
                raise Refusal(409, "stale", f"The feed's version {feed.version} is not newer than ours, {old.version}.")

        models = sorted(feed.models, key=lambda it: (it.provider, it.model_id))
        rows = await in_turns(lambda model: _row(model, feed.schema_version), models)
        tier = next((each for each in (tier, feed.tier) if each in ("community", "live")), None)
        await self._feeds.save(
            "radar", rows, FeedStatus(count=len(rows), version=feed.version, tier=tier), caller, check
        )
        return {"status": "updated", "version": feed.version, "tier": tier, "models": len(rows)}

    async def catalog(self, *, enabled_only: bool, **filters: str | None) -> dict[str, Any]:
        rows, status = await self._held.load(), self._feeds.state.status("radar")
        if status.saved_ms is None:
            return {"meta": None, "models": [], "note": "No list is held. The owner can run `omniroute radar sync`."}
        for field, wanted in filters.items():
            rows = [row for row in rows if not wanted or (row[field] or "").lower() == wanted.strip().lower()]
        return {
            "meta": {"version": status.version, "tier": status.tier, "fetchedAt": iso(status.saved_ms)},
            "models": [row for row in rows if row["enabled"] or not enabled_only],
        }


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _verify(body: bytes, signature: str, public_key: str) -> None:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        key = load_der_public_key(b64decode(public_key.split("-----")[2] if "-----" in public_key else public_key))
    except (ValueError, IndexError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise invalid("radarPublicKey", "is not an Ed25519 public key, in PEM or base64")
    try:
        key.verify(b64decode(signature), body)
    except (ValueError, InvalidSignature):
        raise Refusal(
            400, "invalid_signature", "The feed's signature does not match its bytes and radarPublicKey."
        ) from None


def _row(model: _Model, schema_version: int) -> dict[str, Any]:
    able = model.capabilities and msgspec.structs.asdict(model.capabilities)
    if able and schema_version == 1:  # There, false also stands for unknown.
        able = {name: value or None for name, value in able.items()}
    once, tokens = model.free_type == "one-time-initial", model.budget.tokens_per_month
    return {
        "provider": model.provider,
        "modelId": model.model_id,
        "displayName": model.display_name,
        "familyId": model.family_id,
        "quota": {
            "monthlyTokens": None if once else tokens,
            "creditTokens": tokens if once else None,
            "freeType": model.free_type,
            "limits": model.limits,
        },
        "capabilities": able,
        "contextWindow": model.context_window,
        "trainsOnPrompts": model.trains_on_prompts,
        "tosRisk": model.tos_risk,
        "enabled": model.enabled,
        "origin": "radar",
        "disabledBy": None if model.enabled else "radar",
    }
