"""One call to one target, under its deadlines."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio

from omniroute.base.clock import Clock
from omniroute.providers.http import Disconnected, HttpClient, HttpReply, Unreachable
from omniroute.providers.roster import ModelFacts, Provider
from omniroute.routing.health import Verdict
from omniroute.spend.attempts import Outcome
from omniroute.wire.chat.request import ChatRequest
from omniroute.wire.events import BYTES_PER_TOKEN, BadReply, Usage
from omniroute.wire.provider_errors import ProviderError, read_error_body, retry_after_ms
from omniroute.wire.relay import ReplyRelay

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

    def __init__(self, request: ChatRequest, provider: Provider, model: str, declared: ModelFacts) -> None:
        self.provider = provider
        self.model = model
        self.declared = declared
        self.outcome: Outcome | None = None
        self.status: int | None = None
        self.error = ProviderError("")
        self.hint_ms: int | None = None
        self.first_output_at: float | None = None
        self.output_sent = False
        self.ending = b""
        """The last bytes for the caller, held until the attempt is settled."""
        self._request = request
        self._relay = ReplyRelay(stream=request.stream, wants_usage=request.wants_usage)
        self._request_sent = False

    async def run(
        self, http: HttpClient, headers: Mapping[str, str], clock: Clock, send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        own, shared = self.declared.timeouts, self.provider.timeouts
        body = self._request.body_for(self.model, takes_stream_options=self.provider.preset.takes_stream_options)
        try:
            with trio.move_on_after(own.first_output_s or shared.first_output_s or FIRST_OUTPUT_S) as silence:
                async with http.request(
                    "POST",
                    f"{self.provider.base_url}/chat/completions",
                    {"content-type": "application/json", **headers},
                    body,
                    connect_timeout_s=own.connect_s or shared.connect_s or CONNECT_S,
                    on_sending=self._note_sending,
                ) as reply:
                    self.status = reply.status
                    if reply.status >= 300:
                        await self._read_error(reply, clock())
                        return
                    await self._relay_reply(reply, silence, own.idle_s or shared.idle_s or IDLE_S, send)
            if silence.cancelled_caught and not self._relay.watcher.complete:
                self.outcome = self.outcome or ("idle_timeout" if self.first_output_at else "first_output_timeout")
                return
            self.ending = self._relay.finish()
            self.outcome = "answered"
        except Unreachable as error:
            self.outcome, self.error = "unreachable", ProviderError(str(error))
        except Disconnected as error:
            self.outcome, self.error = "cut", ProviderError(str(error))
        except BadReply as bad:
            self.outcome, self.error = bad.fault, ProviderError(bad.message, bad.code)
            self.status = bad.status or self.status

    async def _relay_reply(
        self, reply: HttpReply, silence: trio.CancelScope, idle_s: float, send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        relay, watcher = self._relay, self._relay.watcher
        try:
            while chunk := await reply.read():
                ready = relay.feed(chunk)
                if watcher.output_chars and self.first_output_at is None:
                    self.first_output_at = trio.current_time()
                if ready:
                    self.output_sent = True
                    silence.deadline = float("inf")  # A slow caller is not a silent provider.
                    await send(ready)
                if relay.failure:
                    raise relay.failure
                if watcher.done or watcher.complete:
                    wait_s = HANG_UP_WAIT_S if watcher.done else USAGE_WAIT_S
                    silence.deadline = trio.current_time() + min(wait_s, idle_s)
                elif watcher.output_chars:
                    silence.deadline = trio.current_time() + idle_s
        except Disconnected:
            if not watcher.complete:
                raise

    async def _read_error(self, reply: HttpReply, now_ms: int) -> None:
        self.outcome, self.hint_ms = "http_error", retry_after_ms(reply.headers, now_ms)
        with trio.move_on_after(ERROR_BODY_S), suppress(Disconnected):
            self.error = read_error_body(await reply.read_up_to(MAX_ERROR_BYTES))
        if self.hint_ms is None:
            self.hint_ms = self.error.retry_after_ms

    def _note_sending(self) -> None:
        self._request_sent = True

    def usage(self) -> tuple[Usage, bool]:
        """What to charge, and whether that is an estimate."""
        watcher = self._relay.watcher
        if watcher.usage is not None:
            return watcher.usage, False
        refused = self.outcome in ("http_error", "error_in_reply", "invalid_reply")
        if not self._request_sent or (refused and not watcher.output_chars):
            return Usage(), False
        return Usage(self._request.estimate_prompt_tokens(), -(-watcher.output_chars // BYTES_PER_TOKEN)), True

    def verdict(self) -> Verdict | None:
        """What the attempt says about the target's health. Being cancelled says nothing."""
        if self.outcome in ("deadline", "caller_left", "daemon_stopped", "internal_error"):
            return None
        if self.outcome == "answered":
            return "answered"
        if self.status == 429:
            return "rate_limited"
        return "refused" if self.status and 400 <= self.status < 500 and self.status != 408 else "failed"
