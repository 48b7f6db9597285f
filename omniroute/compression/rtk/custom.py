"""Users' own filters: read from JSON or from rtk's TOML, checked by their inline tests, and run on RE2."""

import hashlib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid, too_large
from omniroute.base.regexes import linear_regex
from omniroute.compression.failures import failing
from omniroute.compression.rtk import folds
from omniroute.compression.rtk.commands import programs

MAX_FILE_BYTES = 1 << 20
FILE_NAMES = ("filters.json", "filters.toml")
_Patterns = Annotated[tuple[str, ...], Meta(max_length=200)]
_Count = Annotated[int, Meta(ge=0)]
_ANY = msgspec.json.Decoder()
_TOML_RULES = {
    "strip_ansi": "stripAnsi",
    "replace": "replace",
    "match_output": "matchOutput",
    "strip_lines_matching": "dropPatterns",
    "keep_lines_matching": "includePatterns",
    "truncate_lines_at": "truncateLineAt",
    "head_lines": "headLines",
    "tail_lines": "tailLines",
    "max_lines": "maxLines",
    "on_empty": "onEmpty",
}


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


def load_filters(folders: Sequence[Path]) -> tuple[tuple[CustomFilter, ...], list[str]]:
    """Those that are sound, strongest first, and a message for each that is not."""
    filters: list[CustomFilter] = []
    problems: list[str] = []
    for path in (folder / name for folder in folders for name in FILE_NAMES):
        try:
            entries = _entries(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, Refusal, RecursionError) as error:
            problems.append(f"{path} is skipped: {error}")
            continue
        for number, entry in enumerate(entries, 1):
            try:
                filters.append(_checked(entry))
            except Refusal as refusal:
                name = entry.get("id") if isinstance(entry, dict) else None
                problems.append(f"{path}: the filter {name or number!r} is skipped: {refusal.message}")
    return tuple(sorted(filters, key=lambda each: -each.priority)), problems


def is_trusted(folder: Path, environ: Mapping[str, str]) -> bool:
    """A project's filters count once their hash is in its trust.json."""
    if environ.get("OMNIROUTE_RTK_TRUST_PROJECT_FILTERS") == "1":
        return True
    try:
        content = b"".join(_read(folder / name) for name in FILE_NAMES if (folder / name).exists())
        return bool(
            jsonio.decode(_ANY, jsonio.checked_text(_read(folder / "trust.json")))["filtersSha256"]
            == hashlib.sha256(content).hexdigest()
        )
    except (OSError, Refusal, LookupError, TypeError):
        return False


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise too_large("It", MAX_FILE_BYTES)
    return path.read_bytes()


def _entries(path: Path) -> list[Any]:
    if path.suffix == ".json":
        found = jsonio.decode(_ANY, jsonio.checked_text(_read(path)))
        return found if isinstance(found, list) else [found]
    document = tomllib.loads(_read(path).decode("utf-8-sig"))
    tests = jsonio.convert(document.get("tests", {}), dict[str, Any], at="tests")
    return [
        {
            "id": id,
            "label": fields.pop("description", ""),
            "match": {"commands": [fields.pop("match_command")] if "match_command" in fields else []},
            "rules": {_TOML_RULES.get(name, name): value for name, value in fields.items()},
            "tests": tests.get(id, []),
        }
        for id, fields in jsonio.convert(document.get("filters", {}), dict[str, dict[str, Any]], at="filters").items()
    ]


def _checked(entry: Any) -> CustomFilter:
    found = jsonio.convert(entry, CustomFilter)
    if not (found.match.commands or found.match.patterns):
        raise invalid("match", "needs commands or patterns")
    for field, pattern in found.regexes():
        try:
            regex(pattern)
        except ValueError as error:
            raise invalid(field, str(error)) from None
    for index, test in enumerate(found.tests):
        if test.command and not found.matches(test.command, test.input):
            raise invalid(f"tests[{index}].command", "is not matched by the filter")
        if (given := found.apply(test.input).strip()) != test.expected.strip():
            raise invalid(f"tests[{index}].expected", f"the test {test.name!r} gives {given[:200]!r}")
    return found
