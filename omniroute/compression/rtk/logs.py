"""Folds the lines of a log that repeat one another into their first and last, with a count."""

import re
from collections import Counter, defaultdict

from omniroute.compression.failures import failing

LEAST_OF_AN_EVENT = 8
_VARYING = b"0123456789abcdef"
_LOG_LINE = re.compile(r"""\b(?:INFO|DEBUG|TRACE|NOTICE|WARN|WARNING|ERROR)\b|\[(?:info|debug)\]|\blevel"?[=:]""")
_REQUEST = re.compile(r"""\b(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) /\S*+(?: HTTP/[\d.]++)?+"?+ ([23])\d\d\b""")
_ROUTINE = re.compile(r"""\b(?:INFO|DEBUG|TRACE|LOG)\b|(?:\[|level["=: ]{1,4}+)(?:info|debug|trace|[123]0)\b""")
_MESSAGE = re.compile(r"""\b(?:msg|message|event)"?+[=:] ?+"([^"]{0,200}+)""")
_WORD = re.compile(r"(?<![^ ])[A-Za-z]{2,}+(?=:? )")
_BAD_NUMBER = re.compile(
    r"""[ =:"(\[](?:[45]\d\d(?![\w.,:])|dead\b|bad\b"""
    r"""|(?:code|rc|exit|signal|status)["=: ]{1,3}+-?[1-9]|level": ?[4-6]0)"""
)
_GOOD_STATUS = re.compile(
    r"""(?:HTTP/[\d.]++"?+ |status(?:_?[cC]ode)?+["=: ]{1,3}+|(?:GET|POST|PUT|DELETE) \S++ )[23]\d\d\b"""
)
_CHANGE_OR_TOTAL = re.compile(r"\b(?:deleted|removed|dropped|renamed|moved|overwrote|wrote|total)[: ]", re.IGNORECASE)
_BAD_LEVEL = re.compile(r"[EWF]\d{4} ")
_NUMBER = re.compile(r"(?<=[ =:])\d[\d.]*+[a-z%]*+")
_TIME = re.compile(r"\d\d:\d\d:\d\d[\d.,]*+")
USUAL_SHARE = 0.9
"""Where so many lines have the same number, those with another stay."""
ODD_LENGTH = 3
"""A line so much longer than the rest of its kind holds a number that is a hundred times theirs, or more."""


def log_lines(text: str, least: int = 3, *, any_line: bool = False) -> str:
    """Routine lines are alike if they differ only in numbers and ids, or if many tell of the same event. Lines that
    report trouble are alike only if they differ in nothing but the time."""
    lines = [*text.split("\n"), ""]
    shapes = defaultdict(list)
    for index, shape in enumerate(text.encode(errors="replace").translate(None, _VARYING).split(b"\n")):
        if lines[index][:1] not in " \t":
            shapes[shape].append(index)
    events: dict[object, list[list[int]]] = defaultdict(list)
    for shape, members in shapes.items():
        first = lines[members[0]][:400]
        event = _event(first)
        repeats = len(members) > least and (
            _LOG_LINE.search(first) or "HTTP/" in first or (any_line and _TIME.search(first))
        )
        if (event or repeats) and not _CHANGE_OR_TOTAL.search(first):
            events[event or shape].append(members)
    kept: list[str | None] = [*lines[:-1]]
    for groups in events.values():
        as_one = len(groups) > least and sum(map(len, groups)) >= LEAST_OF_AN_EVENT
        for members in [sorted(index for own in groups for index in own)] if as_one else groups:
            for alike in _sorted_out(lines, members) if len(members) > least else ():
                if len(alike) > least:
                    _fold(lines, alike, kept, by_length=not as_one)
    return "\n".join([line for line in kept if line is not None])


def _event(line: str) -> tuple[str, ...] | None:
    """For a line that calls itself routine: its level, and its message's name or first words."""
    if request := _REQUEST.search(line):
        return request.groups()
    if (level := _ROUTINE.search(line)) is None:
        return None
    named = _MESSAGE.search(line)
    return level[0], *_WORD.findall(f"{named[1]} " if named else line[level.end() :])[:2]


def _sorted_out(lines: list[str], members: list[int]) -> list[list[int]]:
    """A line that heads a stack or other detail is alike with none."""
    members = [index for index in members if not lines[index + 1].startswith((" ", "\t", "Traceback"))]
    kinds, troubled = defaultdict(list), failing([lines[index] for index in members])
    for number, index in enumerate(members):
        line = lines[index]
        bad = (
            number in troubled or _BAD_LEVEL.match(line) or (_BAD_NUMBER.search(line) and not _GOOD_STATUS.search(line))
        )
        kinds[_TIME.sub("", line) if bad else ""].append(index)
    return list(kinds.values())


def _fold(lines: list[str], alike: list[int], kept: list[str | None], *, by_length: bool) -> None:
    usual = sorted([len(lines[index]) for index in alike])[len(alike) * 9 // 10 - 1]
    folded = [index for index in alike[1:-1] if not by_length or len(lines[index]) < usual + ODD_LENGTH]
    for word in _usual_numbers([lines[index] for index in alike[:: len(alike) // 3][:3]]) if by_length else ():
        if len(having := [index for index in folded if word in lines[index]]) >= len(folded) * USUAL_SHARE:
            folded = having
    if folded:
        kept[alike[0]] = f"{lines[alike[0]]} [+{len(folded)} alike]"
        for index in folded:
            kept[index] = None


def _usual_numbers(sample: list[str]) -> list[str]:
    counts = Counter(number for line in sample for number in dict.fromkeys(_NUMBER.findall(_TIME.sub("", line[:400]))))
    return [number for number, count in counts.items() if count > 1]
