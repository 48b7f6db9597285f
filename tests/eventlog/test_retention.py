from tests.support.daemon import at_once
from tests.support.mcp import Session
from tests.support.provider import error

DAY_S = 86_400


async def facts(daemon):
    reports = [
        (await daemon.api("GET", f"/usage?since=2020-01-01&by={by}"))["rows"] for by in ("model", "key", "combo")
    ]
    metrics = [line for line in (await daemon.http.get("/metrics")).text.split("\n") if "_total{" in line]
    return (
        reports,
        metrics,
        (await daemon.api("GET", "/budgets")),
        (await daemon.api("GET", "/status"))["circuitBreakers"],
    )


async def test_old_requests_expire_and_no_total_budget_or_state_changes(daemon):
    await daemon.pair(error(500))
    await daemon.dead_provider("dead")
    await daemon.enable_mcp()
    await daemon.chat()
    await daemon.chat("dead/m")
    daemon.clock.advance(1)
    await daemon.tool("set_budget_guard", maxCost=100, action="block")
    old, *_ = await at_once(150, daemon.chat)
    await Session(daemon.http).open()
    daemon.clock.advance(89 * DAY_S)
    assert (await daemon.api("POST", "/log/compact"))["expired"] == 0
    daemon.clock.advance(3 * DAY_S)
    new, before = await daemon.chat(), await facts(daemon)

    compacted = await daemon.api("POST", "/log/compact")
    assert compacted["expired"] > 450 and compacted["bytesAfter"] < compacted["bytesBefore"] - 50_000
    assert "expired" in (await daemon.http.get(f"/api/requests/{old.headers['x-request-id']}")).text
    assert (await daemon.api("GET", "/mcp/audit")).items() >= {"entries": [], "total": 0}.items()
    for _ in range(2):
        assert await facts(daemon) == before and (await daemon.explain(new))["replay"]["matches"]
        assert (await daemon.api("POST", "/log/verify"))["problems"] == []
        assert not any(each["rowsCorrected"] for each in (await daemon.api("POST", "/log/rebuild"))["tables"])
        await daemon.restart()

    daemon.clock.advance(200 * DAY_S)
    await daemon.api("POST", "/log/compact")
    await daemon.restart()
    assert (await daemon.breaker("dead"))["failureCount"] == 1 and (await facts(daemon))[0] == before[0]


async def test_events_can_be_kept_for_ever(daemon):
    await daemon.pair()
    await daemon.api("PATCH", "/settings", {"retentionDays": None})
    await daemon.chat()
    daemon.clock.advance(1000 * DAY_S)
    assert (await daemon.api("POST", "/log/compact"))["expired"] == 0


async def test_a_log_with_expired_events_is_backed_up_and_restored(daemon, shell, tmp_path):
    await daemon.pair()
    await daemon.chat()
    daemon.clock.advance(100 * DAY_S)
    assert (await daemon.api("POST", "/log/compact"))["expired"]
    before = await facts(daemon)
    await shell.run("log", "backup", str(tmp_path / "backup"))
    await daemon.chat()
    await daemon.stop()
    await shell.run("log", "restore", str(tmp_path / "backup"))
    await daemon.start()
    assert await facts(daemon) == before
