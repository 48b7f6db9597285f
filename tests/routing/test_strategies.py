from collections import Counter
from functools import partial

import pytest

from omniroute.base.clock import DAY_MS, HOUR_MS
from omniroute.providers.roster import Provider, ProviderKey, Roster
from omniroute.routing.book import Combo, ComboBook, Step
from omniroute.routing.contest import Facts
from omniroute.routing.decision import World, decide
from omniroute.routing.health import HealthBoard
from omniroute.routing.options import Config
from omniroute.routing.plan import Planner
from omniroute.spend.attempts import Traits
from tests.support.daemon import MESSAGES, at_once, text_of
from tests.support.provider import HANG, Reply, answer, error, quota, whole
from tests.support.vendors import Says, add_vendor

LATER = [*MESSAGES, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Again"}]


def order(strategy, seed=9999, weights=(0, 0, 0), config=Config(), prefix=0, names="abc", **readings):
    roster = Roster({name: Provider(name, "openai", "", None, (ProviderKey("k", None),)) for name in names})
    steps = tuple(Step(name, "m", weight) for name, weight in zip(names, weights, strict=False))
    world = World(Planner(ComboBook({"c": Combo("id", "c", strategy, steps, config)}), roster), HealthBoard())
    route = decide(
        world, Facts("c", traits=Traits(prefix=prefix)), 0, seed, lambda name, plan: readings.get(name)
    ).route
    return "".join(candidate.provider for candidate in route.candidates)


def shares(strategy, **given):
    firsts = Counter(order(strategy, seed, **given)[0] for seed in range(1000))
    return pytest.approx([firsts[name] / 1000 for name in "abc"], abs=0.05)


@pytest.mark.parametrize(
    ("strategy", "readings", "expected"),
    [
        ("priority", {}, "abc"),
        ("fill-first", {}, "abc"),
        ("round-robin", {"turn": 5}, "bca"),
        ("least-used", {"uses": [2, None, 1]}, "bca"),
        ("cost-optimized", {"input_price": [None, 2, 0], "price": [None, 2, 9]}, "cba"),
        ("context-optimized", {"context_tokens": [None, 8, 9]}, "cba"),
        ("lkgp", {"last_good": "c:k/m"}, "cab"),
        ("headroom", {"quota": [(0.2, 1), None, (0.5, 1)]}, "bca"),
        ("reset-window", {"quota": [(0, 1), (0.5, 100_000), (0.5, 9)]}, "cba"),
        ("reset-window", {"quota": [None, (0.5, 50_000), (0.5, 9)]}, "bca"),
        ("reset-aware", {"quota": [(0, 1), (0.02, HOUR_MS), None]}, "cba"),
        ("reset-aware", {"quota": [(0.3, 6 * DAY_MS), (0.3, DAY_MS), (0.05, 1)]}, "bac"),
        ("context-relay", {"quota": [(0.15, 1), (0.16, 1), None]}, "bca"),
        ("auto", {"price": [9, 5, 1]}, "cba"),
        ("auto", {"p95_ms": [900, 100, 500]}, "bca"),
    ],
)
def test_an_order(strategy, readings, expected):
    assert order(strategy, **readings) == expected


def test_draws_follow_their_odds():
    assert shares("weighted", weights=(20, 0, 80)) == [0.2, 0, 0.8]
    assert shares("weighted") == [1 / 3] * 3 == shares("random")
    assert shares("p2c", success=[0, 1, 1], mean_ms=[9, 9000, 90]) == [0, 1 / 3, 2 / 3]
    assert shares("quota-weighted", quota=[(0, 1), None, (0.5, 1)], in_flight=[None, 1, None]) == [0, 0.5, 0.5]
    assert {order("weighted", seed, weights=(20, 0, 80)) for seed in range(50)} == {"acb", "cab"}


def test_a_deck_gives_each_its_turn_and_a_sticky_draw_lasts():
    firsts = "".join(order("strict-random", turn, turn=turn)[0] for turn in range(30))
    decks = {firsts[start : start + 3] for start in range(0, 30, 3)}
    assert len(decks) > 1 and all(sorted(deck) == list("abc") for deck in decks)
    assert len({order("weighted", turn, config=Config(sticky_weighted_limit=9), turn=turn) for turn in range(9)}) == 1


def test_a_prefix_keeps_its_target_when_another_goes():
    of_three = [order("cache-optimized", prefix=prefix * 7919) for prefix in range(300)]
    assert [order("cache-optimized", prefix=n * 7919, names="ab") for n in range(300)] == [
        each.replace("c", "") for each in of_three
    ]
    assert min(Counter(each[0] for each in of_three).values()) > 75


def test_auto_explores_only_what_is_not_measured():
    assert order("auto", 1, samples=[99, 99, 2]) == "cab" and order("auto", 1, samples=[99, 99, 99]) == "abc"


async def test_round_robin_turns_go_on_after_a_restart_and_a_burst_is_spread(daemon):
    providers = await daemon.three("round-robin")
    assert await daemon.who(4) == "aaab"
    await daemon.restart()
    assert await daemon.who(5) == "bbccc"
    await daemon.api("PATCH", "/combos/c", {"strategy": "usage"})
    await at_once(30, daemon.chat)
    assert [len(each.received) for each in providers] == [13] * 3


async def test_a_conversation_stays_while_its_target_is_healthy(daemon):
    a, b, _ = await daemon.three("round-robin", stickyRoundRobinLimit=1)
    marked = [{"role": "user", "content": [{"type": "text", "text": "Say hello", "cache_control": {}}]}]
    assert await daemon.who(messages=marked) + await daemon.who(3, messages=LATER) == "aaaa"
    assert "holds this conversation" in (await daemon.explain())["candidates"][0]["reason"]
    assert await daemon.who(messages=LATER, key=await daemon.key("*")) == "b"
    a.script.append(error(500))
    assert await daemon.who(2, messages=LATER) == "cc"
    await daemon.restart()
    assert await daemon.who(messages=LATER) == "c"
    assert len(set(await daemon.who(3, headers={"session-id": "one"}))) == 1
    await daemon.api("PATCH", "/combos/c", {"strategy": "priority"})
    assert await daemon.who(messages=LATER) == "a" and b.received


async def test_quota_comes_from_headers_and_lapses_at_its_reset(daemon):
    for provider, left in zip(await daemon.three("headroom"), (10, 60, 30), strict=True):
        provider.default = quota(left, "1m0.5s")
    assert await daemon.who(5) == "abcbb"
    daemon.clock.advance(61)
    assert await daemon.who() == "a"


async def test_auto_is_scored_on_what_is_known_and_keeps_to_a_keys_limits(daemon):
    assert "combos create" in (await daemon.chat("auto")).text
    await daemon.three("priority")
    assert await daemon.who(model="auto/cheap") == "c"
    found = await daemon.explain()
    factors = {each["name"]: each for each in found["decision"]["factors"]}
    assert factors.keys() == {"health", "costInv", "connectionDensity"} and factors["costInv"]["value"] == 0.6667
    assert found["decision"]["score"] == pytest.approx(sum(each["contribution"] for each in factors.values()), abs=1e-3)
    assert await daemon.who(3, "auto", key=await daemon.key("*", allowedModels=["a/*"])) == "aaa"
    assert (await daemon.chat("auto", key=await daemon.key("*", allowedCombos=["c", "a*"]))).status_code == 403
    assert "x-omniroute-mode: must be one of" in (await daemon.chat("auto", headers={"x-omniroute-mode": "x"})).text


async def test_a_role_puts_the_models_marked_for_it_first(daemon):
    await daemon.three("priority")
    await daemon.api("PATCH", "/models", {"model": "b/m", "goodAt": ["review"]})
    route = partial(daemon.tool, "route_request", model="c", messages=MESSAGES)
    assert [(await route(role=role))["routing"]["provider"] for role in ("review", "coding")] == ["b", "a"]


@pytest.mark.parametrize("stream", [False, True])
async def test_fusion_judges_the_answers_that_came_in_time(daemon, stream):
    a, b, c = await daemon.three("fusion", fusionTuning={"stragglerGraceMs": 20})
    a.script += [whole("One"), whole("Merged")]
    b.script.append(whole("Two"))
    c.script.append(Reply([HANG]))
    response = await daemon.chat(stream=stream)
    question = a.received[1].body["messages"]
    assert text_of(response) == "Merged" and question[:-1] == MESSAGES
    assert "<answer 1>\nOne" in question[-1]["content"] and "<answer 2>\nTwo" in question[-1]["content"]
    found = await daemon.explain(response)
    assert [each["outcome"] for each in found["attempts"]] == ["answered", "answered", "not_needed", "answered"]
    assert (await daemon.tool("cost_report"))["requestCount"] == 1 and (await daemon.breaker("c"))["failureCount"] == 0

    a.default = c.default = error(500)
    assert text_of(await daemon.chat(stream=stream)) == "Hello" and len(b.received) == 2
    assert await daemon.who(tools=[{"type": "function", "function": {"name": "f"}}]) == "b" and len(c.received) == 2
    b.default = error(500)
    assert (await daemon.chat(stream=stream)).status_code == 502


async def test_a_pipeline_hands_each_draft_on_across_formats(daemon):
    first = await add_vendor(daemon, "a", "gemini", Says("Draft"), error(500))
    last = await add_vendor(daemon, "b", "anthropic", Says("Final"))
    await daemon.combo("c", "a/m", "b/m", strategy="pipeline")
    response = await daemon.openai().responses.create(model="c", input="Write")
    assert response.output_text == "Final" and "<draft>\\nDraft" in last.received[0].raw.decode()
    assert (await daemon.chat()).status_code == 502 and (len(first.received), len(last.received)) == (2, 1)


async def test_a_combo_can_retry_and_has_deadlines(daemon):
    a, b = await daemon.pair(error(503))
    b.default = error(400)
    await daemon.api("PATCH", "/combos/c", {"config": {"maxRetries": 2, "retryDelayMs": 1, "targetTimeoutMs": 200}})
    assert await daemon.who() == "a" and len(b.received) == 1
    a.default = answer(after_s=9)
    outcomes = [each["outcome"] for each in (await daemon.explain(await daemon.chat()))["attempts"]]
    assert outcomes == ["first_output_timeout", "http_error", "first_output_timeout", "first_output_timeout"]
