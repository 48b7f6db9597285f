import sqlite3
from contextlib import closing

import pytest
import trio

from actors import ActorCrashed
from omniroute.routing import explain
from omniroute.routing.decision import Decision, Route
from tests.support.daemon import until
from tests.support.provider import error


async def test_an_explanation_stays_true_whatever_happens_later(daemon):
    await daemon.dead_provider("down")
    await daemon.pair(error(503))
    await daemon.provider("spare")
    await daemon.combo("main", "absent/m", "down/m", "c", "spare/m")
    response = await daemon.chat("main")
    found = await daemon.explain(response)
    assert [(each["provider"], each["verdict"]) for each in found["candidates"]] == [
        ("absent", "skipped"),
        ("down", "failed"),
        ("a", "failed"),
        ("b", "chosen"),
        ("spare", "not_tried"),
    ]
    assert [(each["outcome"], each["httpStatus"], each["cost"]) for each in found["attempts"]] == [
        ("unreachable", None, 0),
        ("http_error", 503, 0),
        ("answered", 200, 0.002),
    ]
    decision = found["decision"]
    assert (decision["comboUsed"], decision["providerSelected"], decision["costActual"]) == ("main", "b", 0.002)
    assert (decision["score"], decision["factors"], found["replay"]["matches"]) == (None, [], True)

    await daemon.api("PATCH", "/combos/main", {"models": ["spare/m"]})
    await daemon.api("PATCH", "/models", {"model": "b/m", "inputPrice": 99})
    assert await daemon.explain(response) == found
    for path in ("/combos/main", "/combos/c", "/providers/b"):
        await daemon.api("DELETE", path)
    await daemon.restart()
    assert await daemon.tool("explain_route", requestId=found["requestId"]) == found


async def test_a_policy_that_decides_otherwise_is_reported_and_the_record_stands(daemon, monkeypatch):
    await daemon.pair()
    await daemon.chat()
    monkeypatch.setattr(explain, "decide", lambda *_: Decision(Route(None, None, ()), None, None))
    found = await daemon.explain()
    assert (found["replay"]["matches"], found["decision"]["providerSelected"]) == (False, "a")


async def test_an_unknown_id_is_an_error(daemon):
    assert (await daemon.http.post("/api/tools/explain_route", json={"requestId": "req_0"})).status_code == 404


async def test_routes_replay_across_snapshots(daemon):
    await daemon.pair()
    responses = [await daemon.chat()]
    for _ in range(3):
        async with trio.open_nursery() as nursery:
            for _ in range(80):
                nursery.start_soon(daemon.api, "PATCH", "/combos/c", {"description": "again"})
        await daemon.api("PATCH", "/combos/c", {"models": ["b/m", f"a/m{len(responses)}"]})
        responses.append(await daemon.chat())
    await daemon.restart()
    with closing(sqlite3.connect(daemon.folder.store)) as store:
        assert store.execute("SELECT stream FROM snapshots").fetchall() == [("combos",)]
    assert all([(await daemon.explain(response))["replay"]["matches"] for response in responses])


async def test_a_crashed_actor_comes_back_from_the_log(daemon):
    await daemon.pair()
    combos = daemon.running.combos
    before = combos.state
    with pytest.raises(ActorCrashed):
        await combos.change(lambda book: 1 / 0)
    await until(lambda: combos.state is not before)
    assert combos.state == before
    assert (await daemon.combo("next", "c"))["models"][0]["comboName"] == "c"


async def test_of_parallel_creations_of_one_name_exactly_one_wins(daemon):
    statuses = []

    async def create():
        statuses.append((await daemon.http.post("/api/combos", json={"name": "x", "models": ["a/m"]})).status_code)

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(create)
    assert sorted(statuses) == [201] + [400] * 19
