"""Tells the lines that report trouble, which no built-in rule may fold as routine."""

import re

_STEMS = (
    *("err", "fail", "fatal", "panic", "exception", "traceback", "warn", "crit", "severe", "denied", "refus", "reject"),
    *("declin", "cannot", "can't", "could not", "couldn't", "unable", "timeout", "timed out", "abort", "kill", "crash"),
    *("invalid", "missing", "not found", "unhealthy", "unavailab", "unreachab", "deprecat", "conflict", "vulnerab"),
    *("retry", "exceed", "corrupt", "oom", "segfault", "mismatch", "expired", "unauthori", "forbidden", "yanked"),
)
_WORD = re.compile(
    # Not inside a package's name or a path, and not a count or field that says there is none.
    rf"(?<![a-z/@-])(?<!\b0 )(?:{'|'.join(_STEMS)})[a-z]{{0,12}}+(?![a-z/-]|\.[a-z])"
    r"""(?!["=: ]{1,4}+(?:null|0|false|none|nil|\[\])(?![\w.])|": ?"")|(?<=[a-z])(?:error|exception)\b"""
)


def has_failure_word(line: str) -> bool:
    return bool(_WORD.search(line.lower()))


def failing(lines: list[str]) -> set[int]:
    """The indexes of those with such a word. A regex over every line would cost ten times as much."""
    text, found = "\n".join(lines).lower(), set[int]()
    for stem in _STEMS:
        index, start = 0, 0
        while (at := text.find(stem, start)) >= 0:
            index += text.count("\n", start, at)
            found.add(index)
            if (start := text.find("\n", at)) < 0:
                break
    return {index for index in found if has_failure_word(lines[index])}
