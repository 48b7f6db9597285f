"""Reads users' filters from JSON or from rtk's TOML, and checks them by their inline tests."""

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid, too_large
from omniroute.compression.rtk.custom import CustomFilter, regex

MAX_FILE_BYTES = 1 << 20
FILE_NAMES = ("filters.json", "filters.toml")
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
