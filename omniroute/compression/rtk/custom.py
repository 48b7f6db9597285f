"""A user's own filter, which runs on RE2."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from omniroute.base.regexes import linear_regex
from omniroute.compression.failures import failing
from omniroute.compression.rtk import folds
from omniroute.compression.rtk.commands import programs

_Patterns = Annotated[tuple[str, ...], Meta(max_length=200)]
_Count = Annotated[int, Meta(ge=0)]


def regex(pattern: str) -> Any:
    return linear_regex(f"(?m){pattern}")


class _Part(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class _Match(_Part, frozen=True):
    commands: _Patterns = ()
    patterns: _Patterns = ()
    output_types: tuple[str, ...] = ()


class _Replace(_Part, frozen=True):
    pattern: str
    replacement: Annotated[str, Meta(max_length=1000)]


class _Verdict(_Part, frozen=True):
    pattern: str
    message: str
    unless: str | None = None


class _Rules(_Part, frozen=True):
    strip_ansi: bool = False
    filter_stderr: bool = False
    replace: Annotated[tuple[_Replace, ...], Meta(max_length=50)] = ()
    match_output: tuple[_Verdict, ...] = ()
    drop_patterns: _Patterns = ()
    include_patterns: _Patterns = ()
    collapse_patterns: _Patterns = ()
    deduplicate: bool = False
    truncate_line_at: _Count = 0
    head_lines: _Count = 0
    tail_lines: _Count = 0
    max_lines: _Count = 0
    on_empty: str = ""


class _Preserve(_Part, frozen=True):
    error_patterns: _Patterns = ()
    summary_patterns: _Patterns = ()


class _Test(Struct, frozen=True):
    input: str
    expected: str
    name: str = ""
    command: str | None = None


class CustomFilter(Struct, frozen=True):
    id: Annotated[str, Meta(min_length=1, max_length=600)]
    match: _Match
    label: str = ""
    category: str = "generic"
    priority: float = 50
    rules: _Rules = _Rules()
    preserve: _Preserve = _Preserve()
    tests: tuple[_Test, ...] = ()

    def matches(self, command: str | None, output: str) -> bool:
        spellings = [command, *programs(command)] if command else []
        return any(regex(each).search(text) for each in self.match.commands for text in spellings) or any(
            regex(each).search(output) for each in self.match.patterns
        )

    def apply(self, output: str) -> str:
        rules, text = self.rules, output.replace("\r\n", "\n")
        text = folds.without_colours(text) if rules.strip_ansi else text
        text = re.sub(r"(?m)^(?:stderr \| |stderr: |\[stderr\] )", "", text) if rules.filter_stderr else text
        lines = text.rstrip("\n").split("\n")
        for edit in rules.replace:
            lines = [_replaced(edit, line) for line in lines]
        for verdict in rules.match_output:
            whole = "\n".join(lines)
            if regex(verdict.pattern).search(whole) and not (verdict.unless and regex(verdict.unless).search(whole)):
                return verdict.message
        protected = (*self.preserve.error_patterns, *self.preserve.summary_patterns)
        lines = [line for line in lines if not _any(rules.drop_patterns, line)]
        lines = [line for line in lines if _any(rules.include_patterns, line)] if rules.include_patterns else lines
        lines = list(_collapsed(lines, rules.collapse_patterns))
        lines = folds.same_lines("\n" + "\n".join(lines)).split("\n")[1:] if rules.deduplicate else lines
        wanted = failing(lines) | {index for index, line in enumerate(lines) if _any(protected, line)}
        if at := rules.truncate_line_at:
            lines = [
                line if len(line) <= at or index in wanted else f"{line[:at]}…" for index, line in enumerate(lines)
            ]
        if (rules.max_lines or rules.head_lines or rules.tail_lines) and len(lines) > rules.max_lines:
            lines = folds.keeping(
                lines, wanted, rules.head_lines or rules.max_lines * (not rules.tail_lines), rules.tail_lines
            )
        return "\n".join(lines).strip("\n") or rules.on_empty or "(Every line was filtered out.)"

    def regexes(self) -> Iterator[tuple[str, str]]:
        """Each with the path of its field."""
        for group in ("match", "rules", "preserve"):
            for name, value in msgspec.to_builtins(getattr(self, group)).items():
                for index, each in enumerate(
                    value if isinstance(value, tuple | list) and name != "outputTypes" else ()
                ):
                    inner = (
                        {f".{key}": each[key] for key in ("pattern", "unless") if each.get(key)}
                        if isinstance(each, dict)
                        else {"": each}
                    )
                    yield from ((f"{group}.{name}[{index}]{key}", pattern) for key, pattern in inner.items())


def _any(patterns: Sequence[str], line: str) -> bool:
    return bool(patterns) and bool(regex("|".join([f"(?:{each})" for each in patterns])).search(line))


def _replaced(edit: _Replace, line: str) -> str:
    """`$1` is a group. Replacing can cost more than searching, so a line that is very long stays as it is."""

    def expand(found: Any) -> str:
        groups = dict(enumerate((found.group(0), *found.groups())))
        return re.sub(r"\$(\d|&)", lambda ref: groups.get(int(ref[1].replace("&", "0"))) or "", edit.replacement)

    return str(regex(edit.pattern).sub(expand, line)) if len(line) <= 2000 else line


def _collapsed(lines: list[str], patterns: Sequence[str]) -> Iterator[str]:
    """Of a run of matching lines, the first stays."""
    for matching, run in groupby(lines, lambda line: _any(patterns, line)):
        first, *rest = run
        yield from [f"{first} [+{len(rest)} alike]"] if matching and rest else [first, *rest]
