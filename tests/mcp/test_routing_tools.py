import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial

import pytest

from tests.support.mcp import checked, official_client
from tests.support.provider import answer, error, json_reply, quota


@asynccontextmanager
async def tools(daemon, *scopes, **limits):
    await daemon.enable_mcp()
    async with official_client(daemon, await daemon.key(*scopes, **limits) if scopes else None) as client:
        yield partial(checked, client)


async def test_advice_comes_from_the_real_decision_and_changes_nothing(daemon):
    a, b, _ = await daemon.three("round-robin", stickyRoundRobinLimit=1)
    a.default, b.default = answer(after_s=0.2), quota(40)
    await daemon.combo(
        "mixed", {"model": "a/m", "weight": 25}, {"model": "b/m", "weight": 75}, "gone/m", strategy="weighted"
    )
    await daemon.api("PATCH", "/models", {"model": "a/m", "goodAt": ["review"]})
    await daemon.who(2)
    async with tools(daemon, "read:*") as call:
        for _ in range(2):
            found = await call("simulate_route", model="c", promptTokenEstimate=1000)
            assert [
                (each["provider"], each["probability"], each["quotaAvailable"]) for each in found["simulatedPath"]
            ] == [("c", 1, None), ("a", 0, None), ("b", 0, 40)]
        assert found["fallbackTree"] == {
            "primary": "c/m",
            "fallbacks": ["a/m", "b/m"],
            "worstCaseCost": 0.03,
            "bestCaseCost": 0.01,
        }
        found = await call("simulate_route", model="x", combo="mixed", promptTokenEstimate=0)
        assert [each["probability"] for each in found["simulatedPath"]] == pytest.approx([0.75, 0.25], abs=0.04)

        assert (
            "a/m would answer: marked"
            in (await call("best_combo_for_task", taskType="review"))["recommendedCombo"]["reason"]
        )
        best = await call("best_combo_for_task", taskType="coding", budgetConstraint=0.02)
        assert (best["recommendedCombo"]["name"], best["alternatives"]) == ("c", [])
        with pytest.raises(AssertionError, match="meets the constraints"):
            await call("best_combo_for_task", taskType="review", latencyConstraint=100)

        ranked = (await call("pick_fastest_model"))["ranked"]
        assert [each["provider"] for each in ranked] == ["b", "a", "c"] and ranked[2]["score"] is None
        with pytest.raises(AssertionError, match="write:combos"):
            await call("pick_fastest_model", comboId="c", applyToCombo=True)
    assert await daemon.who() == "c"
    async with tools(daemon) as call:
        applied = await call("pick_fastest_model", comboId="mixed", applyToCombo=True)
        assert applied["appliedToCombo"]["autoRoutingStrategy"] == "latency" and await daemon.who(model="mixed") == "b"
        changed = await call("set_routing_strategy", comboId="c", strategy="auto", autoRoutingStrategy="eco")
        assert changed["combo"]["autoRoutingStrategy"] == "eco" and await daemon.who() == "c"


async def test_metrics_quota_and_pools_tell_what_happened_and_survive_a_restart(daemon):
    a, _ = await daemon.pair(
        answer(after_s=0.1), error(500), quota(25, "1h"), error(429, headers={"retry-after": "90"})
    )
    assert await daemon.who(3) == "aba"
    async with tools(daemon) as call:
        [row] = (await call("check_quota", provider="a"))["providers"]
        assert (row["quotaUsed"], row["quotaTotal"], row["percentRemaining"]) == (75, 100, 25)
        assert (await call("check_quota", provider="a", connectionId="b:default"))["providers"][0][
            "percentRemaining"
        ] is None
    await daemon.chat()
    await daemon.restart()
    async with tools(daemon) as call:
        metrics = await call("get_provider_metrics", provider="a")
        assert (metrics["requestCount"], metrics["errorRate"], metrics["latencySamples"]) == (4, 0.5, 2)
        assert metrics["p50LatencyMs"] < metrics["p99LatencyMs"] > 97 and "HTTP 429" in metrics["lastError"]
        own = (await call("get_combo_metrics", comboId="c"))["metrics"]["c"]
        assert (own["totalRequests"], own["successRate"], own["fallbackRate"], own["byModel"]["a/m"]["failures"]) == (
            4,
            100,
            50,
            2,
        )
        assert (await call("pool_status"))["pools"][0]["requests"] == {
            "total": 4,
            "success": 2,
            "rate429": 1,
            "otherErrors": 1,
        }
        assert (await call("pool_sessions", provider="a"))["sessions"][0]["status"] == "cooldown"
        assert [each["health"] for each in (await call("pool_health"))["providers"]] == ["degraded", "healthy"]
        assert (
            "error" in await call("pool_status", provider="x") and not (await call("pool_reset", provider="x"))["reset"]
        )
        assert (await call("pool_reset", provider="a"))["reset"]
        assert [(await call("pool_warm", provider="a", count=count))["created"] for count in (10, 12, 3)] == [10, 2, 0]
        connections = a.connections
        assert await daemon.who() == "a" and (a.connections, len(a.received)) == (connections, 5)
        assert (await call("get_session_snapshot"))["topModels"] == [{"model": "a/m", "count": 1}]


async def test_a_profile_changes_when_a_breaker_opens(daemon):
    await daemon.pair(*[error(500)] * 9)
    async with tools(daemon) as call:
        applied = await call("set_resilience_profile", profile="aggressive")
    assert applied["settings"]["providerBreaker"]["apikey"] == {"failureThreshold": 3, "resetTimeoutMs": 15000}
    await daemon.who(3)
    assert (await daemon.breaker("a"))["state"] == "OPEN"


async def test_a_combo_is_tested_member_by_member_with_a_key_that_has_only_the_combo(daemon):
    a, _, _ = await daemon.three("priority")
    a.default = error(500, "Broken")
    await daemon.tool("switch_combo", comboId="c", active=False)
    async with tools(daemon, "*", allowedCombos=["c"]) as call:
        found = await call("test_combo", comboId="c", testPrompt="Hi")
    assert [each["cost"] for each in found["results"]] == [None, 0.03, 0.015] and "Broken" in found["results"][0][
        "error"
    ]
    assert (found["summary"]["successful"], found["summary"]["cheapestProvider"], a.received[0].body["max_tokens"]) == (
        2,
        "c",
        50,
    )


async def test_the_catalog_has_prices_offline_and_names_who_did_not_answer(daemon):
    await daemon.provider(
        "openai", json_reply({"data": [{"id": "gpt-4o-mini"}, {"id": "text-embedding-3-small"}]}), prices=None
    )
    await daemon.dead_provider("down")
    async with tools(daemon) as call:
        found = await call("list_models_catalog", capability="chat")
        [model] = found["models"]
        assert (model["pricing"]["inputPerMillion"], model["context_length"], model["capabilities"]) == (
            0.15,
            128000,
            ["chat", "vision"],
        )
        assert found["providerFailures"] == [{"provider": "down", "status": "unavailable"}]
        assert "warning" in await call("list_models_catalog", provider="x")


async def test_the_health_check_finds_and_only_when_asked_repairs(daemon):
    await daemon.pair()
    await daemon.combo("stale", "gone/m", "a:lost/m", "groq/m", "b/m")
    await daemon.combo("empty", "gone/m")
    await daemon.chat()
    with closing(sqlite3.connect(daemon.folder.store)) as store, store:
        store.execute("UPDATE usage_by_hour SET nano_usd = 0")
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 1})
    async with tools(daemon) as call:
        for repair in (False, False, True):
            assert (await daemon.api("GET", "/budgets"))["budgets"][0]["spent"] == 0
            found = await call("db_health_check", autoRepair=repair)
            assert [each["type"] for each in found["issues"]] == [
                "stale_snapshot",
                "broken_reference",
                "broken_reference",
            ]
        [left] = (await call("db_health_check"))["issues"]
    assert "groq" in left["description"] and (await daemon.api("GET", "/budgets"))["budgets"][0]["spent"] == 0.002
    stale, empty = (await daemon.api("GET", "/combos"))["combos"][1:]
    assert ([step["model"] for step in stale["models"]], empty["isActive"]) == (["groq/m", "b/m"], False)
