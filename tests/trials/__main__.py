"""Runs each trial in a folder of its own and prints its figures. A broken promise ends it with a traceback."""

import argparse
import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import trio

from tests.support.isolation import enter_loopback_namespace

from . import damage, disks, kills, races
from .rig import rig


async def run(trial, root):
    async with rig(root / "data") as daemon:
        return await trial(daemon)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.trials")
    parser.add_argument("names", nargs="*", metavar="NAME", help="Default: all.")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    trials = {each.__name__.replace("_", "-"): each for each in (*damage.TRIALS, *disks.TRIALS, *races.TRIALS)}
    trials["kills"] = partial(kills.kills, rounds=options.rounds, seed=options.seed)
    if options.names and not trials.keys() >= set(options.names):
        parser.error(f"the trials are {', '.join(trials)}")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that no daemon is left.
    enter_loopback_namespace()
    disks.enter_mount_namespace()
    for name in options.names or trials:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as root:
            figures = trio.run(run, trials[name], Path(root))
        print(f"{name}: passed in {time.monotonic() - began:.0f} s")
        print(*(f"  {label}: {figure}" for label, figure in figures.items()), sep="\n", flush=True)


main()
