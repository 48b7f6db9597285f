"""Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import trio
from quart import Blueprint, Response

from eventlog import EventLog
from omniroute.access.callers import OWNER
from omniroute.gateway.vitals import Vitals
from omniroute.spend.lifetime import Lifetime
from omniroute.spend.reports import Reports

Samples = Iterable[tuple[Mapping[str, object], float]]

_TARGET = ("combo", "provider", "model")
# For each: the column, what to divide it by, and its help.
_USAGE = {
    "requests_total": ("requests", 1, "Requests that ended. One that no provider served has an empty provider."),
    "request_errors_total": ("errors", 1, "Requests that no provider served."),
    "fallbacks_total": ("fallbacks", 1, "Requests served by another target than the first."),
    "request_seconds_total": ("request_ms", 1000, "Time that requests took."),
    "attempts_total": ("attempts", 1, "Calls to providers."),
    "attempts_answered_total": ("answered", 1, "Calls that were answered."),
    "attempts_failed_total": ("failed", 1, "Calls that failed."),
    "attempts_unpriced_total": ("unpriced", 1, "Calls that are not in the cost, for lack of a price."),
    "attempts_estimated_total": ("estimated", 1, "Calls whose tokens and cost are estimated."),
    "answered_seconds_total": ("answered_ms", 1000, "Time that answered calls took."),
    "prompt_tokens_total": ("prompt_tokens", 1, "Input tokens, with the cached ones."),
    "cached_tokens_total": ("cached_tokens", 1, "Input tokens read from a provider's cache."),
    "completion_tokens_total": ("completion_tokens", 1, "Output tokens."),
    "cost_usd_total": ("nano_usd", 10**9, "Known cost."),
}
_BUDGET = {"limit": "A budget's size.", "spent": "Spent in its period.", "remaining": "Left in its period."}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def routes(log: EventLog, vitals: Vitals, reports: Reports) -> Blueprint:
    api = Blueprint("metrics", __name__)
    usage = Lifetime(log, "usage_by_hour", _TARGET, [column for column, _, _ in _USAGE.values()])
    tools = Lifetime(log, "tool_calls_by_hour", ("tool_name", "success"), ("calls", "duration_ms"))

    @api.get("/metrics")
    async def metrics() -> Response:
        families = (
            _usage(await usage.totals()),
            _tools(await tools.totals()),
            _budgets(await reports.every_standing(OWNER)),
            _health(vitals.report()),
        )
        text = await trio.to_thread.run_sync(lambda: "".join(each for part in families for each in part))
        return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")

    return api


def _usage(totals: Mapping[tuple[Any, ...], Mapping[str, int]]) -> Iterator[str]:
    rows = [(dict(zip(_TARGET, target, strict=True)), sums) for target, sums in totals.items()]
    for name, (column, unit, help) in _USAGE.items():
        yield _family(name, help, ((labels, sums[column] / unit) for labels, sums in rows))


def _tools(totals: Mapping[tuple[Any, ...], Mapping[str, int]]) -> Iterator[str]:
    rows = [({"tool": tool, "outcome": "ok" if ok else "error"}, sums) for (tool, ok), sums in totals.items()]
    yield _family("tool_calls_total", "Tool calls.", ((labels, sums["calls"]) for labels, sums in rows))
    times = ((labels, sums["duration_ms"] / 1000) for labels, sums in rows)
    yield _family("tool_seconds_total", "Time that tool calls took.", times)


def _budgets(standings: list[dict[str, Any]]) -> Iterator[str]:
    rows, seen = [], Counter[tuple[str, str]]()
    for each in standings:  # Keys may share a name, and series may not.
        key = each["key"] or ""
        while seen[key, each["name"]]:
            seen[key, each["name"]] += 1
            key = f"{key} ({seen[key, each['name']]})"
        seen[key, each["name"]] = 1
        rows.append(({"key": key, "budget": each["name"]}, each))
    for field, help in _BUDGET.items():
        yield _family(f"budget_{field}_usd", help, ((labels, each[field]) for labels, each in rows))


def _health(report: dict[str, Any]) -> Iterator[str]:
    states = (
        ({"provider": each["provider"], "state": state}, each["state"].lower() == state)
        for each in report["circuitBreakers"]
        for state in ("closed", "half_open", "open")
    )
    yield _family("breaker_state", "1 for the state that a provider's breaker is in.", states)
    yield _family("build_info", "The daemon's version.", [({"version": report["version"]}, 1)])
    for name, help, value in (
        ("in_flight", "Requests and tool calls that are running.", report["inFlight"]),
        ("log_position", "The number of the latest event.", report["logPosition"]),
        ("storage_fault", "1 while the log cannot be written.", "degraded" in report),
        ("resident_memory_bytes", "The daemon's resident memory.", report["memoryUsage"]["rss"]),
        ("uptime_seconds", "Time since the daemon started.", int(report["uptime"])),
    ):
        yield _family(name, help, [] if value is None else [({}, value)])


def _family(name: str, help: str, samples: Samples) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = [f"# HELP omniroute_{name} {help}\n# TYPE omniroute_{name} {kind}\n"]
    for labels, value in samples:
        pairs = ",".join([f'{label}="{str(text).translate(_ESCAPES)}"' for label, text in labels.items()])
        lines.append(f"omniroute_{name}{f'{{{pairs}}}' if pairs else ''} {value:.15g}\n")
    return "".join(lines)
