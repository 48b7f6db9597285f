"""Workloads on the guardrails: what they cost, and how often they are right."""

import sysconfig
import time
from collections import Counter
from pathlib import Path
from statistics import median

import trio

from omniroute.gateway.guardrails import injection, pii
from omniroute.gateway.guardrails.screen import Screen
from omniroute.wire.inbound import FIELDS, Inbound
from tests.support.guardrail_cases import CASES, score

from . import bodies
from .results import Result, expect

PARTS = ("first time", "repeated", "first time, an address a result", "repeated, an address a result")
RATES = (
    "personal data masked",
    "clean texts masked",
    "injections found",
    "clean texts flagged",
    "standard library files masked",
    "standard library files flagged",
)


def history(_):
    """The gateway's whole reading of a 290 KB request for personal data and injections."""

    async def took_ms(screen, request, addresses):
        start = time.perf_counter()
        found = await screen.read(request, "owner", for_pii=True, for_injection=True)
        taken = time.perf_counter() - start
        expect(found.pii.total() == addresses and not found.injections, "the finds are wrong")
        return taken * 1000

    async def run():
        results, clean = [], bodies.agent_chat("c")
        for body, addresses in ((clean, 0), (clean.replace(b"# step 50", b"# ann@acme.com"), 40)):
            request, screen = Inbound.of("openai", FIELDS.decode(body)), Screen()
            results.append(Result(median([await took_ms(Screen(), request, addresses) for _ in range(101)])))
            results.append(Result(median([await took_ms(screen, request, addresses) for _ in range(101)])))
        return results

    return trio.run(run)


def rates(_):
    """On the held-out cases, and on every Python file of the standard library."""
    files = [path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts]
    masked = flagged = 0
    for path in files:
        text = path.read_text(errors="replace")
        masked += pii.mask(text, Counter()) != text
        flagged += bool(injection.classes_in(text))
    shares = [*score(CASES["held_out"]), (masked, len(files)), (flagged, len(files))]
    return [Result(100 * count / total) for count, total in shares]
