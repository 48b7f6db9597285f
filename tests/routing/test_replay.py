"""Deciding again: under the recorded policy, under another, and as of a past moment."""

import tempfile
from functools import partial
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import get_args

import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from omniroute.base.clock import iso
from omniroute.routing.strategies import Strategy
from tests.support.daemon import MESSAGES, Daemon, at_once
from tests.support.provider import answer, error, hello, quota

STRATEGIES = get_args(Strategy)
LATER = [*MESSAGES, {"role": "assistant", "content": "Hello"}, *MESSAGES]
names = st.sampled_from("abc")
FAULTS = [hello, error(500), error(401), error(429, headers={"retry-after": "20"}), quota(5, "9h"), quota(70), quota(0)]


class EveryDecisionReplays(RuleBasedStateMachine):
    """The real daemon runs in a thread of its own, with one combo for each strategy."""

    def __init__(self):
        super().__init__()
        self.folder, self.request_ids, started = tempfile.TemporaryDirectory(), [], Queue()

        async def main():
            async with trio.open_nursery() as nursery:
                started.put((nursery, trio.lowlevel.current_trio_token()))
                await trio.sleep_forever()

        self.thread = Thread(target=trio.run, args=[main])
        self.thread.start()
        self.nursery, self.token = started.get()
        self.daemon = self.do(Daemon(self.nursery, Path(self.folder.name) / "data").start)

    def do(self, function, *arguments, **options):
        return trio.from_thread.run(partial(function, *arguments, **options), trio_token=self.token)

    @initialize()
    def set_up(self):
        self.providers = {name: self.do(self.daemon.provider, name, prices=(ord(name), 1)) for name in "abc"}
        self.do(self.daemon.api, "POST", "/providers", {"provider": "a", "name": "spare", "apiKey": "sk-spare"})
        self.do(self.daemon.combo, "inner", "b/m", "c/m")
        for strategy in STRATEGIES:
            config = {"stickyRoundRobinLimit": 1, "auto": {"explorationRate": 0.5}}
            self.do(self.daemon.combo, strategy + "-combo", "a/m", "inner", strategy=strategy, config=config)
        self.ask(False, None)

    @rule(continued=st.booleans(), role=st.sampled_from([None, "review"]))
    def ask(self, continued, role):
        models = iter([*(f"{strategy}-combo" for strategy in STRATEGIES), "auto/fast"])
        options = {"messages": LATER if continued else MESSAGES, "headers": role and {"x-omniroute-role": role}}
        responses = self.do(at_once, len(STRATEGIES) + 1, lambda: self.daemon.chat(next(models), **options))
        self.request_ids += [response.headers["x-request-id"] for response in responses]

    @rule(name=names, fault=st.sampled_from(FAULTS))
    def fault(self, name, fault):
        self.providers[name].default = fault
        self.ask(False, None)

    @rule(
        combo=st.sampled_from(["inner", "weighted-combo", "auto-combo"]),
        steps=st.dictionaries(names, st.integers(0, 9), min_size=1),
    )
    def edit(self, combo, steps):
        models = [{"model": f"{name}/m", "weight": weight} for name, weight in steps.items()]
        self.do(self.daemon.api, "PATCH", f"/combos/{combo}", {"models": models})

    @rule(name=names, price=st.integers(0, 200), context=st.sampled_from([1, 1000, 9000]))
    def declare(self, name, price, context):
        facts = {"model": f"{name}/m", "inputPrice": price, "context": context, "goodAt": ["review"] * (price % 2)}
        self.do(self.daemon.api, "PATCH", "/models", facts)

    @rule(active=st.booleans())
    def switch_a_key(self, active):
        self.do(self.daemon.api, "PUT", "/providers/a:default", {"isActive": active})

    @rule(seconds=st.sampled_from([4, 31, 50_000]))
    def wait(self, seconds):
        self.daemon.clock.advance(seconds)

    @rule()
    def restart(self):
        self.do(self.daemon.restart)

    def teardown(self):
        try:
            self.restart()
            for request_id in self.request_ids:
                found = self.do(self.daemon.api, "GET", f"/requests/{request_id}")
                assert found["replay"]["matches"] and found["status"] in ("answered", "failed"), found
        finally:
            trio.from_thread.run_sync(self.nursery.cancel_scope.cancel, trio_token=self.token)
            self.thread.join()
            self.folder.cleanup()


TestEveryDecisionReplays = EveryDecisionReplays.TestCase
TestEveryDecisionReplays.settings = settings(max_examples=6, stateful_step_count=15)


def mix(side):
    return {each["model"]: each["requests"] for each in side["mix"]}


async def test_recorded_traffic_under_another_policy(daemon, shell):
    a, _, _ = await daemon.three("priority")
    a.script += [answer(), error(500)]
    assert await daemon.who(6) == "abaaaa"
    same = await daemon.api("POST", "/replay", {})
    assert same["movedRequests"] == 0 and same["replayed"]["mix"] == same["actual"]["mix"]

    found = await shell.json("replay", "--since", "1h", "--combo", "c", "--strategy", "cost-optimized")
    assert (found["actual"]["cost"], found["replayed"]["cost"]) == (0.255, 0.09)
    assert (mix(found["replayed"]), found["replayed"]["meanLatencyMs"]) == ({"c/m": 6}, None)
    found = await daemon.api("POST", "/replay", {"strategy": "round-robin", "config": {"stickyRoundRobinLimit": 1}})
    assert mix(found["replayed"]) == {"a/m": 2, "b/m": 2, "c/m": 2}
    shown = await shell.run("replay", "--models", "a/other")
    assert "unknown (6 unpriced)" in shown and "This assumes" in shown
    assert "cannot be" in await shell.run("replay", "--strategy", "fusion", status=1)
    assert "since: must be like" in await shell.run("replay", "--since", "soon", status=1)
    assert (await daemon.api("GET", "/combos/c"))["strategy"] == "priority" and len(a.received) == 6


async def test_a_replay_knows_who_was_resting_and_what_moving_costs_in_cached_tokens(daemon):
    a, b, c = await daemon.three("priority")
    await daemon.api("PATCH", "/models", {"model": "b/m", "cachedPrice": 0})
    cached = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 1000}}
    a.default, c.default = answer(usage=cached), error(429, headers={"retry-after": "99"})
    await daemon.chat("c/m")
    await daemon.chat()
    await daemon.who(2, messages=LATER)
    found = await daemon.api("POST", "/replay", {"strategy": "cost-optimized"})
    assert (mix(found["replayed"]), found["replayed"]["cost"], b.received) == ({"b/m": 3}, 0.02, [])


async def test_the_state_at_a_past_time(daemon, shell):
    await daemon.pair(*[error(500)] * 5)
    await daemon.who(5)
    then = iso(daemon.clock())
    daemon.clock.advance(3600)
    await daemon.api("PATCH", "/combos/c", {"models": ["b/m"]})
    await daemon.api("POST", "/providers/a/reset")
    found = await shell.json("explain", "--at", then)
    assert len(found["combos"][0]["models"]) == 2 and found["circuitBreakers"][0]["state"] == "OPEN"
    assert "a/m, b/m" in await shell.run("explain", "--at", "30min")
    assert (await shell.json("explain", "--at", "2001-01-01"))["combos"] == []
