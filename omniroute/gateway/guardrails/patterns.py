"""Many patterns in one linear pass over a text."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

_ESCAPED_LETTER = re.compile(rb"\\u(?:00[c-fC-F]|01[0-9a-fA-F])[0-9a-fA-F]")
_ESCAPED_OTHER = re.compile(rb"\\u[0-9a-fA-F]{4}")


class Patterns:
    """In RE2's syntax, over UTF-8. Nothing is loaded or compiled until it is used."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._sources = [source.encode() for source in sources]

    def found_in(self, text: bytes) -> list[int]:
        return sorted(self._all.Match(text) or ())

    @cached_property
    def each(self) -> list[Any]:
        import re2

        return [re2.compile(source) for source in self._sources]

    @cached_property
    def _all(self) -> Any:
        import re2

        options = re2.Options()
        options.max_mem = 32 << 20
        together = re2.Set.SearchSet(options)
        for source in self._sources:
            together.Add(source)
        together.Compile()
        return together


def without_escapes(text: bytes) -> bytes:
    """Of the same length. In JSON or code within a text, the `n` of an escaped line end is no part of a word."""
    if b"\\" not in text:
        return text
    for escape, blank in ((b"\\\\", b"||"), (b"\\n", b"\n\n"), (b"\\r", b"\n\n"), (b"\\t", b"  ")):
        text = text.replace(escape, blank)
    return _ESCAPED_OTHER.sub(b" " * 6, _ESCAPED_LETTER.sub(b"x" * 6, text)) if b"\\u" in text else text
