"""Scripted clients, so that the dashboard's pages have something to show."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, NoReturn

from omniroute.cli.client import DaemonError
from omniroute.cli.demonstration.scripted import FLAKY, LOCAL, STEADY, THRIFTY
from omniroute.cli.demonstration.stage import Stage

WARM_UP_VISITS = 60
MEAN_GAP_S = 1.5
_COMBOS = {
    "coding": ("auto", (STEADY, THRIFTY, FLAKY)),
    "cheap": ("cost-optimized", (THRIFTY, FLAKY, LOCAL)),
    "spread": ("round-robin", (THRIFTY, LOCAL, FLAKY)),
}
_TOOL_CALLS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("get_health", {}),
    ("list_combos", {}),
    ("check_quota", {}),
    ("cost_report", {"period": "day"}),
    ("memory_search", {"query": "release checklist"}),
)


class _Client(NamedTuple):
    name: str
    scopes: tuple[str, ...]
    daily_usd: float
    combos: tuple[str, ...]
    is_agent: bool = False


_CLIENTS = (
    _Client("scripted-agent", ("*",), 10, ("coding", "coding", "main"), is_agent=True),
    _Client("scripted-ci", ("execute:completions", "read:*"), 2, ("cheap", "main"), is_agent=True),
    _Client("scripted-chat", ("execute:completions",), 1, ("main", "spread")),
)


class Traffic:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        stage.providers.outage = 0.15
        daemon = stage.connect()
        daemon.ask("PATCH", "/api/settings", {"dailyBudgetUsd": 10})
        daemon.ask("PATCH", "/api/settings/compression", {"enabled": True, "defaultMode": "rtk"})
        for name, (strategy, parts) in _COMBOS.items():
            members = [part.target for part in parts]
            daemon.ask("POST", "/api/combos", {"name": name, "strategy": strategy, "models": members})
        self._keys = {
            client: daemon.ask(
                "POST",
                "/api/keys",
                {"name": client.name, "scopes": client.scopes, "dailyUsageLimitUsd": client.daily_usd},
            )["key"]
            for client in _CLIENTS
        }

    def warm_up(self) -> None:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(self._visit, range(WARM_UP_VISITS)))

    def trickle(self) -> NoReturn:
        numbers = count(WARM_UP_VISITS)
        while True:
            time.sleep(random.expovariate(1 / MEAN_GAP_S))
            self._visit(next(numbers))

    def _visit(self, number: int) -> None:
        chance = random.Random(number)
        client = chance.choice(_CLIENTS)
        daemon = self._stage.connect(self._keys[client])
        messages: list[dict[str, Any]] = [{"role": "user", "content": f"Scripted task {number}"}]
        if client.is_agent:
            messages += _test_run(chance.randint(40, 400))
        with suppress(DaemonError):  # The user may well remove a combo, or lower a budget.
            request = {"model": chance.choice(client.combos), "messages": messages, "stream": client.is_agent}
            daemon.open("POST", "/v1/chat/completions", request).read()
            if client.is_agent and chance.random() < 0.6:
                tool, arguments = chance.choice(_TOOL_CALLS)
                daemon.ask("POST", f"/api/tools/{tool}", arguments)


def _test_run(tests: int) -> list[dict[str, Any]]:
    """A tool call and its output, of the kind that compression shortens."""
    call = {"name": "bash", "arguments": json.dumps({"command": "pytest -v"})}
    lines = [f"tests/test_cart.py::test_total[{n}] PASSED [{100 * n // tests:3}%]" for n in range(1, tests + 1)]
    output = "\n".join(["===== test session starts =====", *lines, f"===== {tests} passed in 1.20s ====="])
    return [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "call_1", "content": output},
    ]
