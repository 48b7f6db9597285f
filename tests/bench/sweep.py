"""Time every tool, route, page and command, at the usual size and at ten times that. Fails if it misses one.

python -m tests.bench.sweep [--top N] [DOOR ...]
"""

import argparse
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from tests.docs.declared import served_routes
from tests.support.isolation import enter_loopback_namespace

from .results import Result, expect
from .sweep_commands import commands
from .sweep_doors import NOT_TIMED, http, pages, rest, stdio
from .sweep_probe import LEAST_MS
from .sweep_stage import Stage

DOORS = {"stdio": stdio, "http": http, "rest": rest, "pages": pages, "cli": partial(commands, not_timed=NOT_TIMED)}
PARTS = tuple(f"{door}, {part}" for door in DOORS for part in ("median CPU", "longest hold"))
USUAL, LARGE = 1, 10
SHOWN = 15


async def measure(scale, doors):
    """Each door gets a daemon that has just started on the same state, so that first uses count."""
    found = {}
    with TemporaryDirectory(prefix="omniroute-sweep-") as root:
        (home := Path(root, "home")).mkdir()
        async with trio.open_nursery() as nursery:
            stage = Stage(nursery, home, scale)
            stage.routes = await served_routes()
            await stage.fill()
            filled = home.rename(Path(root, "filled"))
            for door in doors:
                print(f"sweep: {door} at {scale} times the usual size", file=sys.stderr)
                shutil.copytree(filled, home)
                async with stage.serving():
                    stage.timings = {}
                    missed = set(await DOORS[door](stage)) - stage.timings.keys() - NOT_TIMED.keys()
                expect(not missed, f"the sweep has no call of {', '.join(sorted(missed))}")
                found |= {(door, name): timing for name, timing in stage.timings.items()}
                shutil.rmtree(home)
            nursery.cancel_scope.cancel()
    return found


def report(usual, large, shown):
    def line(key):
        small, big = usual[key], large[key]
        figures = (small.cpu_ms, big.cpu_ms, big.cpu_ms / small.cpu_ms, small.hold_ms, big.hold_ms)
        where = max(small, big, key=lambda timing: timing.hold_ms).where
        return f"{' '.join(key):50.50}{''.join(f'{figure:9.1f}' for figure in figures)}  {where}"

    for title, rank in {
        "Slowest": lambda key: large[key].cpu_ms,
        "Steepest": lambda key: large[key].cpu_ms / usual[key].cpu_ms,
        "Longest holds": lambda key: max(usual[key].hold_ms, large[key].hold_ms),
    }.items():
        yield f"\n{title:50}" + "".join(f"{it:>9}" for it in ("CPU ms", "at 10x", "ratio", "hold ms", "at 10x"))
        yield from map(line, sorted(large, key=rank, reverse=True)[:shown])
    yield f"A hold under {LEAST_MS} ms shows as 0.\n\nMedian CPU ms"
    for door in dict.fromkeys(door for door, _ in large):
        small, big = (statistics.median(it.cpu_ms for it in of_door(each, door)) for each in (usual, large))
        yield f"{f'{door}, {len(of_door(large, door))} entries':50}{small:9.1f}{big:9.1f}"
    yield "\nNot timed"
    yield from (f"{name}: {reason}" for name, reason in NOT_TIMED.items())


def of_door(timings, door):
    return [timing for key, timing in timings.items() if key[0] == door]


def run(doors, shown):
    usual, large = (trio.run(measure, scale, doors) for scale in (USUAL, LARGE))
    return large, "\n".join(report(usual, large, shown))


def workload(_):
    """Its rows are for the large size."""
    large, text = run(DOORS, SHOWN)
    print(text, file=sys.stderr)
    return [
        Result(figure)
        for timings in (of_door(large, door) for door in DOORS)
        for figure in (statistics.median(it.cpu_ms for it in timings), max(it.hold_ms for it in timings))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.bench.sweep", description=__doc__.partition("\n")[0])
    parser.add_argument("doors", nargs="*", metavar="DOOR", help=f"{', '.join(DOORS)} (default: all)")
    parser.add_argument("--top", type=int, default=SHOWN, metavar="N", help=f"rows a table (default: {SHOWN})")
    arguments = parser.parse_args()
    if unknown := set(arguments.doors) - set(DOORS):
        parser.error(f"no door {', '.join(sorted(unknown))}")
    enter_loopback_namespace()
    print(run(arguments.doors or DOORS, arguments.top)[1])
