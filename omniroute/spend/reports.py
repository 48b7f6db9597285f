"""Usage as people and tools read it."""

from collections import Counter
from typing import Any, Literal
from zoneinfo import ZoneInfo

import trio

from omniroute.access.callers import Caller
from omniroute.access.keys import Keys
from omniroute.access.settings import Settings
from omniroute.base.clock import DAY_MS, Clock, iso, moment
from omniroute.base.errors import invalid
from omniroute.base.money import to_usd
from omniroute.base.periods import window
from omniroute.spend.budgets import Budgets
from omniroute.spend.ledger import Ledger
from omniroute.spend.usage import FOR_EVER_MS, Totals, UsageBook, add_up, grouped

Period = Literal["session", "day", "week", "month"]
Grouping = Literal["model", "provider", "combo", "key", "day"]
WINDOW_MS = {"day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}
MOST_DAYS = 1000
TOP = 5


class Reports:
    def __init__(
        self, usage: UsageBook, budgets: Budgets, ledger: Ledger, keys: Keys, settings: Settings, clock: Clock
    ) -> None:
        self._usage = usage
        self._budgets = budgets
        self._ledger = ledger
        self._keys = keys
        self._settings = settings
        self._clock = clock
        self._started_ms = clock()

    def start_of(self, period: Period, caller: Caller) -> int:
        if period != "session":
            return self._clock() - WINDOW_MS[period]
        guard = self._budgets.state.by_caller.get(caller.id)
        return guard.since_ms if guard else self._started_ms

    async def over(self, period: Period, caller: Caller, *by: str, **only: str) -> list[Totals]:
        return await self._usage.totals(self.start_of(period, caller), caller, by=by, until_ms=FOR_EVER_MS, **only)

    async def cost(self, period: Period, caller: Caller) -> dict[str, Any]:
        rows = await self.over(period, caller, "provider", "model")
        total, standings = add_up(rows), await self.standings(caller)
        tightest = min(standings, key=lambda each: each["remaining"], default={})
        return {
            "period": period,
            "since": iso(self.start_of(period, caller)),
            "totalCost": cost_of(total),
            "requestCount": total["requests"],
            "tokenCount": _tokens(total),
            **caveats(total),
            "byProvider": [{"provider": name, **describe(own)} for name, own in grouped(rows, "provider").items()],
            "byModel": [
                {
                    "model": f"{row['provider']}/{row['model']}",
                    "provider": row["provider"],
                    "rawModel": row["model"],
                    "lastUsed": iso(row["last_at_ms"]),
                    **describe(row),
                }
                for row in rows
                if row["provider"]
            ],
            "budget": {"limit": None, "remaining": None, **tightest},
        }

    async def standings(self, caller: Caller) -> list[dict[str, Any]]:
        """The budgets that bind a caller. The daemon's tell of other keys' spend, so not everyone is shown them."""
        own = [each for each in self._budgets.of(caller) if caller.sees_everyone or each.holder == caller.id]
        return [await self._ledger.describe(budget) for budget in own]

    async def every_standing(self, owner: Caller) -> list[dict[str, Any]]:
        found = [{"key": None, **each} for each in await self.standings(owner)]
        for key in self._keys.state.by_digest.values():
            await trio.lowlevel.checkpoint()
            own = [each for each in self._budgets.of(key.caller) if each.holder == key.caller.id]
            found += [{"key": key.name, **await self._ledger.describe(budget)} for budget in own]
        return found

    async def snapshot(self, caller: Caller) -> dict[str, Any]:
        since_ms, rows = self.start_of("session", caller), await self.over("session", caller, "provider", "model")
        total, minutes = add_up(rows), max(0, self._clock() - since_ms) // 60_000
        guards = [each for each in await self.standings(caller) if each["name"] == "guard"]

        def top(label: str, *columns: str) -> list[dict[str, Any]]:
            counts = [
                {label: name, "count": own["attempts"]}
                for name, own in grouped(rows, *columns).items()
                if own["attempts"]
            ]
            return sorted(counts, key=lambda each: -each["count"])[:TOP]

        return {
            "sessionStart": iso(since_ms),
            "duration": f"{minutes // 60}h {minutes % 60}m",
            "requestCount": total["requests"],
            "costTotal": cost_of(total),
            **caveats(total),
            "tokenCount": _tokens(total),
            "topModels": top("model", "provider", "model"),
            "topProviders": top("provider", "provider"),
            "errors": total["errors"],
            "fallbacks": total["fallbacks"],
            "budgetGuard": {"active": True, **guards[0]} if guards else None,
        }

    async def table(self, since_ms: int, by: Grouping, caller: Caller) -> dict[str, Any]:
        if by == "day":
            groups = await self._by_day(since_ms, caller)
            total = add_up(groups.values())
        else:
            columns = {"model": ["provider", "model"], "key": ["caller_id"]}.get(by, [by])
            rows = await self._usage.totals(since_ms, caller, by=columns)
            groups, total = grouped(rows, *columns), add_up(rows)
            if by == "combo" and (direct := [row for row in rows if not row["combo"]]):
                groups["(none)"] = direct[0]
        names = {key.caller.id: key.name for key in self._keys.state.by_digest.values()} if by == "key" else {}
        shared = {name for name, count in Counter(names.values()).items() if count > 1}
        names = {id: f"{name} ({id})" if name in shared else name for id, name in names.items()}
        listed = [{by: names.get(name, name), **describe(own)} for name, own in groups.items()]
        return {"since": iso(since_ms), "by": by, "rows": listed, "total": describe(total)}

    async def prompt_cache(self, caller: Caller) -> dict[str, Any] | None:
        total = add_up(await self.over("month", caller))
        if not total["answered"]:
            return None
        return {
            "totalRequests": total["answered"],
            "requestsWithCacheControl": total["marked"],
            "totalInputTokens": total["prompt_tokens"],
            "totalCachedTokens": total["cached_tokens"],
            "totalCacheCreationTokens": total["written_tokens"],
            "tokensSaved": total["cached_tokens"],
            "estimatedCostSaved": to_usd(total["saved_nano_usd"]) if total["priced"] else None,
        }

    async def _by_day(self, since_ms: int, caller: Caller) -> dict[str, Totals]:
        if self._clock() - since_ms > MOST_DAYS * DAY_MS:
            raise invalid("since", f"may lie {MOST_DAYS} days back at most, by day")
        days, zone = {}, self._settings.state.time_zone
        while since_ms <= self._clock():
            until_ms = window("daily", zone, since_ms)[1]
            if rows := await self._usage.totals(since_ms, caller, until_ms=until_ms):
                days[moment(since_ms).astimezone(ZoneInfo(zone)).date().isoformat()] = add_up(rows)
            since_ms = until_ms
        return days


def cost_of(total: Totals) -> float | None:
    """The known part of the cost; `None` if no part is known."""
    return None if total["unpriced"] and not total["priced"] else to_usd(total["nano_usd"])


def caveats(total: Totals) -> dict[str, Any]:
    return {
        "unpricedRequests": total["unpriced"],
        "estimatedRequests": total["estimated"],
        "unconfirmedCost": to_usd(total["unconfirmed_nano_usd"]),
    }


def ratio(part: float, whole: float, digits: int | None = None) -> float | None:
    return round(part / whole, digits) if whole else None


def describe(total: Totals) -> dict[str, Any]:
    return {
        "requests": total["attempts"],
        "promptTokens": total["prompt_tokens"],
        "cachedTokens": total["cached_tokens"],
        "completionTokens": total["completion_tokens"],
        "totalTokens": total["prompt_tokens"] + total["completion_tokens"],
        "avgLatencyMs": ratio(total["answered_ms"], total["answered"]),
        "cost": cost_of(total),
        "successRatePct": ratio(100 * total["answered"], total["answered"] + total["failed"], 1),
        **caveats(total),
    }


def _tokens(total: Totals) -> dict[str, int]:
    return {name: total[f"{name}_tokens"] for name in ("prompt", "completion", "cached")}
