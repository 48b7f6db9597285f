"""One call to one target, under its deadlines."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import trio

from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal
from omniroute.providers.http import Disconnected, HttpClient, HttpReply
from omniroute.providers.roster import Provider, Timeouts
from omniroute.providers.tunnel import Unreachable
from omniroute.routing.health import Verdict
from omniroute.routing.plan import Candidate
from omniroute.spend.attempts import FAILURES, Outcome
from omniroute.wire.formats import Outgoing, prepare, relay_for, tidied
from omniroute.wire.inbound import Inbound
from omniroute.wire.provider_errors import ProviderError, read_error_body, retry_after_ms
from omniroute.wire.relay import ReplyRelay
from omniroute.wire.remedies import is_overflow, remedy
from omniroute.wire.reply import BYTES_PER_TOKEN, BadReply, Reply, Usage
from omniroute.wire.target import Target, Unfit

CONNECT_S = 10
FIRST_OUTPUT_S = 300
IDLE_S = 300
USAGE_WAIT_S = 10
"""How long after the model's last word the provider may take to report usage."""
HANG_UP_WAIT_S = 0.05
"""How long after the stream's end marker we wait for the HTTP reply to end too, which keeps the connection."""
ERROR_BODY_S = 2
MAX_ERROR_BYTES = 64 << 10
MAX_RECORDED_BYTES = 8 << 20


class Line(NamedTuple):
    """How a target is reached."""

    headers: Mapping[str, str]
    proxy: str | None
    timeouts: Timeouts


class Attempt:
    """Its fields are true at every moment, so one that is cancelled can be settled like any other."""

    def __init__(self, request: Inbound, candidate: Candidate, provider: Provider, target: Target) -> None:
        self.request = request
        self.candidate = candidate
        self.provider = provider
        self.target = target
        self.headers: Mapping[str, str] = {}
        self.recording: list[bytes] | None = None
        """Set it to a list, and that gets the provider's bytes. It is `None` again if they are too many."""
        self.refusal: Refusal | None = None
        """For the caller, if it was we who stopped the call."""
        self.outcome: Outcome | None = None
        self.status: int | None = None
        self.error = ProviderError("")
        self.hint_ms: int | None = None
        self.first_output_at: float | None = None
        self.output_sent = False
        self.ending = b""
        """The last bytes for the caller, held until the attempt is settled."""
        self.reply = Reply()
        self.dropped: list[str] = []
        """What the target was not sent, or if it was not called, what stood in the way."""
        self._request_sent = False
        self._outgoing: Outgoing | None = None

    def prepare(self) -> None:
        try:
            self._outgoing = prepare(self.request, self.target)
            self.dropped = self._outgoing.draft.dropped
        except Unfit as unfit:
            self.outcome, self.dropped = "unfit", [unfit.what]
            self.error = ProviderError("" if unfit.detail == unfit.what else unfit.detail)

    async def run(
        self,
        request_id: str,
        http: HttpClient,
        line: Line,
        clock: Clock,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        own, shared = line.timeouts, self.provider.timeouts
        assert self._outgoing is not None  # No local name, which would hold it for the whole stream.
        relay = relay_for(self.request, self.target, self._outgoing.draft.aliases, request_id, clock())
        self.reply = relay.reader.reply
        body = memoryview(self._outgoing.body)  # Which, unlike bytes, can be taken back from the client.
        try:
            with trio.move_on_after(own.first_output_s or shared.first_output_s or FIRST_OUTPUT_S) as silence:
                async with http.request(
                    "POST",
                    self.provider.url(self._outgoing.path),
                    {"content-type": "application/json", **line.headers, **self._outgoing.headers},
                    body,
                    connect_timeout_s=own.connect_s or shared.connect_s or CONNECT_S,
                    proxy=line.proxy,
                    on_sending=self._note_sending,
                ) as reply:
                    body.release()
                    self.status, self.headers = reply.status, reply.headers
                    if reply.status >= 300:
                        await self._read_error(reply, clock())
                        return
                    await self._relay_reply(relay, reply, silence, own.idle_s or shared.idle_s or IDLE_S, send)
            if silence.cancelled_caught and not relay.reader.complete:
                self.outcome = self.outcome or ("idle_timeout" if self.first_output_at else "first_output_timeout")
                return
            relay.complete()
            self.outcome = "answered"
            usage, estimated = self.usage()
            self.ending = relay.finish(usage, estimated=estimated)
            self.target.recall.keep(self.reply)
        except Unreachable as error:
            self.outcome, self.error = "unreachable", ProviderError(str(error))
        except Disconnected as error:
            self.outcome, self.error = "cut", ProviderError(str(error))
        except BadReply as bad:
            self.outcome, self.error = bad.fault, ProviderError(bad.message, bad.code)
            self.status = bad.status or self.status

    def reuse(self, body: bytes, usage: tuple[Usage, bool], request_id: str, now_ms: int) -> None:
        """Answers with what the target once sent for the same request, in the mode that is asked for now."""
        outgoing = prepare(self.request, self.target)
        relay = relay_for(self.request, self.target, outgoing.draft.aliases, request_id, now_ms)
        ready = relay.feed(body)
        relay.complete()
        self.ending = ready + relay.finish(usage[0], estimated=usage[1])
        self.outcome, self.reply = "reused", relay.reader.reply

    async def _relay_reply(
        self,
        relay: ReplyRelay,
        reply: HttpReply,
        silence: trio.CancelScope,
        idle_s: float,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        reader, said, size = relay.reader, self.reply, 0
        try:
            while chunk := await reply.read():
                if (size := size + len(chunk)) > MAX_RECORDED_BYTES:
                    self.recording = None
                if self.recording is not None:
                    self.recording.append(chunk)
                ready = relay.feed(chunk)
                if said.output_chars and self.first_output_at is None:
                    self.first_output_at = trio.current_time()
                if ready:
                    self.output_sent = True
                    self._outgoing = None  # There is no trying again now.
                    silence.deadline = float("inf")  # A slow caller is not a silent provider.
                    await send(ready)
                if relay.failure:
                    raise relay.failure
                if said.done or reader.complete:
                    silence.deadline = trio.current_time() + min(HANG_UP_WAIT_S if said.done else USAGE_WAIT_S, idle_s)
                elif said.output_chars:
                    silence.deadline = trio.current_time() + idle_s
        except Disconnected:
            if not reader.complete:
                raise

    async def _read_error(self, reply: HttpReply, now_ms: int) -> None:
        self.outcome, self.hint_ms = "http_error", retry_after_ms(reply.headers, now_ms)
        with trio.move_on_after(ERROR_BODY_S), suppress(Disconnected):
            self.error = read_error_body(await reply.read_up_to(MAX_ERROR_BYTES))
        if self.hint_ms is None:
            self.hint_ms = self.error.retry_after_ms
        if self.status == 400 and "API key not valid" in self.error.message:  # Gemini's way of saying 401.
            self.status = 401

    def _note_sending(self) -> None:
        self._request_sent = True

    def remedied(self) -> Target | None:
        """The target to try again with, if the provider's objection can be met."""
        if self._outgoing is None or self.status not in (400, 404, 422) or self.output_sent:
            return None
        target = remedy(self.error.message, self.target, self._outgoing.draft)
        if target is None and self.status != 404 and not is_overflow(self.error.message):
            target = tidied(self.request, self.target)
        with suppress(Unfit):
            return target if target and prepare(self.request, target).body != self._outgoing.body else None
        return None

    def usage(self) -> tuple[Usage, bool]:
        """What to charge, and whether that is an estimate."""
        if not self._request_sent:
            return Usage(), False
        reply, guessed_output = self.reply, -(-self.reply.output_chars // BYTES_PER_TOKEN)
        if reply.usage is not None:
            if reply.stop is None and guessed_output > reply.usage.output:  # It was counted only at the start.
                return reply.usage._replace(output=guessed_output), True
            return reply.usage, False
        refused = self.outcome in ("http_error", "error_in_reply", "invalid_reply")
        if refused and not reply.output_chars:
            return Usage(), False
        return Usage(self.request.estimate_prompt_tokens(), guessed_output), True

    @property
    def may_run_on(self) -> bool:
        """A provider notices a hang-up when it next writes, which for a whole reply is after all the work."""
        hung_up = self.outcome not in ("answered", "http_error", "error_in_reply", "invalid_reply")
        return self._request_sent and hung_up and not self.request.stream and self.reply.usage is None

    def verdict(self) -> Verdict | None:
        """What the attempt says about the target's health. Being cancelled says nothing."""
        if self.outcome not in FAILURES:
            return "answered" if self.outcome == "answered" else None
        if self.status in (401, 402) or (self.status == 403 and len(self.provider.keys) > 1):
            return "key_refused"  # A 403 is as often about the request, so a sole key does not rest for one.
        if self.status == 429:
            return "rate_limited"
        return "refused" if self.status and 400 <= self.status < 500 and self.status != 408 else "failed"
