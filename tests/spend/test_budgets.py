import csv
from contextlib import suppress
from datetime import datetime
from functools import partial

import httpx2
import pytest

from eventlog import SqliteStore, StorageError
from omniroute.base.clock import epoch_ms
from omniroute.base.periods import window
from tests.support.daemon import MESSAGES, at_once, background, until
from tests.support.provider import HANG, Provider, Reply, answer, error, whole
from tests.support.vendors import add_vendor


class Meter:
    """A model that writes up to 100 tokens, and counts what it is owed at $10 and $100 a million."""

    def __init__(self, after_s=0.01):
        self.usd, self.after_s = 0, after_s

    def __call__(self, received):
        usage = {"prompt_tokens": 5, "completion_tokens": min(100, received.body.get("max_tokens", 100))}
        self.usd += (10 * usage["prompt_tokens"] + 100 * usage["completion_tokens"]) / 1e6
        return answer(after_s=self.after_s, usage=usage)


async def metered(daemon):
    provider = await daemon.provider("a", prices=(10, 100))
    provider.default = meter = Meter()
    await daemon.combo("c", "a/m")
    return provider, meter


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 100}, {"max_tokens": 900}])
@pytest.mark.parametrize("kind", ["key", "daemon", "guard"])
async def test_parallel_requests_use_a_budget_but_never_pass_it(daemon, kind, limit):
    _, meter = await metered(daemon)
    key = await daemon.key("*", dailyUsageLimitUsd=0.2 if kind == "key" else 9)
    if kind == "daemon":
        await daemon.api("PATCH", "/settings", {"monthlyBudgetUsd": 0.2})
    if kind == "guard":
        await daemon.tool("set_budget_guard", maxCost=0.2, action="block")
    responses = await at_once(64, partial(daemon.chat, key=key, **limit))
    assert 0.19 <= meter.usd <= 0.2 and {response.status_code for response in responses} == {200, 429}
    assert (await daemon.tool("cost_report"))["totalCost"] == pytest.approx(meter.usd)
    assert {each["reserved"] for each in (await daemon.api("GET", "/budgets"))["budgets"]} == {0}


async def test_a_budget_holds_across_kills(shell, nursery):
    provider = await nursery.start(Provider().serve)
    provider.default = meter = Meter(after_s=0.05)
    await shell.run("providers", "add", "a", "--base-url", provider.url)
    await shell.run("models", "set", "a/m", "--input-price", "10", "--output-price", "100")
    key = (await shell.run("keys", "create", "k", "--daily-usd", "1.5")).strip()

    async def ask(client):
        with suppress(httpx2.TransportError):
            await client.post("/v1/chat/completions", json={"model": "a/m", "messages": MESSAGES, "max_tokens": 100})

    for kill_after in (10, 40, 5, None, None, None):
        await shell.run("combos", "list")
        goal = len(provider.received) + (kill_after or 0)
        async with (
            httpx2.AsyncClient(
                base_url=shell.daemon["url"], headers={"x-api-key": key}, verify=False, trust_env=False
            ) as client,
            background(at_once, 64, partial(ask, client)),
        ):
            if kill_after:
                await until(lambda goal=goal: len(provider.received) >= goal or meter.usd > 1.4)
                await shell.kill_daemon()
    [budget] = await shell.json("budget", "list")
    assert budget["spent"] < meter.usd <= budget["spent"] + budget["unconfirmed"] <= 1.5 and budget["remaining"] < 0.01
    assert "unconfirmed" in await shell.run("cost")


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        ("openai", "max_tokens"),
        ("anthropic", "max_tokens"),
        ("responses", "max_output_tokens"),
        ("gemini", "maxOutputTokens"),
    ],
)
@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
async def test_every_format_is_sent_an_output_limit_that_fits(daemon, kind, field, path):
    provider = await add_vendor(daemon, "a", kind, prices=(0, 100))
    body = {"model": "a/m", **({"input": "Hi"} if path == "responses" else {"messages": MESSAGES})}
    body |= {"max_tokens": 5000} if path == "messages" else {}
    response = await daemon.http.post(f"/v1/{path}", json=body, headers={"x-omniroute-budget": "0.03"})
    sent = provider.received[0].body
    assert (response.headers["x-omniroute-output-limit"], sent.get("generationConfig", sent)[field]) == ("300", 300)


async def test_the_worst_case_counts_choices_thinking_and_cache_writes(daemon):
    provider = await daemon.provider("a", prices=(0, 100))
    within = {"x-omniroute-budget": "0.03"}
    await daemon.chat("a/m", within, n=3)
    assert provider.received[0].body["max_tokens"] == 100
    thinking = {
        "model": "a/m",
        "messages": MESSAGES,
        "max_tokens": 2000,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    assert (await daemon.http.post("/v1/messages", json=thinking, headers=within)).status_code == 402
    await daemon.api("PATCH", "/models", {"model": "a/m", "cacheWritePrice": 9000})
    assert (await daemon.chat("a/m", within)).status_code == 402 and len(provider.received) == 1
    refused = await daemon.http.post(
        "/api/tools/route_request", json={"model": "a/m", "messages": MESSAGES, "budget": 0.001}
    )
    assert "the request budget" in refused.text


async def test_an_unknown_price_is_not_free_and_a_free_model_is_the_fallback(daemon):
    unpriced = await daemon.provider("u", prices=None)
    await daemon.provider("a")
    await daemon.provider("f", prices=(0, 0))
    await daemon.combo("c", "u/m", "a/m", "f/m")
    key = await daemon.key("*", weeklyUsageLimitUsd=0.0021)
    refused = await daemon.chat("u/m", key=key)
    assert refused.status_code == 402 and "omniroute models set u/m" in refused.text
    assert await daemon.who(3, key=key) == "aff" and unpriced.received == []
    refused = await daemon.chat("a/m", key=key)
    assert (refused.json()["error"]["code"], refused.headers["x-should-retry"]) == ("budget_exceeded", "false")
    assert "would pass the key's weekly budget" in (await daemon.explain(refused))["summary"]


async def test_a_day_ends_at_the_zones_midnight_and_spend_survives_a_restart(daemon, shell):
    await daemon.pair()
    await shell.run("budget", "set", "--daily-usd", "0.0041", "--time-zone", "Asia/Kolkata")
    daemon.clock.ahead_ms += window("daily", "Asia/Kolkata", daemon.clock())[1] + 86_340_000 - daemon.clock()
    await daemon.chat()
    await daemon.restart()
    assert (await daemon.chat()).is_success
    refused = await daemon.chat()
    assert refused.status_code == 429 and 30 < int(refused.headers["retry-after"]) <= 60
    daemon.clock.advance(60)
    assert (await daemon.chat()).is_success
    days = list(csv.DictReader((await shell.run("cost", "--by", "day", "--csv")).splitlines()))
    assert [day["cost"] for day in days] == ["0.004", "0.002"]
    assert "IANA" in await shell.run("budget", "set", "--time-zone", "../x", status=1)


@pytest.mark.parametrize(
    ("span", "start", "end"),
    [
        ("daily", "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
        ("weekly", "2027-03-22T00:00+01", "2027-03-29T00:00+02"),
        ("monthly", "2027-03-01T00:00+01", "2027-04-01T00:00+02"),
    ],
)
def test_windows_follow_the_calendar_across_a_clock_change(span, start, end):
    start, end, at = (epoch_ms(datetime.fromisoformat(each)) for each in (start, end, "2027-03-28T12:00Z"))
    assert window(span, "Europe/Paris", at) == (start, end)


async def test_a_guard_is_its_callers_counts_from_when_it_is_set_and_lifts_nothing(daemon, shell):
    await daemon.pair()
    key, other = await daemon.key("*", name="=1+1", dailyUsageLimitUsd=0.0061), await daemon.key("*")

    async def tool(name, **arguments):
        return (await daemon.client(key).post(f"/api/tools/{name}", json=arguments)).json()

    await daemon.chat(key=key)
    daemon.clock.advance(1)
    assert (await tool("set_budget_guard", maxCost=0.0021, action="block"))["budgetSpent"] == 0
    await daemon.restart()
    assert [(await daemon.chat(key=each)).status_code for each in (key, key, other)] == [200, 429, 200]
    snapshot = await tool("get_session_snapshot")
    assert (snapshot["costTotal"], snapshot["errors"], snapshot["budgetGuard"]["remaining"]) == (0.002, 1, 0.0001)
    await tool("set_budget_guard", maxCost=99, action="block")
    assert [(await daemon.chat(key=key)).status_code for _ in range(2)] == [200, 429]
    await daemon.tool("set_budget_guard", maxCost=0, action="block")
    refused = await daemon.chat(key=other)
    assert "the daemon's budget guard" in refused.text and "left" not in refused.text
    await shell.run("budget", "clear-guard")
    assert (await daemon.chat(key=other)).is_success and "\n'=1+1,3," in await shell.run("cost", "--by", "key", "--csv")


@pytest.mark.parametrize(
    ("guard", "who"),
    [
        ({"action": "alert"}, "aaaa"),
        ({"action": "degrade"}, "aacc"),
        ({"action": "degrade", "degradeToTier": "free"}, "aaff"),
    ],
)
async def test_what_a_guard_does_once_it_is_used_up(daemon, guard, who):
    await daemon.three("priority")
    await daemon.provider("f", prices=(0, 0))
    if who.endswith("f"):
        await daemon.api("PATCH", "/combos/c", {"models": ["a/m", "c/m", "f/m"]})
    await daemon.tool("set_budget_guard", maxCost=0.09, **guard)
    assert await daemon.who(4) == who
    assert (await daemon.chat()).headers["x-omniroute-budget-warning"] == "the daemon's budget guard"


async def test_a_request_waits_once_for_other_reservations_and_a_stream_that_is_left_frees_its_own(daemon):
    first, _ = await daemon.pair(Reply([HANG]))
    await daemon.api("PATCH", "/combos/c", {"config": {"queueTimeoutMs": 20}})
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 0.005})
    async with background(partial(daemon.chat, stream=True)) as running:
        await until(lambda: first.received)
        assert (await daemon.chat()).json()["error"]["code"] == "budget_reserved"
        running.cancel_scope.cancel()
    await until(lambda: first.hang_ups)
    assert (await daemon.chat()).is_success


async def test_a_call_that_the_provider_may_finish_unseen_stays_reserved(daemon):
    slow, _ = await daemon.pair(*[Reply([HANG])] * 9, firstOutputTimeout=0.02)
    await daemon.api("PATCH", "/models", {"model": "b/m", "inputPrice": 0, "outputPrice": 0})
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 0.0041})
    assert await daemon.who(4, max_tokens=1000) == "bbbb" and len(slow.received) == 2
    await daemon.restart()
    assert (await daemon.tool("cost_report", period="day"))["unconfirmedCost"] == 0.004


async def test_a_request_with_no_limit_leaves_room_and_an_ensemble_shares(daemon):
    a, b, _ = await daemon.three("pipeline")
    await daemon.chat("a/m", {"x-omniroute-budget": "1.2"})
    await daemon.chat("c", {"x-omniroute-budget": "0.9"})
    assert [round(each.body["max_tokens"], -2) for each in (*a.received, *b.received)] == [10_000, 10_000, 16_400]


async def test_which_member_is_cheap_does_not_depend_on_health(daemon):
    _, b, c = await daemon.three("priority")
    c.default = error(429, headers={"retry-after": "99"})
    await daemon.tool("set_budget_guard", maxCost=0, action="degrade")
    assert [(await daemon.chat()).status_code for _ in range(2)] == [429, 429] and b.received == []


async def test_spend_that_the_store_refused_is_written_later(daemon, monkeypatch):
    def fail(*arguments, **options):
        raise StorageError("full")

    await daemon.provider("a", lambda received: monkeypatch.setattr(SqliteStore, "commit", fail) or whole())
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 1})
    assert [(await daemon.chat("a/m")).status_code for _ in range(2)] == [503, 503]
    monkeypatch.undo()
    await daemon.chat("a/m")
    [budget] = (await daemon.api("GET", "/budgets"))["budgets"]
    assert (budget["spent"], budget["reserved"]) == (0.004, 0)
