"""Workloads on routing itself, and on a log that has grown large."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle
from random import Random
from types import SimpleNamespace
from typing import get_args

import trio
from attrs import evolve

from eventlog import EventLog, SqliteStore
from omniroute.base.clock import DAY_MS, new_id, system_clock
from omniroute.daemon import CODEC, PROJECTIONS
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.listing import ModelLists
from omniroute.providers.roster import ModelFacts, Provider, ProviderKey, Roster
from omniroute.routing.book import Combo, ComboBook, Step
from omniroute.routing.contest import Facts
from omniroute.routing.decision import World, decide
from omniroute.routing.gauges import Gauges
from omniroute.routing.health import Breaker, HealthBoard
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.plan import Planner
from omniroute.routing.strategies import Strategy
from omniroute.spend.attempts import Traits
from omniroute.spend.prices import PriceList

from .http_client import Connection
from .results import Result, expect

TARGETS = 100
REQUESTS, DAYS, PER_COMMIT = 500_000, 30, 10
DECISION_PARTS = ("priority", "slowest strategy")
LOG_PARTS = ("explain", "explain --at", "cost_report", "replay of 100,000", "live p99 meanwhile")


def median_ms(function, times):
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        function()
        taken.append(time.perf_counter() - start)
    return 1000 * statistics.median(taken)


def decision(_):
    """In this process. Every target is priced and measured, a tenth are down, and a meter changes each time."""
    chance, now_ms, names = Random(1), system_clock(), [f"p{number}" for number in range(TARGETS)]
    providers = {name: Provider(name, "openai", "", None, (ProviderKey("k", None),)) for name in names}
    facts = {f"{name}/m": ModelFacts(chance.randrange(10**10), 10**10, context_tokens=10**5) for name in names}
    steps = tuple(Step(name, "m", chance.randrange(100)) for name in names)
    combos = {name: Combo(name, name, name, steps) for name in get_args(Strategy) if name not in ENSEMBLES}
    health = HealthBoard({name: Breaker(5, now_ms, now_ms + DAY_MS) for name in names[::10]})
    world = World(
        Planner(
            ComboBook(combos := {f"{name}-c": each for name, each in combos.items()}), Roster(providers, {}, facts)
        ),
        health,
    )
    catalog = ModelCatalog(ModelLists(None, None), None)
    gauges, seats = Gauges(catalog, PriceList(catalog)), cycle([f"{name}:k/m" for name in names])

    def observe():
        meter = gauges.meter(next(seats))
        meter.observe(now_ms, "answered", 200, chance.randrange(100, 9000), 50, 100)
        quota = {"limit": "100", "remaining": str(chance.randrange(100)), "reset": f"{chance.randrange(1, 99)}h"}
        meter.note_headers({f"x-ratelimit-{name}": value for name, value in quota.items()}, now_ms)

    def route(name):
        observe()
        asked = Facts(name, None, 5000, Traits(1, True, chance.getrandbits(48), has_tools=True))
        decide(world, asked, now_ms, chance.getrandbits(32), partial(gauges.read, asked, now_ms))

    for _ in range(50 * TARGETS):
        observe()
    times = {name: median_ms(partial(route, name), 500) for name in combos}
    return [Result(times["priority-c"]), Result(max(times.values()))]


async def grow(path, requests=REQUESTS):
    """Repeats the log's real requests over the past days, with other ids, conversations and sizes."""
    clock, chance = SimpleNamespace(now_ms=system_clock() - DAYS * DAY_MS), Random(1)
    with closing(SqliteStore(path)) as store:
        log = EventLog(store, CODEC, PROJECTIONS, lambda: clock.now_ms)
        async with trio.open_nursery() as nursery:
            await nursery.start(log.run)
            events = [record.event for record in await log.read(stream="requests")]
            by_type = (each for each in events if type(each).__name__ != "Reserved")
            pairs, ids = cycle(list(zip(by_type, by_type, strict=True))), []
            for _ in range(requests // PER_COMMIT):
                clock.now_ms += DAYS * DAY_MS * PER_COMMIT // requests
                batch = []
                for decided, ended in (next(pairs) for _ in range(PER_COMMIT)):
                    id, traits = new_id("req", clock.now_ms), Traits(chance.randrange(20_000), chance.random() < 0.8)
                    usage = ended.usage._replace(input=chance.randrange(50_000))
                    batch += [evolve(decided, request_id=id), evolve(ended, request_id=id, traits=traits, usage=usage)]
                await log.append(batch)
                ids.append(id)
            nursery.cancel_scope.cancel()
    return chance.sample(ids, 50)


CHAT = {"model": "three", "messages": [{"role": "user", "content": "Hi"}]}


def ask_of(product, connection, method, path, body=None):
    reply = connection.request(method, path, json.dumps(body).encode() if body else b"", product.headers)
    expect(reply.status == 200, f"{path} gave {reply.status}: {bytes(reply.body[:300])}")
    return reply.json()


def add_three_targets(product):
    for number in range(3):
        product.cli(
            "providers",
            "add",
            f"p{number}",
            "--base-url",
            product.provider_url,
            "--api-key-env",
            *product.key,
            env=product.key,
        )
        product.cli(
            "models", "set", f"p{number}/{product.small_model}", "--input-price", f"{3 - number}", "--output-price", "2"
        )
    members = [f"p{number}/{product.small_model}" for number in range(3)]
    product.cli("combos", "create", "three", *members, "--strategy", "round-robin")
    with closing(Connection(product.port)) as connection:
        for _ in range(9):
            ask_of(product, connection, "POST", "/v1/chat/completions", CHAT)


def million_events(product):
    """Returns the ids of some of the requests."""
    add_three_targets(product)
    product.stop()
    ids = iter(trio.run(grow, product.data_dir / "omniroute.db"))
    product.cli("combos", "list")
    return ids


def large_log(product):
    ids, ask = million_events(product), partial(ask_of, product)
    with (
        closing(Connection(product.port)) as live,
        closing(Connection(product.port)) as other,
        ThreadPoolExecutor() as pool,
    ):
        quick = [
            median_ms(lambda: ask(live, "GET", f"/api/requests/{next(ids)}"), 25),
            median_ms(lambda: ask(live, "GET", "/api/history?at=9d"), 25),
            median_ms(lambda: ask(live, "POST", "/api/tools/cost_report", {"period": "month"}), 25),
        ]
        start, waits = time.perf_counter(), []
        replay = pool.submit(ask, other, "POST", "/api/replay", {"since": "145h", "combo": "three", "strategy": "auto"})
        while not replay.done():
            waits.append(median_ms(lambda: ask(live, "POST", "/v1/chat/completions", CHAT), 1))
            time.sleep(0.02)
        expect(replay.result()["requests"] >= 100_000, "too few requests were replayed")
        return list(map(Result, [*quick, 1000 * (time.perf_counter() - start), statistics.quantiles(waits, n=100)[98]]))
