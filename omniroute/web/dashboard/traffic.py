"""Pages on what has happened: the overview, one request's explanation, and a replay."""

from datetime import datetime, timedelta
from typing import get_args
from zoneinfo import ZoneInfo

from quart import Response, request

from omniroute.base.periods import SPANS
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.strategies import Strategy
from omniroute.web.dashboard.api import api
from omniroute.web.dashboard.forms import Form
from omniroute.web.dashboard.pages import Done, Facts, draw, page

CHART_DAYS = 30
_BUDGETS = [f"{span}BudgetUsd" for span in SPANS]


async def set_budgets(form: Form) -> Done:
    await api("PATCH", "/settings", form.changes(**{name: form.number(name) for name in _BUDGETS}))
    return Done("The budgets are saved.")


async def _gather_live(status: Facts) -> Facts:
    settings, day = await api("GET", "/settings"), await api("GET", "/usage", since="24h", by="provider")
    today = datetime.now(zone := ZoneInfo(settings["timeZone"])).date()
    days = [today - timedelta(back) for back in reversed(range(CHART_DAYS))]
    since = datetime.combine(days[0], datetime.min.time(), zone).isoformat()
    costs = {row["day"]: row["cost"] for row in (await api("GET", "/usage", since=since, by="day"))["rows"]}
    usage = {row["provider"]: row for row in day["rows"]}
    return {
        "status": status,
        "settings": settings,
        "total": day["total"],
        "days": [(each, costs.get(each.isoformat(), 0)) for each in days],
        "budgets": (await api("GET", "/budgets"))["budgets"],
        "providers": [each | {"usage": usage.get(each["provider"])} for each in status["circuitBreakers"]],
        "requests": (await api("GET", "/requests", limit=10))["requests"],
    }


@page("", set_budgets)
async def overview() -> Facts:
    combos = await api("GET", "/combos", limit=1)
    waiting = sum(each["status"] == "waiting" for each in (await api("GET", "/approvals"))["approvals"])
    return await _gather_live(await api("GET", "/status")) | {"has_combos": combos["total"], "waiting": waiting}


async def live() -> Response:
    """The overview's figures, unless nothing has happened since the page's last look."""
    if (status := await api("GET", "/status"))["logPosition"] == request.args.get("seen", type=int):
        return Response("", 204)
    return await draw("live", **await _gather_live(status))


@page("/requests")
async def requests() -> Facts:
    found: Facts = await api("GET", "/requests", limit=50, before=request.args.get("before", type=int))
    return found


@page("/requests/<id>")
async def explanation(id: str) -> Facts:
    found = await api("GET", f"/requests/{id}")
    end_ms = max((each["startedAfterMs"] + each["durationMs"] for each in found["attempts"]), default=0)
    return {"it": found, "end_ms": max(end_ms, 1)}


async def compare(form: Form) -> Facts:
    policy = {name: form.text(name) for name in ("combo", "strategy")} | {"since": form.required("since")}
    found: Facts = await api("POST", "/replay", {**policy, "models": form.lines("models") or None})
    return found


@page("/replay", compare)
async def replay() -> Facts:
    combos = [each["name"] for each in (await api("GET", "/combos"))["combos"]]
    strategies = [each for each in get_args(Strategy) if each not in ENSEMBLES]
    return {"combos": combos, "strategies": strategies, "chosen": request.args.get("combo")}


PAGES = (overview, requests, explanation, replay)
