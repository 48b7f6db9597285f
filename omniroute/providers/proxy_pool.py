"""A list of proxies to look at and pick from. No traffic uses one unless the owner attaches it to a provider."""

import random
import re
from collections import Counter
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
import trio
from msgspec import Meta, Struct

from omniroute.access.callers import Caller
from omniroute.access.settings import Settings
from omniroute.base import jsonio
from omniroute.base.clock import iso_or_none
from omniroute.base.errors import Refusal, invalid, not_found
from omniroute.providers.feeds import Feeds, FeedStatus, Held

MOST_SYNCED = 500
MOST_IMPORTED = 10_000
PAGE = 100
LEAST_QUALITY = 50
MAX_PAGE_BYTES = 4 << 20
Rotation = Literal["random", "quality", "sequential"]
_PROTOCOLS = ("http", "https", "socks4", "socks5")
_HOST = re.compile(r"[A-Za-z0-9_.:-]{1,253}")
_Word = Annotated[str, Meta(max_length=40)] | None


class _Entry(Struct):
    url: str
    protocol: str
    is_working: bool = True
    country_code: _Word = None
    quality_score: float | None = None
    latency_ms: float | None = None
    anonymity: _Word = None
    can_access_google: bool | None = None
    last_validated: _Word = None


class _Page(Struct):
    total: int
    proxies: list[_Entry]


_PAGE = msgspec.json.Decoder(_Page)


class ProxyPool:
    def __init__(self, feeds: Feeds, settings: Settings) -> None:
        self._feeds = feeds
        self._settings = settings
        self._held = Held(feeds, "proxies", list[dict[str, Any]], [])
        self._turn = -1

    async def sync(self, caller: Caller) -> int:
        url = f"{self._settings.state.proxy_feed_url.rstrip('/')}/api/v1/proxies/advanced?min_quality={LEAST_QUALITY}"
        entries: list[_Entry] = []
        async with self._feeds.noting_failure("proxies", caller):
            for offset in range(0, MOST_SYNCED, PAGE):
                body, _ = await self._feeds.download(f"{url}&limit={PAGE}&offset={offset}", MAX_PAGE_BYTES)
                page = jsonio.decode(_PAGE, body)
                entries += page.proxies
                if offset + PAGE >= page.total:  # A short page is not the end: the feed filters after paging.
                    break
            return await self._save([row for entry in entries[:MOST_SYNCED] if (row := _row(entry))], caller)

    async def adopt(self, text: str, caller: Caller) -> int:
        """One URL or HOST:PORT a line."""
        rows = []
        for number, line in enumerate(text.splitlines(), 1):
            if number % 500 == 0:
                await trio.lowlevel.checkpoint()
            if (line := line.strip()) and not line.startswith("#"):
                protocol = line.partition("://")[0].lower().removesuffix("h") if "://" in line else "http"
                if (row := _row(_Entry(line, protocol))) is None:
                    raise invalid(f"line {number}", f"must be HOST:PORT, or such a URL of {', '.join(_PROTOCOLS)}")
                rows.append(row)
            if len(rows) > MOST_IMPORTED:
                raise invalid(None, f"The list has more than {MOST_IMPORTED} proxies, which is the limit.")
        return await self._save(rows, caller)

    async def matching(
        self, protocol: str | None, country_code: str | None, least_quality: float | None
    ) -> list[dict[str, Any]]:
        return [
            row
            for row in await self._held.load()
            if (not protocol or row["type"] == protocol.lower())
            and (not country_code or row["countryCode"] == country_code.upper())
            and (row["qualityScore"] or 0) >= (least_quality or 0)
        ]

    async def rotate(self, strategy: Rotation) -> dict[str, Any]:
        if not (active := [row for row in await self._held.load() if row["status"] == "active"]):
            raise not_found("The pool has no proxy. The owner can run `omniroute proxies sync` or `proxies import`.")
        self._turn += strategy == "sequential"
        return {"random": random.choice(active), "quality": active[0], "sequential": active[self._turn % len(active)]}[
            strategy
        ]

    async def stats(self) -> dict[str, Any]:
        rows, status = await self._held.load(), self._feeds.state.status("proxies")
        scores = [row["qualityScore"] for row in rows if row["qualityScore"] is not None]
        protocols, countries = (Counter(row[name] for row in rows if row[name]) for name in ("type", "countryCode"))
        return {
            "stats": {
                "total": len(rows),
                "active": sum(row["status"] == "active" for row in rows),
                "avgQuality": round(sum(scores) / len(scores), 1) if scores else None,
                "lastValidated": max(filter(None, (row["lastValidated"] for row in rows)), default=None),
                "byProtocol": [{"protocol": name, "count": count} for name, count in protocols.most_common()],
                "byCountry": [{"countryCode": name, "count": count} for name, count in countries.most_common()],
            },
            "status": {
                "lastSyncSuccess": status.saved_ms is not None and not status.failures,
                "lastSyncError": status.error_code,
                "lastSyncAt": iso_or_none(status.tried_ms),
                "lastSyncCount": status.count,
                "consecutiveFailures": status.failures,
            },
        }

    async def _save(self, rows: list[dict[str, Any]], caller: Caller) -> int:
        if not rows:
            raise Refusal(400, "empty_feed", "The list has no usable proxy, so the old one stays.")
        rows = sorted({row["id"]: row for row in rows}.values(), key=lambda row: -(row["qualityScore"] or 0))
        await self._feeds.save("proxies", rows, FeedStatus(count=len(rows)), caller)
        return len(rows)


def _row(entry: _Entry) -> dict[str, Any] | None:
    """A user name and password are not kept: any key that reads proxies would see them."""
    try:
        parts = urlsplit(entry.url if "://" in entry.url else f"//{entry.url}")
        host, port, protocol = parts.hostname or "", parts.port, entry.protocol.lower()
    except ValueError:
        return None
    if not (_HOST.fullmatch(host) and port and protocol in _PROTOCOLS):
        return None
    return {
        "id": f"{protocol}://{f'[{host}]' if ':' in host else host}:{port}",
        "host": host,
        "port": port,
        "type": protocol,
        "countryCode": entry.country_code and entry.country_code.upper(),
        "qualityScore": entry.quality_score,
        "latencyMs": entry.latency_ms,
        "anonymity": entry.anonymity,
        "googleAccess": entry.can_access_google,
        "lastValidated": entry.last_validated,
        "status": "active" if entry.is_working else "inactive",
    }
