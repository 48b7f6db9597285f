"""Finds an earlier request that differs only in the wording of its last question."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import trio
from attrs import Factory, frozen

from omniroute.base.lru import SizedLru
from omniroute.context.embedder import Embedder
from omniroute.gateway.call import Call
from omniroute.wire.history import History

MAX_QUESTION_CHARS = 1000
"""The model reads no further, so a longer one could differ unseen."""
MOST_A_SETTING = 200
REMEMBERED_BYTES = 8 << 20
_DECISIVE = re.compile(r"\d+|[-+*/^<>=%]|\b(?:not|no|never|without)\b|n['’]t\b")
"""Embeddings hardly tell questions apart that differ in these."""


class Question(NamedTuple):
    setting: bytes
    """A digest of everything else in the request."""
    vector: Any


@frozen
class Likeness:
    _embedder: Embedder
    _asked: SizedLru[bytes, list[tuple[Any, str]]] = Factory(lambda: SizedLru(REMEMBERED_BYTES))

    async def question(self, call: Call, digest_of_rest: str) -> Question | None:
        if call.request.format == "embeddings" or (model := self._embedder.model()) is None:
            return None
        history = History.of(call.request)
        if (text := history.question()) is None or len(text) > MAX_QUESTION_CHARS:
            return None
        setting = hashlib.sha256(
            repr((call.caller.id, digest_of_rest, model.name, _DECISIVE.findall(text.lower()))).encode()
        )
        for turn in history.turns[:-1]:
            setting.update(turn)
        return Question(setting.digest(), await trio.to_thread.run_sync(model.embed, text))

    def nearest(
        self, question: Question, threshold: float, is_kept: Callable[[str], object]
    ) -> tuple[float, str] | None:
        """Its similarity, and its signature in the response cache."""
        asked = self._asked.get(question.setting) or ()
        best = max([(float(vector @ question.vector), each) for vector, each in asked if is_kept(each)], default=None)
        return best if best and best[0] >= threshold else None

    def note(self, question: Question, signature: str) -> None:
        asked = [*(self._asked.get(question.setting) or ()), (question.vector, signature)][-MOST_A_SETTING:]
        self._asked.put(question.setting, asked, len(asked) * question.vector.nbytes)
