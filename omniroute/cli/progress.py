"""One line on a terminal that shows a slow command is alive. It never guesses at what is left."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_S = 0.5
BAR_WIDTH = 20
_ERASE = "\r\x1b[K"


@contextmanager
def waiting(
    label: str, *, steps: int = 0, in_bytes: bool = False, poll: Callable[[], tuple[int, int]] | None = None
) -> Iterator[Callable[..., None]]:
    """Shows the time that has passed. With `steps` there is also a bar: call what this yields as they pass.

    For work that is done elsewhere, `poll` gives the steps that have passed and their number.
    """
    began_at, ended, done = time.monotonic(), threading.Event(), 0

    def advance(by: int = 1) -> None:
        nonlocal done
        done = min(steps, done + by)

    def draw() -> None:
        nonlocal done, steps
        if ended.wait(QUIET_S):
            return
        while True:
            if poll:
                done, steps = poll()
            count = f"{done >> 20}/{steps >> 20} MiB" if in_bytes else f"{done}/{steps}"
            bar = f" [{'#' * (BAR_WIDTH * done // steps):-<{BAR_WIDTH}}] {count}" if steps else "..."
            print(f"{_ERASE}{label}{bar} {time.monotonic() - began_at:.1f} s", end="", file=sys.stderr, flush=True)
            if ended.wait(0.1):
                break
        print(_ERASE, end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield advance
        return
    painter = threading.Thread(target=draw, daemon=True)
    painter.start()
    try:
        yield advance
    finally:
        ended.set()
        painter.join()
