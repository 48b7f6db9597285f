import pytest
import trio

from omniroute.gateway.journey import MAX_CALLS
from tests.support.daemon import background, text_of, until
from tests.support.provider import DROP, Reply, chunk, error, json_reply, opening, whole

FAILURES = {
    **{f"status {status}": error(status) for status in (301, 400, 401, 402, 403, 404, 410, 413, 429, 500, 503)},
    "error in a 200": error(200),
    "error after the opening": Reply([opening(), 0.01, chunk(error={"message": "no"})]),
    "cut after the opening": Reply([opening(), DROP]),
    "closed at once": Reply([DROP]),
    "empty": Reply([]),
    "a web page": Reply([b"<html></html>"]),
}


@pytest.mark.parametrize("stream", [False, True])
async def test_any_failure_before_output_falls_back(daemon, stream):
    first, second = await daemon.pair()
    for name, failure in FAILURES.items():
        first.script.append(failure)
        response = await daemon.chat(stream=stream)
        assert (text_of(response), response.headers["x-omniroute-provider"]) == ("Hello", "b"), name
        assert response.text.count('"role"') == 1, name
        await daemon.api("POST", "/providers/a/reset")
    assert [each.body for each in first.received] == [each.body for each in second.received]
    assert len(first.received) == len(FAILURES)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("statuses", "expected"),
    [((500, 400), 502), ((400, 400), 400), ((429, 429), 429), ((401, 401), 502), ((200, 200), 502)],
)
async def test_total_failure_has_a_true_status_and_lists_each_attempt(daemon, statuses, expected, stream):
    _, second = await daemon.pair(
        error(statuses[0], "first cause", code="context_length_exceeded" if expected == 400 else None)
    )
    second.script.append(error(statuses[1], "second cause"))
    response = await daemon.chat(stream=stream)
    found = response.json()["error"]
    assert response.status_code == expected
    assert "first cause" in found["message"] and "second cause" in found["message"]
    assert [each["provider"] for each in found["attempts"]] == ["a", "b"]
    assert (found["code"] == "context_length_exceeded") == (expected == 400)
    assert (await daemon.explain(response))["decision"]["costActual"] == 0


async def test_a_breaker_opens_lets_one_probe_through_and_closes(daemon):
    probe_answers = trio.Event()
    first, _ = await daemon.pair(*[error(500)] * 6, Reply([probe_answers, *whole().parts]))
    for _ in range(7):
        response = await daemon.chat()
    assert (len(first.received), (await daemon.breaker("a"))["state"]) == (5, "OPEN")
    assert "breaker is open" in (await daemon.explain(response))["candidates"][0]["reason"]
    alone = await daemon.chat("a/m")
    assert alone.status_code == 503 and 25 <= int(alone.headers["retry-after"]) <= 30
    daemon.clock.advance(31)
    await daemon.chat()
    assert (len(first.received), (await daemon.breaker("a"))["state"]) == (6, "OPEN")
    daemon.clock.advance(31)
    async with background(daemon.chat):
        await until(lambda: len(first.received) == 7)
        assert (await daemon.chat()).headers["x-omniroute-provider"] == "b"
        probe_answers.set()
    assert (await daemon.breaker("a"))["state"] == "CLOSED"


async def test_refusals_do_not_count_against_a_provider(daemon):
    first, _ = await daemon.pair(*[error(400)] * 8)
    for _ in range(8):
        await daemon.chat()
    assert (len(first.received), (await daemon.breaker("a"))["failureCount"]) == (8, 0)


@pytest.mark.parametrize(
    "limited",
    [
        error(429, headers={"retry-after": "38"}),
        json_reply([{"error": {"code": 429, "message": "quota and billing", "details": [{"retryDelay": "38s"}]}}], 429),
    ],
)
async def test_a_rate_limit_rests_that_model_alone_for_the_stated_time(daemon, limited):
    first, _ = await daemon.pair(limited)
    await daemon.chat()
    await daemon.restart()
    daemon.clock.advance(30)
    alone = await daemon.chat("a/m")
    assert (alone.status_code, len(first.received)) == (429, 1) and 1 <= int(alone.headers["retry-after"]) <= 8
    assert (await daemon.chat("a/other")).status_code == 200
    assert (await daemon.breaker("a"))["state"] == "CLOSED"
    daemon.clock.advance(8)
    assert (await daemon.chat()).headers["x-omniroute-provider"] == "a"


async def test_without_a_hint_each_rest_is_longer(daemon):
    await daemon.provider("a", *[error(429)] * 3)
    for seconds in (3, 6, 12):
        assert int((await daemon.chat("a/m")).headers["retry-after"]) == seconds
        daemon.clock.advance(seconds)


async def test_a_long_rest_is_probed_and_a_reset_ends_it_at_once(daemon):
    limited = error(429, headers={"retry-after": "135000"})
    first, _ = await daemon.pair(limited, limited, whole(), limited)
    served = []
    for seconds in (0, 600, 400, 10, 900, 0, 0):
        daemon.clock.advance(seconds)
        served.append(((await daemon.chat()).headers["x-omniroute-provider"], len(first.received)))
    assert served == [("b", 1), ("b", 1), ("b", 2), ("b", 2), ("a", 3), ("b", 4), ("b", 4)]
    await daemon.api("POST", "/providers/a/reset")
    assert (await daemon.chat()).headers["x-omniroute-provider"] == "a"


async def test_nested_combos_try_each_target_once_and_cycles_are_refused(daemon):
    first, second = await daemon.pair(error(500))
    second.script.append(error(500))
    await daemon.combo("outer", "a/m", "c", "missing/m")
    assert (await daemon.chat("outer")).status_code == 502
    assert (len(first.received), len(second.received)) == (1, 1)
    cycle = await daemon.http.patch("/api/combos/c", json={"models": ["combo/outer"]})
    assert cycle.status_code == 400 and "c → outer → c" in cycle.text
    assert (await daemon.http.delete("/api/combos/c")).status_code == 409


async def test_one_limit_covers_all_attempts(daemon):
    provider = await daemon.provider("a")
    provider.default = error(404)
    await daemon.combo("wide", *(f"a/m{number}" for number in range(100)))
    assert (await daemon.chat("wide")).status_code == 404
    assert len(provider.received) == MAX_CALLS


async def test_secrets_and_content_stay_out_of_errors_and_off_the_disk(daemon):
    await daemon.provider(
        "a", error(401, "x" * 590 + "sk-secret-of-a is wrong, says provider-text"), whole("reply-text")
    )
    response = await daemon.chat("a/m")
    assert "[redacted]" in response.text and "sk-secret" not in response.text
    await daemon.tool("route_request", model="a/m", messages=[{"role": "user", "content": "prompt-text"}])
    for private in (b"sk-secret-of-a", b"provider-text", b"prompt-text", b"reply-text", b"Say hello"):
        assert private not in daemon.stored_bytes()
