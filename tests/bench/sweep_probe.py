"""The `omniroute` command, with a note of each long step of its event loop in the file that HOLDS names."""

import os
import signal
import time
from functools import partial
from pathlib import Path
from traceback import walk_stack

import trio

from omniroute.cli import main

LEAST_MS, SAMPLE_S = 2, 0.004


class Holds(trio.abc.Instrument):
    """Counts the thread's CPU time, so a busy machine adds nothing. Nor does a wait for the disk or the GIL."""

    def __init__(self, file):
        self.file, self.began, self.stacks = file, 0, []

    def sample(self, _, frame):
        self.stacks.append([each.f_code for each, _ in walk_stack(frame)])

    def before_task_step(self, task):
        self.stacks, self.began = [], time.thread_time()

    def after_task_step(self, task):
        if (held_ms := 1000 * (time.thread_time() - self.began)) >= LEAST_MS:
            stack = self.stacks[len(self.stacks) // 2] if self.stacks else []
            ours = [code for code in stack[1:] if "/omniroute/" in code.co_filename]
            where = " < ".join(f"{Path(code.co_filename).stem}.{code.co_name}" for code in stack[:1] + ours[:3])
            self.file.write(f"{held_ms:.1f} {where}\n")


if __name__ == "__main__":
    with Path(os.environ["HOLDS"]).open("a", buffering=1) as notes:
        holds = Holds(notes)
        trio.run = partial(trio.run, instruments=[holds])
        signal.signal(signal.SIGPROF, holds.sample)
        signal.setitimer(signal.ITIMER_PROF, SAMPLE_S, SAMPLE_S)
        try:
            main()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
