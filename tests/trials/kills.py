"""`kill -9` at random moments under load. Whatever a client was told must hold after the restart."""

import json
import sys
from collections import Counter
from itertools import count, cycle
from random import Random

import httpx2
import trio

from tests.support.mcp import Session
from tests.support.processes import rpc

from .old_store import prepare

CALL_USD = 0.001
"""The stand-in's 500 output tokens at $2 a million, which is also the most that a request may cost."""
OLD_REQUESTS_A_ROUND = 100
MOMENTS = ("load", "load", "mcp restart", "snapshot", "retention")


class Clients:
    """Each notes a thing only once its whole answer has arrived."""

    def __init__(self, daemon, provider, key, chance):
        self.daemon, self.provider, self.key, self.chance = daemon, provider, key, chance
        self.requests, self.memories, self.live, self.ended = [], [], [], []
        self.setting, self.tool_calls, self.totals = None, 0, {}
        self.counts, self._numbers = Counter(), count(10_000)
        self._checked = Counter()

    async def chat(self):
        response = await self.daemon.chat("a/m", key=self.key, max_tokens=500, stream=self.chance.random() < 0.5)
        if response.is_success:
            self.requests.append(response.headers["x-request-id"])
        else:
            assert "budget" in response.text.lower(), response.text
            self.counts["requests that the budget refused"] += 1

    async def change_setting(self):
        await self.daemon.api("PATCH", "/settings", {"weeklyBudgetUsd": (value := next(self._numbers))})
        self.setting = value
        self.counts["setting changes acknowledged"] += 1

    async def call_tool(self):
        name = f"fact{next(self._numbers)}x"
        await self.daemon.tool("memory_add", type="factual", key=name, content=name)
        self.memories.append(name)

    async def use_sessions(self):
        self.live.append((await Session(self.daemon.http).open()).headers)
        if self.chance.random() < 0.5:
            session = self.live.pop(0)  # Until the answer comes, it may be either.
            assert (await self.daemon.http.delete("/mcp", headers=session)).is_success
            self.ended.append(session)
        elif self.chance.random() < 0.2:
            await self.restart_mcp()

    async def restart_mcp(self):
        sessions, self.live = self.live, []
        await self.daemon.api("POST", "/mcp/restart")
        self.ended += sessions
        self.counts["mcp restarts acknowledged"] += 1

    def _unchecked(self, name):
        noted, checked = getattr(self, name), self._checked[name]
        self._checked[name] = len(noted)
        return noted[checked:]

    async def check(self):
        daemon = self.daemon
        for request_id in self._unchecked("requests"):
            assert (await daemon.api("GET", f"/requests/{request_id}"))["status"] == "answered", request_id
        for name in self._unchecked("memories"):
            assert name in str(await daemon.tool("memory_search", query=name, limit=5)), name
        assert ((await daemon.api("GET", "/settings"))["weeklyBudgetUsd"] or 0) >= (self.setting or 0)
        for sessions, status in ((self.live, 200), (self._unchecked("ended"), 404)):
            for session in sessions:
                assert (await daemon.http.post("/mcp", json=rpc("ping"), headers=session)).status_code == status

        [budget] = [each for each in (await daemon.api("GET", "/budgets"))["budgets"] if each["key"]]
        calls = round((budget["spent"] + budget["unconfirmed"]) / CALL_USD)
        assert len(self.requests) <= len(self.provider.received) <= calls <= round(budget["limit"] / CALL_USD), budget
        ever = (await daemon.api("GET", "/usage?since=1000d"))["total"]
        audit = await daemon.api("GET", "/mcp/audit?tool=memory_add&success=true&limit=1")
        totals = {"calls": calls, "spent": budget["spent"], "ever": ever["cost"] or 0, "audited": audit["total"]}
        assert all(totals[name] >= before for name, before in self.totals.items()), (self.totals, totals)
        assert totals["audited"] >= len(self.memories) and round(totals["spent"] / CALL_USD) >= len(self.requests)
        self.totals = totals

    async def check_all_again(self):
        """Later kills, and retention, took nothing that had been found."""
        events = map(json.loads, (await self.daemon.shell.run("log", "export", "--since", "1d")).splitlines())
        assert {each["data"].get("request_id") for each in events} >= set(self.requests)
        self._checked["ended"] = self._checked["memories"] = 0
        await self.check()


async def kill_during(moment, clients):
    daemon, chance = clients.daemon, clients.chance
    aim, within_s = {
        "load": (None, 0),
        "mcp restart": (clients.restart_mcp, 0.03),
        "snapshot": (clients.change_setting, 0.03),
        "retention": (lambda: daemon.api("POST", "/log/compact"), 0.4),
    }[moment]
    lead_s, delay_s, killed = chance.uniform(0.02, 0.5), chance.uniform(0, within_s), False

    async def unless_killed(act):
        try:
            await act()
        except httpx2.TransportError:
            assert killed, "the daemon went away by itself"

    async def repeat(act):
        while not killed:
            await unless_killed(act)

    async def aimed():
        await aim()
        clients.counts[f"kills just after {moment}'s answer"] += 1
        waiting.cancel()

    acts = [clients.chat] * 4 + [clients.call_tool]
    acts += [clients.change_setting] * (moment != "snapshot")
    async with trio.open_nursery() as nursery:
        for act in acts:
            nursery.start_soon(repeat, act)
        if moment == "mcp restart":
            await clients.use_sessions()
        else:
            nursery.start_soon(repeat, clients.use_sessions)
        await trio.sleep(lead_s)
        with trio.move_on_after(delay_s) as waiting:
            if aim:
                nursery.start_soon(unless_killed, aimed)
            await trio.sleep_forever()
        killed = True
        await daemon.kill()
    clients.counts[f"kills aimed at {moment}"] += 1


async def kills(daemon, rounds, seed):
    chance = Random(seed)
    await prepare(daemon, rounds * OLD_REQUESTS_A_ROUND)
    await daemon.start()
    provider = await daemon.provider("a", prices=(0, 2))
    clients = Clients(daemon, provider, await daemon.key("*", monthlyUsageLimitUsd=1), chance)
    for number, moment, upcoming in zip(range(rounds), cycle(MOMENTS), cycle((*MOMENTS[1:], MOMENTS[0])), strict=False):
        try:
            limit = round((clients.totals.get("calls", 0) + chance.randrange(5, 60)) * CALL_USD, 3)
            await daemon.api("PATCH", "/keys/test", {"monthlyUsageLimitUsd": limit})
            await kill_during(moment, clients)
            if moment == "snapshot" and daemon.sql("SELECT 1 FROM snapshots WHERE stream = 'settings'", mode="ro"):
                clients.counts["kills aimed at snapshot that left one"] += 1
            if upcoming == "snapshot":  # With none left, the next change of a setting is followed by one.
                daemon.sql("DELETE FROM snapshots WHERE stream = 'settings'")
            await daemon.start()
            await clients.check()
            print(f"round {number + 1} of {rounds}", end="\r", file=sys.stderr, flush=True)
        except BaseException as error:
            error.add_note(f"In round {number + 1} ({moment}) of --seed {seed}")
            raise
    left_over = (await daemon.shell.json("log", "compact"))["expired"]
    await clients.check_all_again()
    expiries = map(json.loads, (await daemon.shell.run("log", "export")).splitlines())
    expired = sum(each["data"]["count"] for each in expiries if each["type"].startswith("expiry."))
    assert expired >= 2 * rounds * OLD_REQUESTS_A_ROUND
    return {
        **dict(sorted(clients.counts.items())),
        "requests acknowledged": len(clients.requests),
        "calls that reached the provider": len(provider.received),
        "calls charged or held as unconfirmed": clients.totals["calls"],
        "tool calls acknowledged": len(clients.memories),
        "sessions ended": len(clients.ended),
        "events expired between kills": expired - left_over,
        "events expired afterwards": left_over,
        "events verified and rebuilt": await daemon.assert_sound(),
    }
