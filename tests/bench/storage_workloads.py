"""What a request costs on disk, and what ten million events cost at a start and under load."""

import shutil
import statistics
import time
from contextlib import closing

import trio
from attrs import evolve

from eventlog import SqliteStore

from . import bodies, gateway_workloads
from .history_workloads import add_three_targets, grow
from .load import apply_load
from .results import Result

HUGE_PARTS = ("start, empty: s", "start, ten million events: s", "requests/s, empty", "requests/s, ten million events")
ROUNDS = 7
THROUGH_THREE = evolve(gateway_workloads.WORKLOADS["small"], build=lambda _: bodies.small_chat("three"))


def disk(product):
    """Under a key of its own and a hard budget, which both add to it."""

    def used_bytes():
        product.stop()
        with closing(SqliteStore(product.data_dir / "omniroute.db")) as store:
            return store.size()[0]

    add_three_targets(product)
    product.headers = {"Authorization": f"Bearer {product.cli('keys', 'create', 'client').strip()}"}
    before = used_bytes()
    product.cli("combos", "list")
    replies = apply_load(product, THROUGH_THREE, 60, limit=20_000).replies
    return [Result((used_bytes() - before) / replies)]


def huge_log(product):
    """The two stores take turns, so that the machine's drift falls on both."""
    add_three_targets(product)
    product.stop()
    live = product.data_dir / "omniroute.db"
    stores = shutil.copy(live, live.with_name("empty")), live.rename(live.with_name("huge"))
    trio.run(grow, stores[1], 5_000_000)
    starts, rates = {each: [] for each in stores}, {each: [] for each in stores}
    for store in stores * ROUNDS:
        store.rename(live)
        began = time.perf_counter()
        product.cli("combos", "list")
        gateway_workloads.check(product, THROUGH_THREE)
        starts[store].append(time.perf_counter() - began)
        rates[store].append(gateway_workloads.requests_per_s(product, THROUGH_THREE, 3))
        product.stop()
        live.rename(store)
    return [Result(statistics.median(each)) for each in (*starts.values(), *rates.values())]
