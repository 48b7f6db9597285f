"""The guardrails' place in a request. None catches its own faults, so one that fails ends the request."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import Factory, define, evolve, frozen

from eventlog import EventLog
from omniroute.base.errors import Refusal
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.call import Answer, Call, Send
from omniroute.gateway.guardrails import injection, pii
from omniroute.gateway.guardrails.replies import ReplyMask
from omniroute.gateway.guardrails.screen import Screen, off_the_loop
from omniroute.gateway.guardrails.settings import GuardrailSettings, Values
from omniroute.gateway.guardrails.vision import MEMORY_BYTES, Bridge, Descriptions, bridge_facts
from omniroute.routing.router import Router
from omniroute.routing.violations import Action, Guardrail, Violated
from omniroute.spend.attempts import RequestFailed
from omniroute.wire.inbound import Inbound

logger = logging.getLogger(__name__)
BLOCKED = "SECURITY_001"
HEADER = "x-omniroute-guardrails"
_ALL_OFF = Values()
_ACTIONS: dict[str, Action] = {"warn": "warned", "mask": "masked"}


@frozen
class Guardrails:
    settings: GuardrailSettings
    log: EventLog
    router: Router
    screen: Screen = Factory(Screen)
    descriptions: Descriptions = Factory(lambda: Descriptions(MEMORY_BYTES))

    def watch(self, call: Call) -> "Watch | None":
        """`None` while all are off."""
        return None if self.settings.state == _ALL_OFF else Watch(self, self.settings.state, call)

    async def masked(self, request: Inbound, caller_id: str) -> Inbound:
        """For a request that a provider sees and no model answers."""
        if self.settings.state.pii_requests != "mask":
            return request
        return (await self.screen.read(request, caller_id, for_pii=True, for_injection=False)).masked


async def try_text(text: str) -> dict[str, Any]:
    """What the guardrails make of a text, whether they are on or not. Nothing is recorded."""
    counts = Counter[str]()
    masked, classes = await trio.to_thread.run_sync(lambda: (pii.mask(text, counts), injection.classes_in(text)))
    return {"masked": masked, "pii": counts, "injection": sorted(classes), "blocks": bool(classes & injection.SEVERE)}


@define
class Watch:
    """Over one request, under the settings that it began with."""

    _rails: Guardrails
    _values: Values
    _call: Call
    _noted: dict[Guardrail, Counter[str]] = Factory(dict)

    async def admit(self, call: Call) -> Call:
        """The call as it may be routed."""
        began_at = trio.current_time()
        try:
            return evolve(call, request=await self._screened(call.request))
        except Refusal as refusal:
            took_ms = round((trio.current_time() - began_at) * 1000)
            await self._record(RequestFailed(call.request_id, call.caller.id, None, took_ms, refusal.code))
            raise

    async def bridge(self) -> Bridge | None:
        """`None` unless the bridge's model is well, and open to the caller's key."""
        rails, model = self._rails, self._values.vision_bridge_model
        if model and self._call.request.has_images:
            with suppress(Refusal):
                facts = bridge_facts(model, self._call.caller.reach)
                if candidates := rails.router.preview(await rails.router.world(), facts).route.available:
                    most_new = self._values.vision_bridge_max_images
                    return Bridge(model, candidates, most_new, rails.descriptions, self._screened)
        return None

    async def reply(self, complete: Callable[[Send], Awaitable[Answer]], send: Send) -> Answer:
        mode, request = self._values.pii_replies, self._call.request
        if mode == "off" or request.format == "embeddings":
            return await complete(send)
        mask: ReplyMask | None = None

        async def masked(attempt: Attempt, data: bytes) -> bytes:
            nonlocal mask
            mask = mask or ReplyMask(request.format, signed_thoughts=attempt.target.kind == "anthropic")
            changed = await off_the_loop(partial(mask.stream if request.stream else mask.whole, data), len(data))
            return changed if mode == "mask" else data

        async def send_masked(attempt: Attempt, data: bytes) -> None:
            await send(attempt, await masked(attempt, data))

        try:
            answer = await complete(send_masked)
            answer.attempt.ending = await masked(answer.attempt, answer.attempt.ending)
            return answer
        finally:
            await self._note("pii-replies", _ACTIONS[mode], mask.counts if mask else {})

    async def _screened(self, request: Inbound) -> Inbound:
        masking, watching = self._values.pii_requests, self._values.injection
        for_pii, for_injection = masking != "off", watching != "off" and request.format != "embeddings"
        if not (for_pii or for_injection):
            return request
        try:
            found = await self._rails.screen.read(
                request, self._call.caller.id, for_pii=for_pii, for_injection=for_injection
            )
        except Refusal:
            raise
        except Exception as error:  # Its text may quote the request.
            logger.error("a request is refused, after a %s in a guardrail", type(error).__name__)
            raise Refusal(500, "guardrail_failed", "A guardrail failed, so the request was not sent.") from None
        if watching == "block" and (severe := sorted(injection.SEVERE.intersection(found.injections))):
            await self._note("prompt-injection", "blocked", found.injections)
            message = (
                f"Blocked as a possible prompt injection ({', '.join(severe)}). The text may be in a tool result or "
                "an earlier turn: take it out, or start a new conversation."
            )
            raise Refusal(400, BLOCKED, message)
        await self._note("prompt-injection", "warned", found.injections)
        if found.pii:
            await self._note("pii-requests", _ACTIONS[masking], found.pii)
        return found.masked if masking == "mask" else request

    async def _note(self, guardrail: Guardrail, action: Action, counts: Mapping[str, int]) -> None:
        """A request is read again once its images are described, and only what that adds is news."""
        if counts and (new := Counter(counts) - self._noted.setdefault(guardrail, Counter())):
            call = self._call
            self._noted[guardrail] += new
            call.notices[HEADER] = ", ".join(self._noted)
            await self._record(Violated(call.request_id, call.caller.id, guardrail, action, dict(sorted(new.items()))))

    async def _record(self, event: object) -> None:
        with trio.CancelScope(shield=True):
            await self._rails.log.append([event])
