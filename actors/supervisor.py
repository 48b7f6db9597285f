"""Starts children in order, restarts those that crash, and stops them in reverse order."""

import logging
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

import trio
from attrs import frozen

logger = logging.getLogger(__name__)


class Runnable(Protocol):
    def __call__(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[object]:
        """Recover state, call `task_status.started()`, then serve."""


@frozen
class RestartPolicy:
    restarts: int = 5
    window_s: float = 60
    first_delay_s: float = 0.05
    longest_delay_s: float = 5


@frozen
class Child:
    name: str
    run: Runnable
    policy: RestartPolicy = RestartPolicy()


class CrashLoop(Exception):
    """A child crashed more often than its policy allows. The last crash is the cause."""


@asynccontextmanager
async def supervised(children: Sequence[Child]) -> AsyncIterator[None]:
    """Run the body with every child started. A child may rely on those listed before it, even while stopping.

    A child that fails before its first start, or loops, takes the body and all its siblings down.
    """
    try:
        async with AsyncExitStack() as stack:
            for child in children:
                nursery = await stack.enter_async_context(trio.open_nursery())
                scope = trio.CancelScope()
                stack.callback(scope.cancel)
                await nursery.start(_keep_alive, child, scope, nursery, name=child.name)
                scope.shield = True  # From here only the callback stops it, when its turn comes.
            yield
    except BaseExceptionGroup as group:
        error = sole_error(group)
        raise error from error.__cause__


async def _keep_alive(
    child: Child, scope: trio.CancelScope, parent: trio.Nursery, *, task_status: trio.TaskStatus[None]
) -> None:
    policy = child.policy
    started = escalated = False
    crashes: list[float] = []
    with scope:
        while True:
            try:
                async with trio.open_nursery() as nursery:
                    await nursery.start(child.run, name=child.name)
                    if not started:
                        started = True
                        task_status.started()
                return
            except Exception as crash:
                if not started:
                    raise
                now = trio.current_time()
                crashes = [at for at in crashes if now - at < policy.window_s] + [now]
                if len(crashes) > policy.restarts and not escalated:
                    # It is still restarted until its turn to stop: those who stop before it may be waiting on it.
                    escalated, problem = True, f"{child.name} crashed {len(crashes)} times in {policy.window_s:g} s"
                    parent.start_soon(_escalate, problem, crash)
                else:
                    logger.exception("%s crashed and is restarted", child.name)
            await trio.sleep(min(policy.first_delay_s * 2 ** (len(crashes) - 1), policy.longest_delay_s))


async def _escalate(problem: str, crash: Exception) -> None:
    raise CrashLoop(problem) from crash


def sole_error(error: BaseException) -> BaseException:
    """Every nursery adds a group around an error. This unwraps it, if it is the only one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
