import json

from tests.support.daemon import MESSAGES
from tests.support.mcp import Session


async def test_every_call_has_a_row_without_content_and_a_rebuild_gives_the_same(daemon):
    await daemon.enable_mcp()
    await daemon.provider("a")
    created = await daemon.api("POST", "/keys", {"name": "k", "scopes": ["write:compression"]})
    session = await Session(daemon.client(created["key"])).open()
    await session.call("ccr_store", content="a private note")
    await session.call("ccr_store", content=["a private note"])
    await session.call("explain_route", requestId="a private note")
    await session.call("a private note")
    await daemon.tool("ccr_inspect", hash="0" * 24)
    routed = await daemon.tool("route_request", model="a/m", messages=MESSAGES)

    rows = await daemon.audit()
    assert [row["errorCode"] for row in rows] == [
        None,
        "NOT_FOUND",
        "tool_not_found",
        "scope_denied:missing_scopes",
        "invalid_arguments",
        None,
    ]
    assert json.loads(rows[0]["outputSummary"])["requestId"] == routed["requestId"]
    assert json.loads(rows[3]["outputSummary"]) == {"missingScopes": ["read:health", "read:usage"]}
    assert b"private note" not in daemon.stored_bytes() and b"Say hello" not in daemon.stored_bytes()
    filtered = await daemon.api("GET", f"/mcp/audit?apiKeyId={created['id']}&success=false&limit=0&offset=1")
    assert (filtered["entries"], filtered["total"], filtered["limit"]) == ([rows[3]], 3, 1)
    assert await daemon.audit(limit="x", offset="-4", success="maybe") == rows
    assert await daemon.audit(tool="' OR 1 --") == []
    assert {table["rowsCorrected"] for table in (await daemon.api("POST", "/log/rebuild"))["tables"]} == {0}


async def test_stats_cover_exactly_the_last_day(daemon):
    await daemon.tool("get_health")
    daemon.clock.advance(120)
    await daemon.tool("list_combos")
    await daemon.tool("ccr_inspect", hash="0" * 24)
    daemon.clock.advance(86_400 - 60)
    await daemon.tool("list_combos")
    stats = await daemon.api("GET", "/mcp/audit/stats")
    assert (stats["totalCalls"], stats["successRate"]) == (3, 0.6667)
    assert stats["topTools"][0] == {"tool": "omniroute_list_combos", "count": 2}
