"""Masks a reply as its caller gets it, so it is all one whether it was translated, passed through or cached."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from omniroute.base import jsonio
from omniroute.gateway.guardrails import pii
from omniroute.wire.inbound import Format
from omniroute.wire.prompt import Json, objects
from omniroute.wire.reply import OBJECT, Frame
from omniroute.wire.sse import SseParser, encode_frames

_CHAT_TEXTS = ("reasoning_content", "reasoning", "content", "refusal")
_SAID = frozenset({
    *_CHAT_TEXTS, "text", "thinking", "cited_text", "transcript", "choices", "message", "delta", "audio", "response",
    "output", "item", "part", "summary", "content_block", "citation", "citations",
})  # fmt: skip
"""The names that lead to a model's words. None leads into a tool call, which has to run as it was written."""
_RESPONSES_TEXTS = ("output_text", "refusal", "reasoning_text", "reasoning", "reasoning_summary_text")
_RESPONSES_DELTAS = frozenset(f"response.{name}.delta" for name in _RESPONSES_TEXTS)


class _Channel(NamedTuple):
    """One text that is being streamed."""

    masker: pii.Masker
    event_for: Callable[[str], Json]


class ReplyMask:
    def __init__(self, format: Format, *, signed_thoughts: bool) -> None:
        self._step = {"openai": self._chat, "anthropic": self._messages, "responses": self._responses}[format]
        self._said = _SAID - {"thinking"} if signed_thoughts else _SAID
        self._parser = SseParser()
        self._channels: dict[tuple[str, str], _Channel] = {}
        self._in_pieces = Counter[str]()
        self._in_whole = Counter[str]()
        self._events_added = 0

    @property
    def counts(self) -> Counter[str]:
        """The end of a Responses stream repeats what its deltas said."""
        return self._in_pieces | self._in_whole

    def whole(self, body: bytes) -> bytes:
        masked = self._masked(jsonio.decode(OBJECT, body), self._in_whole)
        return jsonio.encode(masked) if self._in_whole else body

    def stream(self, data: bytes) -> bytes:
        frames: list[Frame] = []
        for name, payload in self._parser.feed(data):
            if payload == b"[DONE]":
                frames += [*((None, jsonio.encode(each)) for each in self._flush(lambda key: True)), (None, payload)]
                continue
            *added, own = self._step(jsonio.decode(OBJECT, payload))
            if isinstance(number := own.get("sequence_number"), int):
                for offset, each in enumerate([*added, own], self._events_added):
                    each["sequence_number"] = number + offset
            self._events_added += len(added)
            frames += [(name and each["type"].encode(), jsonio.encode(each)) for each in added]
            frames.append((name, jsonio.encode(own)))
        return encode_frames(frames)

    def _chat(self, event: Json) -> list[Json]:
        added = []
        for choice in objects(event.get("choices")):
            added += self._chat_choice({name: each for name, each in event.items() if name != "usage"}, choice)
        return [*added, event]

    def _chat_choice(self, chunk: Json, choice: Json) -> list[Json]:
        index, delta = choice.get("index", 0), found if isinstance(found := choice.get("delta"), dict) else {}
        ends = bool(choice.get("finish_reason") or delta.get("tool_calls"))
        answering, texts = bool(delta.get("content")), {}

        def event_for(name: str) -> Callable[[str], Json]:
            return lambda text: chunk | {"choices": [{"index": index, "delta": {name: text}, "finish_reason": None}]}

        for name in _CHAT_TEXTS:
            if isinstance(delta.get(name), str):
                key, last = (str(index), name), ends or (answering and name.startswith("reasoning"))
                texts[name] = self._feed(key, delta.pop(name), event_for(name), last)
        choice |= self._masked(choice, self._in_pieces)
        if texts:
            choice["delta"] |= texts
        return self._flush(lambda key: key[0] == str(index) and (ends or (answering and "reasoning" in key[1])))

    def _messages(self, event: Json) -> list[Json]:
        kind, index = event.get("type"), event.get("index")
        holder = event.get("delta") or event.get("content_block")
        for name in ("text", "thinking"):
            if name in self._said and isinstance(holder, dict) and isinstance(holder.get(name), str):
                blank = {"type": "content_block_delta", "index": index}

                def event_for(text: str, name: str = name, blank: Json = blank) -> Json:
                    return blank | {"delta": {"type": f"{name}_delta", name: text}}

                holder[name] = self._feed((str(index), name), holder[name], event_for)
                return [event]
        ended = self._flush(
            lambda key: (
                kind in ("message_delta", "message_stop") or (kind, key[0]) == ("content_block_stop", str(index))
            )
        )
        return [*ended, event if kind == "message_delta" else self._masked(event, self._in_pieces)]

    def _responses(self, event: Json) -> list[Json]:
        kind, index = str(event.get("type")), str(event.get("output_index"))
        subject, _, stage = kind.rpartition(".")
        if stage == "delta":
            if kind in _RESPONSES_DELTAS and isinstance(event.get("delta"), str):
                event |= {"logprobs": []} if event.get("logprobs") else {}
                event["delta"] = self._feed((index, subject), event["delta"], lambda text: event | {"delta": text})
            return [event]
        is_last = kind in ("response.completed", "response.incomplete", "response.failed")
        ended = self._flush(lambda key: is_last or (stage == "done" and (key[0] == index or key[1] == subject)))
        return [*ended, self._masked(event, self._in_whole if is_last else Counter())]

    def _feed(self, key: tuple[str, str], piece: str, event_for: Callable[[str], Json], last: bool = False) -> str:
        if key not in self._channels:
            self._channels[key] = _Channel(pii.Masker(self._in_pieces), event_for)
        masker = self._channels[key].masker
        return masker.close(piece) if last else masker.feed(piece)

    def _flush(self, has_ended: Callable[[tuple[str, str]], bool]) -> list[Json]:
        """Events for what was still held back."""
        ended = [self._channels.pop(key) for key in list(self._channels) if has_ended(key)]
        return [each.event_for(text) for each in ended if (text := each.masker.close())]

    def _masked(self, value: Any, counts: Counter[str]) -> Any:
        if isinstance(value, str):
            return pii.mask(value, counts)
        if isinstance(value, list):
            return [self._masked(each, counts) for each in value]
        if not isinstance(value, dict):
            return value
        masked = {name: self._masked(each, counts) if name in self._said else each for name, each in value.items()}
        if logprobs := value.get("logprobs"):  # They spell the text out again.
            masked["logprobs"] = [] if isinstance(logprobs, list) else None
        return masked
