"""Takes a request from its admission, through its decision and the caches, to a settled answer."""

from functools import partial

from attrs import evolve, frozen

from eventlog import StorageError
from omniroute.access.vault import Vault
from omniroute.base.clock import new_id
from omniroute.base.errors import Refusal
from omniroute.context.recall import Recall
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.cache import ResponseCache
from omniroute.gateway.call import Answer, Call, Send, never_streamed
from omniroute.gateway.ensembles import fuse, refine
from omniroute.gateway.failure import no_answer
from omniroute.gateway.guardrails.rails import Guardrails, Watch
from omniroute.gateway.hooks import Hooks
from omniroute.gateway.journey import Journey, Services
from omniroute.gateway.shrinking import Shrinker, account
from omniroute.routing.contest import Facts
from omniroute.routing.plan import Plan
from omniroute.routing.router import Router
from omniroute.spend.attempts import RequestFailed, Traits
from omniroute.spend.rates import RateLimiter


@frozen
class Gateway:
    _services: Services
    _router: Router
    _limiter: RateLimiter
    _cache: ResponseCache
    _shrinker: Shrinker
    _recall: Recall
    _guardrails: Guardrails
    _hooks: Hooks
    _vault: Vault

    def new_request_id(self) -> str:
        return new_id("req", self._services.clock())

    async def complete(self, call: Call, send: Send = never_streamed) -> Answer:
        """Every attempt is in the log before this returns, raises a `Refusal` or is cancelled."""
        if self._hooks.is_on:
            return await self._hooks.around(call, partial(self._guarded, send=send))
        return await self._guarded(call, send)

    async def _guarded(self, call: Call, send: Send) -> Answer:
        if watch := self._guardrails.watch(call):
            return await watch.reply(partial(self._in_turn, call, watch), send)
        return await self._in_turn(call, None, send)

    async def _in_turn(self, call: Call, watch: Watch | None, send: Send) -> Answer:
        if not call.wishes.idempotency_key:
            return await self._complete(call, watch, send, None)
        async with self._cache.turn(repeat_id := self._cache.repeat_id(call)):
            return await self._complete(call, watch, send, repeat_id)

    async def _complete(self, call: Call, watch: Watch | None, send: Send, repeat_id: tuple[str, str] | None) -> Answer:
        await self._limiter.prepare(call.caller)
        facts, as_sent = self._facts(call), call.request
        call, compression = await self._shrinker.shrink(call)
        if self._recall.is_on and not call.wishes.no_memory:
            call = await self._with_memories(call)
        bridge = None
        if watch:  # Last, so that it reads what is sent, memories included.
            call = await watch.admit(call)
            if bridge := await watch.bridge():  # No target needs to be passed over for the images.
                facts = facts._replace(traits=facts.traits._replace(has_images=False))
        if call.request is not as_sent:
            facts = facts._replace(prompt_tokens=call.request.fewest_prompt_tokens())
        try:
            decided, plan = await self._router.route(call.request_id, call.caller.id, facts)
        except Refusal as refusal:  # So that a client which asks for the wrong model can be seen.
            await self._services.ledger.record([RequestFailed(call.request_id, call.caller.id, None, 0, refusal.code)])
            raise
        if decided.route.available:
            self._limiter.admit(call.caller)
        journey, code = Journey(self._services, call, decided, plan), None
        if bridge:
            journey.without_images = partial(bridge.without_images, journey)
        if compression:
            journey.with_answer = partial(account, compression)
        try:
            if attempt := await self._answer(journey, plan, send, repeat_id):
                return Answer(decided.route, attempt, [ended for _, ended in journey.tried])
            now_ms = self._services.clock()
            raise no_answer(
                decided.route, decided.facts, journey.tried, self._services.health.state, now_ms, self._vault.scrub
            )
        except Exception as error:
            fault = "storage_fault" if isinstance(error, StorageError) else "internal_error"
            code = f"http_{error.status}" if isinstance(error, Refusal) else fault
            raise
        finally:
            await journey.close(code)

    async def _with_memories(self, call: Call) -> Call:
        request, count = await self._recall.add_to(call.request, call.caller)
        call.notices["x-omniroute-memories"] = str(count)
        return evolve(call, request=request)

    async def _answer(
        self, journey: Journey, plan: Plan, send: Send, repeat_id: tuple[str, str] | None
    ) -> Attempt | None:
        call, cache, route = journey.call, self._cache, journey.route
        if repeat_id and (kept := cache.find_repeat(repeat_id, plan)):
            call.notices["x-omniroute-idempotent"] = "true"
            return await journey.reuse(kept)
        if signature := cache.signature(call, plan):
            kept = await cache.find(call, signature, plan)
            call.notices.update(
                {"x-omniroute-cache": "HIT" if kept else "MISS", "x-omniroute-cache-signature": signature}
            )
            if kept:
                call.notices["x-omniroute-cache-hit"] = "true"
                return await journey.reuse(kept)
        self._services.gauges.note_route(plan.combo, route)
        journey.records_replies = bool(signature or repeat_id)
        if journey.purse:
            await journey.purse.warn()
        match route.strategy:
            case "fusion":
                attempt = await fuse(journey, send)
            case "pipeline":
                attempt = await refine(journey, send)
            case _:
                attempt = await journey.first_answer(call.request, route.available, send)
        if attempt and signature and attempt.outcome == "answered":
            cache.keep(call, signature, attempt)
        if attempt and repeat_id:
            cache.keep_repeat(repeat_id, attempt)
        return attempt

    def _facts(self, call: Call) -> Facts:
        """A conversation is known by its client's name for the session, or else by how it opens."""
        request, wishes, tag = call.request, call.wishes, self._vault.tag
        session = wishes.session or bytes(request.fields.get("prompt_cache_key", b""))
        conversation = tag(b"%b %b" % (call.caller.id.encode(), session or request.opening_words()))
        embeddings = request.format == "embeddings"
        continues = (request.continues or bool(session)) and not embeddings
        traits = Traits(
            conversation, continues, tag(request.prefix()), request.has_images, request.has_tools, embeddings
        )
        return Facts(request.model, call.caller.reach, request.fewest_prompt_tokens(), traits, wishes.role, wishes.pack)
