"""Keeps one plugin's process alive, and speaks JSON lines with it."""

from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import Any, Literal, NoReturn

import msgspec
import trio
from attrs import Factory, define
from msgspec import Raw, Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, quoted
from omniroute.base.faults import as_refusal
from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.extensions import runner
from omniroute.extensions.plugins.manifest import Hook, Manifest

START_WITHIN_S = 10
FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 5
STEADY_AFTER_S = 30
_NULL = Raw(b"null")


class _Message(Struct):
    type: Literal["ready", "result"]
    hooks: list[str] = []
    id: int = 0
    result: Raw = _NULL
    error: Any = None


_MESSAGE = msgspec.json.Decoder(_Message)


@define
class _Question:
    answered: trio.Event = Factory(trio.Event)
    answer: Raw | Refusal = _NULL


class Host:
    def __init__(
        self, manifest: Manifest, clear: Callable[[], Awaitable[runner.Place]], environment: Mapping[str, str]
    ) -> None:
        """`clear` gives the place if its content is approved, and is asked before each start."""
        self.manifest = manifest
        self.fault: Refusal | None = None
        """Why the latest start failed."""
        self.stopped = trio.Event()
        self._clear = clear
        self._environment = environment
        self._tried = trio.Event()
        self._life, self._process_life = trio.CancelScope(), trio.CancelScope()
        self._outbox: trio.MemorySendChannel[bytes] | None = None
        self._questions: dict[int, _Question] = {}
        self._ids = count(1)

    async def run(self) -> None:
        """No fault of the plugin ends this."""
        pause_s = FIRST_PAUSE_S
        with self._life:
            while True:
                began_at, ending = trio.current_time(), Refusal(504, "timeout", "It was stopped while it was busy.")
                try:
                    with trio.CancelScope() as self._process_life:
                        await self._serve()
                except Exception as error:
                    ending = as_refusal(error)
                finally:
                    self._hang_up(ending)
                pause_s = FIRST_PAUSE_S if trio.current_time() - began_at > STEADY_AFTER_S else pause_s
                await trio.sleep(pause_s)
                pause_s = min(pause_s * 2, LONGEST_PAUSE_S)
        self.fault = Refusal(503, "stopped", "It was stopped.")
        self._tried.set()
        self.stopped.set()

    def stop(self) -> None:
        self._life.cancel()

    async def started(self) -> None:
        """Waits out a restart, but not the retries of a start that failed."""
        while self._outbox is None:
            if self.fault:
                raise Refusal(self.fault.status, self.fault.code, self.fault.message)
            await self._tried.wait()

    async def call(self, hook: Hook, payload: Mapping[str, Any]) -> Raw:
        """A process that misses its deadline is replaced."""
        await self.started()
        assert self._outbox is not None
        question = self._questions[id := next(self._ids)] = _Question()
        try:
            with trio.move_on_after(self.manifest.timeout_ms / 1000):
                self._outbox.send_nowait(jsonio.encode({"type": "call", "id": id, "hook": hook, "payload": payload}))
                await question.answered.wait()
                if isinstance(answer := question.answer, Refusal):
                    raise Refusal(answer.status, answer.code, answer.message)
                return answer
        finally:
            del self._questions[id]
        late = Refusal(504, "timeout", f"It did not answer within {self.manifest.timeout_ms} ms.")
        self._process_life.cancel()
        self._hang_up(late)
        raise late

    async def _serve(self) -> NoReturn:
        try:
            async with runner.running(await self._clear(), [self.manifest.main], self._environment) as child:
                await self._greet(child)
                # Requests are bounded elsewhere, and each has one call here at a time.
                self._outbox, calls = trio.open_memory_channel[bytes](float("inf"))
                self._note_start(None)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_send_all, child, calls)
                    await self._take_answers(child)
        except Exception as error:
            if self._outbox is None and not self._process_life.cancel_called:
                self._note_start(as_refusal(error))
            raise
        raise AssertionError("only a fault or a cancellation ends the answers")

    def _note_start(self, fault: Refusal | None) -> None:
        self.fault = fault
        self._tried.set()
        self._tried = trio.Event()

    async def _greet(self, child: runner.Child) -> None:
        with trio.move_on_after(START_WITHIN_S):
            ready = await _next_message(child)
            if set(ready.hooks) != set(declared := self.manifest.declared_hooks):
                message = f"It serves the hooks {ready.hooks[:10]}, but its manifest declares {declared}."
                raise Refusal(502, "start_failed", message)
            return
        raise Refusal(504, "start_failed", f"It did not say that it is ready within {START_WITHIN_S} s.")

    async def _take_answers(self, child: runner.Child) -> NoReturn:
        while True:
            message = await _next_message(child)
            if question := self._questions.get(message.id):
                failed = message.error is not None
                question.answer = Refusal(502, "hook_failed", str(message.error)[:1000]) if failed else message.result
                question.answered.set()

    def _hang_up(self, why: Refusal) -> None:
        self._outbox = None
        for question in self._questions.values():
            if not question.answered.is_set():
                question.answer = why
                question.answered.set()


async def _send_all(child: runner.Child, calls: trio.MemoryReceiveChannel[bytes]) -> None:
    """A task of its own, so that a request which is cancelled never leaves half a line."""
    async for line in calls:
        await child.send(line)


async def _next_message(child: runner.Child) -> _Message:
    while (line := await child.read(2 * MAX_MESSAGE_BYTES, one_line=True)).isspace():
        pass
    if not line:
        raise Refusal(502, "crashed", f"Its process ended. {await child.last_words()}".strip())
    try:
        return jsonio.decode(_MESSAGE, jsonio.checked_text(line))
    except Refusal:
        shown = quoted(line[:200].decode(errors="replace").strip())
        raise Refusal(
            502, "bad_message", f"It wrote {shown} to stdout, which is no message. Print to stderr."
        ) from None
