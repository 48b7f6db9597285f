"""Runs many seeds over the cores, or one with its whole story."""

import gc
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click

from tests.simulation.world import simulate, try_seed


@click.command()
@click.argument("count", type=click.IntRange(1), default=10_000)
@click.option("--first", default=0, help="The first seed.")
@click.option("--seed", type=int, help="Run this one alone, and show its events or its traceback.")
@click.option("--workers", type=click.IntRange(1), default=os.cpu_count())
def soak(count, first, seed, workers):
    """Simulate COUNT seeds (10,000 by default)."""
    if seed is not None:
        world = simulate(seed)
        click.echo("\n".join(map(str, [*world.records, *world.jobs, world.fingerprint])))
        return
    began, seen, failures = time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(workers, initializer=gc.freeze) as pool:
        for happened, failure in pool.map(try_seed, range(first, first + count), chunksize=10):
            seen += happened
            if failure:
                failures += 1
                click.echo(failure)
    click.echo(", ".join(f"{name}: {times}" for name, times in sorted(seen.items())))
    click.echo(f"{failures} of {count} seeds failed, in {time.monotonic() - began:.0f} s on {workers} workers")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    soak()
