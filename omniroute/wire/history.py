"""What the user said in a request of any format, read without decoding the rest."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from attrs import frozen
from msgspec import Raw, Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.inbound import Inbound, head, turns_field


class _Turn(Struct):
    role: Any = None
    content: Raw = Raw(b"null")


class _Part(Struct):
    type: Any = None
    text: Any = None


_RAWS = msgspec.json.Decoder(list[Raw])
_TURN = msgspec.json.Decoder(_Turn | str)
_CONTENT = msgspec.json.Decoder(str | list[_Part])
_ANY = msgspec.json.Decoder()


@frozen
class History:
    field: str
    turns: list[Raw]
    _heads: list[_Turn]
    _text_type: str

    @classmethod
    def of(cls, request: Inbound) -> "History":
        field, text_type = turns_field(request.format), "input_text" if request.format == "responses" else "text"
        raw = request.fields[field]
        turns = _RAWS.decode(raw) if head(raw) == b"[" else [Raw(jsonio.encode({"role": "user", "content": raw}))]
        heads = [each if isinstance(each := jsonio.decode(_TURN, turn), _Turn) else _Turn() for turn in turns]
        return cls(field, turns, heads, text_type)

    def unanswered_from(self) -> int:
        """The index behind the last turn of the model or a tool."""
        roles = [each.role for each in self._heads]
        return next((at for at in range(len(roles), 0, -1) if roles[at - 1] not in ("user", "system", "developer")), 0)

    def user_texts(self) -> Iterator[tuple[int, list[str]]]:
        for index in range(len(self.turns)):
            if texts := [part.text for part in self._user_parts(index) if self._is_text(part)]:
                yield index, texts

    def question(self) -> str | None:
        """The last turn, if it is the user's and nothing but text."""
        parts = self._user_parts(-1) if self.turns else []
        return "\n".join(part.text for part in parts) if parts and all(map(self._is_text, parts)) else None

    def with_text(self, index: int, text: str) -> object:
        """That user turn, with one more part."""
        turn = jsonio.decode(_ANY, self.turns[index])
        old = turn["content"]
        parts = [{"type": self._text_type, "text": old}] if isinstance(old, str) else old
        return turn | {"content": [*parts, {"type": self._text_type, "text": text}]}

    def _user_parts(self, index: int) -> list[_Part]:
        with suppress(Refusal):
            if self._heads[index].role == "user":
                content = jsonio.decode(_CONTENT, self._heads[index].content)
                return [_Part(self._text_type, content)] if isinstance(content, str) else content
        return []

    def _is_text(self, part: _Part) -> bool:
        return part.type == self._text_type and isinstance(part.text, str) and bool(part.text.strip())
