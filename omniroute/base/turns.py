"""Long lists are worked through in turns with the other tasks."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import trio

T = TypeVar("T")
R = TypeVar("R")


async def in_turns(function: Callable[[T], R], items: Iterable[T], *, at_once: int = 50) -> list[R]:
    """Like `map`. Others run meanwhile, so `items` must be something that they do not change."""
    results: list[R] = []
    for item in items:
        if results and len(results) % at_once == 0:
            await trio.lowlevel.checkpoint()
        results.append(function(item))
    return results
