"""Makes a Trio run a function of its seed: the scheduler, threads and every source of randomness."""

import random
from contextlib import ExitStack
from unittest.mock import patch

import trio
from trio._core import _run
from trio.testing import MockClock

SLOW_THREADS = 0.3
THREAD_DELAYS_S = (0, 0.001, 0.03)


def run_seeded(seed, function, *arguments, is_busy=lambda: False):
    """Threads may be slow only while `is_busy`, since at other times nothing can overtake them."""
    chance = random.Random(f"threads {seed}")

    async def in_thread(work, *given, limiter=None, abandon_on_cancel=False):
        """The work is done in this thread, at some instant between the call and its return."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if not is_busy() or chance.random() > SLOW_THREADS:
            result = work(*given)
            await trio.lowlevel.cancel_shielded_checkpoint()
            return result
        with trio.CancelScope(shield=not abandon_on_cancel):
            await trio.sleep(chance.choice(THREAD_DELAYS_S))
            result = work(*given)
            await trio.sleep(chance.choice(THREAD_DELAYS_S))
            return result

    with ExitStack() as patches:
        patches.callback(random.setstate, random.getstate())
        random.seed(f"random {seed}")
        patches.enter_context(patch("secrets.token_bytes", random.Random(f"secrets {seed}").randbytes))
        patches.enter_context(patch.object(trio.to_thread, "run_sync", in_thread))
        # Trio's own switch for this purpose, which its Hypothesis plugin uses too.
        patches.enter_context(patch.object(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True))
        patches.enter_context(patch.object(_run, "_r", random.Random(f"scheduler {seed}")))
        return trio.run(function, *arguments, clock=MockClock(autojump_threshold=0))
