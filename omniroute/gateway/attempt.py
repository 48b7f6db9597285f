"""One call to one target, under its deadlines."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio
from attrs import evolve

from omniroute.base.clock import Clock
from omniroute.providers.http import Disconnected, HttpClient, HttpReply, Unreachable
from omniroute.providers.roster import ModelFacts, Provider
from omniroute.routing.health import Verdict
from omniroute.spend.attempts import Outcome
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


class Attempt:
    """Its fields are true at every moment, so one that is cancelled can be settled like any other."""

    def __init__(self, request: Inbound, provider: Provider, target: Target, declared: ModelFacts) -> None:
        self.provider = provider
        self.target = target
        self.declared = declared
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
        """What the target was not sent, or if it is unfit, what it cannot take."""
        self._request = request
        self._request_sent = False
        self._outgoing: Outgoing | None = None
        try:
            self._outgoing = prepare(request, target)
            self.dropped = self._outgoing.draft.dropped
        except Unfit as unfit:
            self.outcome, self.dropped = "unfit", [unfit.what]
            self.error = ProviderError("" if unfit.detail == unfit.what else unfit.detail)

    async def run(
        self,
        request_id: str,
        http: HttpClient,
        headers: Mapping[str, str],
        clock: Clock,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        own, shared, outgoing = self.declared.timeouts, self.provider.timeouts, self._outgoing
        assert outgoing is not None
        relay = relay_for(self._request, self.target, outgoing.draft.aliases, request_id, clock())
        self.reply = relay.reader.reply
        try:
            with trio.move_on_after(own.first_output_s or shared.first_output_s or FIRST_OUTPUT_S) as silence:
                async with http.request(
                    "POST",
                    self.provider.url(outgoing.path),
                    {"content-type": "application/json", **headers, **outgoing.headers},
                    outgoing.body,
                    connect_timeout_s=own.connect_s or shared.connect_s or CONNECT_S,
                    on_sending=self._note_sending,
                ) as reply:
                    self.status = reply.status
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

    async def _relay_reply(
        self,
        relay: ReplyRelay,
        reply: HttpReply,
        silence: trio.CancelScope,
        idle_s: float,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        reader, said = relay.reader, self.reply
        try:
            while chunk := await reply.read():
                ready = relay.feed(chunk)
                if said.output_chars and self.first_output_at is None:
                    self.first_output_at = trio.current_time()
                if ready:
                    self.output_sent = True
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

    def retry(self) -> "Attempt | None":
        """The same call without what the provider objected to, if it said what that was."""
        if self._outgoing is None or self.status not in (400, 404, 422) or self.output_sent:
            return None
        target = remedy(self.error.message, self.target, self._outgoing.draft)
        if target is None and self.status != 404 and not is_overflow(self.error.message):
            target = tidied(self._request, self.target)
        again = target and Attempt(self._request, self.provider, target, self.declared)
        return again if again and again._outgoing and again._outgoing.body != self._outgoing.body else None

    def usage(self) -> tuple[Usage, bool]:
        """What to charge, and whether that is an estimate."""
        reply, guessed_output = self.reply, -(-self.reply.output_chars // BYTES_PER_TOKEN)
        if reply.usage is not None:
            if reply.stop is None and guessed_output > reply.usage.output:  # It was counted only at the start.
                return evolve(reply.usage, output=guessed_output), True
            return reply.usage, False
        refused = self.outcome in ("http_error", "error_in_reply", "invalid_reply")
        if not self._request_sent or (refused and not reply.output_chars):
            return Usage(), False
        return Usage(self._request.estimate_prompt_tokens(), guessed_output), True

    def verdict(self) -> Verdict | None:
        """What the attempt says about the target's health. Being cancelled says nothing."""
        if self.outcome in ("unfit", "deadline", "caller_left", "daemon_stopped", "internal_error"):
            return None
        if self.outcome == "answered":
            return "answered"
        if self.status == 429:
            return "rate_limited"
        return "refused" if self.status and 400 <= self.status < 500 and self.status != 408 else "failed"
