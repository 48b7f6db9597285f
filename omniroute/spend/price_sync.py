"""Replaces the synced prices from the source that the owner set."""

from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.access.settings import Settings
from omniroute.base.errors import Refusal, too_large
from omniroute.base.money import to_usd
from omniroute.providers.catalog import ModelCatalog, vendor_of
from omniroute.providers.feeds import Feeds, FeedStatus
from omniroute.providers.price_file import MAX_FILE_BYTES, Listed, PriceTable, read_price_file
from omniroute.providers.registry import Providers

MOST_SHOWN = 100
MOST_WARNINGS = 10


@frozen
class PriceSync:
    _feeds: Feeds
    _catalog: ModelCatalog
    _providers: Providers
    _settings: Settings

    async def run(self, caller: Caller, *, dry_run: bool) -> dict[str, Any]:
        source = self._settings.state.price_source
        if source.startswith(("http://", "https://")):
            data, _ = await self._feeds.download(source, MAX_FILE_BYTES)
        else:
            data = await trio.to_thread.run_sync(_read, Path(source), abandon_on_cancel=True)
        try:
            new, problems = await trio.to_thread.run_sync(read_price_file, data)
        except Refusal as refusal:
            raise Refusal(400, "invalid_prices", f"The old prices stay. {refusal.message}") from None
        old, count = await self._catalog.synced.load(), sum(map(len, new.values()))
        changed = {
            vendor: [name for name in own if own[name] != old.get(vendor, {}).get(name)] for vendor, own in new.items()
        }
        if not dry_run:
            await self._feeds.save("prices", new, FeedStatus(count=count), caller)
        return {
            "success": True,
            "modelCount": count,
            "providerCount": len(new),
            "changedCount": sum(map(len, changed.values())),
            "source": "litellm",
            "dryRun": dry_run,
            "warnings": problems[:MOST_WARNINGS]
            + [f"and {len(problems) - MOST_WARNINGS} more"] * (len(problems) > MOST_WARNINGS),
            **({"data": self._shown(changed, old, new)} if dry_run else {}),
        }

    def _shown(self, changed: dict[str, list[str]], old: PriceTable, new: PriceTable) -> dict[str, dict[str, Any]]:
        """The first changes, with those for the providers that are set up ahead of the rest."""
        own = set(map(vendor_of, self._providers.state.all()))
        pairs = [
            (vendor, name) for vendor in sorted(changed, key=lambda each: each not in own) for name in changed[vendor]
        ]
        shown: dict[str, dict[str, Any]] = {}
        for vendor, name in pairs[:MOST_SHOWN]:
            before = old.get(vendor, {}).get(name)
            shown.setdefault(vendor, {})[name] = _in_usd(new[vendor][name]) | (
                {"was": _in_usd(before)} if before else {}
            )
        return shown


def _in_usd(listed: Listed) -> dict[str, Any]:
    return {name: to_usd(listed.prices(0).get(name)) for name in ("input", "output")}


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal(400, "unreadable", f"The file in priceSource cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise too_large("The price file", MAX_FILE_BYTES)
    return data
