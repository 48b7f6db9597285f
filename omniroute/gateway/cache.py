"""Replies kept in memory, for a request that is repeated: the response cache and idempotency keys."""

import hashlib
from collections import Counter
from collections.abc import Set
from typing import Any
from weakref import WeakValueDictionary

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.access.keys import MAX_KEYS
from omniroute.access.settings import Settings
from omniroute.base.clock import HOUR_MS, Clock
from omniroute.base.lru import SizedLru
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.call import Call
from omniroute.gateway.likeness import Likeness
from omniroute.providers.roster import Provider
from omniroute.routing.plan import Candidate, Plan
from omniroute.wire.reply import Usage
from omniroute.wire.target import Target

MAX_BYTES = 32 << 20
MAX_ENTRIES = 10_000
MAX_REPEAT_BYTES = 8 << 20
MAX_REPEATS = 5000
FRESH_FOR_MS = HOUR_MS
IDEMPOTENT_FOR_MS = 5000
_IRRELEVANT = frozenset(
    {"stream", "stream_options", "user", "safety_identifier", "prompt_cache_key", "client_metadata"}
)


@frozen
class Kept:
    """A provider's own bytes, from which the reply can be made again in either mode."""

    model: str
    candidate: Candidate
    provider: Provider
    target: Target
    body: bytes
    usage: tuple[Usage, bool]
    at_ms: int

    @classmethod
    def of(cls, attempt: Attempt, now_ms: int) -> "Kept":
        body = b"".join(attempt.recording or ())
        return cls(
            attempt.request.model, attempt.candidate, attempt.provider, attempt.target, body, attempt.usage(), now_ms
        )


class ResponseCache:
    """Entries are found by their caller's id and a signature."""

    def __init__(self, settings: Settings, likeness: Likeness, clock: Clock) -> None:
        self._likeness = likeness
        self._settings = settings
        self._clock = clock
        self._answers = SizedLru[tuple[str, str], Kept](MAX_BYTES, max_entries=MAX_ENTRIES)
        self._repeats = SizedLru[tuple[str, str], Kept](MAX_REPEAT_BYTES, max_entries=MAX_REPEATS)
        self._turns = WeakValueDictionary[tuple[str, str], trio.Lock]()
        self._counts: dict[str, Counter[str]] = {}

    def signature(self, call: Call, plan: Plan) -> str | None:
        """`None` unless the request may be cached."""
        mode, request = plan.combo.config.cache if plan.combo else "deterministic", call.request
        wanted = mode == "always" or (
            mode == "deterministic" and (request.value("temperature") == 0 or _threshold(plan))
        )
        if not (wanted and self._settings.state.response_cache) or call.wishes.no_cache:
            return None
        return _digest(call, plan.combo and (plan.combo.id, plan.combo.updated_ms))

    async def find(self, call: Call, signature: str, plan: Plan) -> Kept | None:
        kept = self._fresh(call, signature, plan) or await self._find_similar(call, signature, plan)
        saved = kept.usage[0].prompt + kept.usage[0].output if kept else 0
        self._counts.setdefault(call.caller.id, Counter()).update(
            {"hits" if kept else "misses": 1, "tokensSaved": saved}
        )
        if len(self._counts) > MAX_KEYS:  # Only once keys have been removed.
            del self._counts[next(iter(self._counts))]
        return kept

    def keep(self, call: Call, signature: str, attempt: Attempt) -> None:
        has_output = attempt.reply.output_chars or call.request.format == "embeddings"
        if attempt.recording is not None and attempt.reply.stop in ("end", "tool_calls") and has_output:
            kept = Kept.of(attempt, self._clock())
            self._answers.put((call.caller.id, signature), kept, len(kept.body))

    def repeat_id(self, call: Call) -> tuple[str, str]:
        return call.caller.id, _digest(call, call.wishes.idempotency_key)

    def turn(self, repeat_id: tuple[str, str]) -> trio.Lock:
        """A repeat that comes while the first still runs waits for its answer."""
        return self._turns.setdefault(repeat_id, trio.Lock())

    def find_repeat(self, repeat_id: tuple[str, str], plan: Plan) -> Kept | None:
        return self._usable(self._repeats.get(repeat_id), plan, IDEMPOTENT_FOR_MS)

    def keep_repeat(self, repeat_id: tuple[str, str], attempt: Attempt) -> None:
        if attempt.recording is not None:
            kept = Kept.of(attempt, self._clock())
            self._repeats.put(repeat_id, kept, len(kept.body))

    def flush(self, caller: Caller, signature: str | None, model: str | None) -> int:
        def wanted(id: tuple[str, str], kept: Kept) -> bool:
            if signature is not None:
                return id[1] == signature
            return model in (None, kept.model, kept.candidate.target, kept.candidate.model)

        doomed = self._answers.keys_where(lambda id, kept: _may_see(caller, id[0]) and wanted(id, kept))
        for id in doomed:
            self._answers.remove(id)
        return len(doomed)

    def counts(self, caller: Caller) -> Counter[str]:
        return sum((own for id, own in self._counts.items() if _may_see(caller, id)), Counter[str]())

    def stats(self, caller: Caller) -> dict[str, Any]:
        def live(entries: SizedLru[tuple[str, str], Kept], for_ms: int) -> int:
            since_ms = self._clock() - for_ms
            return len(entries.keys_where(lambda id, kept: _may_see(caller, id[0]) and kept.at_ms > since_ms))

        counts = self.counts(caller)
        asked = counts["hits"] + counts["misses"]
        return {
            "semanticCache": {
                "memoryEntries": live(self._answers, FRESH_FOR_MS),
                "dbEntries": 0,
                **{name: counts[name] for name in ("hits", "misses", "tokensSaved")},
                "hitRate": f"{100 * counts['hits'] / asked:.1f}" if asked else None,
            },
            "idempotency": {"activeKeys": live(self._repeats, IDEMPOTENT_FOR_MS), "windowMs": IDEMPOTENT_FOR_MS},
            "config": {"semanticCacheEnabled": self._settings.state.response_cache},
        }

    async def _find_similar(self, call: Call, signature: str, plan: Plan) -> Kept | None:
        if not (plan.combo and (threshold := _threshold(plan))):
            return None
        rest = _digest(call, (plan.combo.id, plan.combo.updated_ms), {"messages", "input"})
        if (question := await self._likeness.question(call, rest)) is None:
            return None
        if near := self._likeness.nearest(question, threshold, lambda each: self._fresh(call, each, plan)):
            call.notices["x-omniroute-cache-similarity"] = f"{near[0]:.3f}"
            return self._fresh(call, near[1], plan)
        self._likeness.note(question, signature)
        return None

    def _fresh(self, call: Call, signature: str, plan: Plan) -> Kept | None:
        return self._usable(self._answers.get((call.caller.id, signature)), plan, FRESH_FOR_MS)

    def _usable(self, kept: Kept | None, plan: Plan, for_ms: int) -> Kept | None:
        """Only while its target is still one that this request may go to."""
        if kept is None or self._clock() >= kept.at_ms + for_ms or plan.roster.get(kept.provider.name) != kept.provider:
            return None
        return kept if any(each[:3] == kept.candidate[:3] and not each.skipped for each in plan.candidates) else None


def _may_see(caller: Caller, caller_id: str) -> bool:
    return caller.sees_everyone or caller.id == caller_id


def _threshold(plan: Plan) -> float | None:
    return plan.combo.config.similarity_threshold if plan.combo else None


def _digest(call: Call, salt: object, left_out: Set[str] = frozenset()) -> str:
    request = call.request
    digest = hashlib.sha256(repr((salt, request.format, request.headers, call.wishes.role, call.wishes.pack)).encode())
    for name in sorted(
        request.fields.keys() - _IRRELEVANT - left_out - ({"metadata"} if request.format == "anthropic" else set())
    ):
        digest.update(repr((name, len(request.fields[name]))).encode())
        digest.update(request.fields[name])
    return digest.hexdigest()
