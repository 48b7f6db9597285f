"""Chooses the filters for a tool's output, and runs them."""

import re
import tomllib
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Literal, NamedTuple

from attrs import frozen

from omniroute.compression.failures import failing
from omniroute.compression.rtk import folds, layouts, logs
from omniroute.compression.rtk.commands import programs
from omniroute.compression.rtk.custom import CustomFilter
from omniroute.compression.rtk.records import fold_json

Intensity = Literal["minimal", "standard", "aggressive"]
AGGRESSIVE_LINES = 120
_BARS = r" *+(?:[━█▏▎▍▌▋▊▉╸╺ ]{12}|\d{1,3}%\|)[^\n]{0,160}?\d"
_LOG_SIGN = re.compile(r"\n.{0,60}?\d\d:\d\d:\d\d.{0,40}?(?:INFO|DEBUG|info)\b")


class Options(NamedTuple):
    intensity: Intensity = "standard"
    least_repeats: int = 3
    most_lines: int = 0
    target_ratio: float = 0.7
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()
    custom: tuple[CustomFilter, ...] = ()

    def allows(self, id: str) -> bool:
        return id not in self.disabled and (not self.enabled or id in self.enabled)


@frozen(eq=False, slots=False)
class Filter:
    """An entry of filters.toml, which says what each field means. Its regexes are compiled when first used."""

    id: str
    commands: str = "(?!)"
    signs: Sequence[str] = ()
    content: bool = False
    exact: bool = False
    open: bool = False
    meter: str | None = None
    unwrap: str | None = None
    replace: Sequence[Sequence[str]] = ()
    passes: Sequence[str] = ()
    progress: Sequence[str] = ()
    least_progress: int = 1
    folds: Sequence[str] = ()

    def is_redrawn(self, text: str) -> bool:
        """Whether a carriage return in it is a terminal's, rather than the user's own."""
        return not self.content or (self.meter is not None and self.meter in text)

    def drop_noise(self, text: str) -> str:
        text = _UNWRAPPERS[self.unwrap](text) if self.unwrap else text
        for pattern, replacement in self._edits:
            text = pattern.sub(replacement, text)
        return text

    @cached_property
    def _edits(self) -> list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]]:
        least, progress = self.least_progress, [*self.progress, *[_BARS] * (not self.content)]

        def keep_failures(run: re.Match[str]) -> str:
            lines = run[0].split("\n")
            return "".join([f"\n{lines[index]}" for index in sorted(failing(lines))]) if len(lines) > least else run[0]

        def runs_of(patterns: Sequence[str]) -> re.Pattern[str]:
            line = rf"\n(?:{'|'.join(patterns)}).*+"
            return re.compile(f"{line}(?:{line})*+", re.MULTILINE)

        return [
            *((re.compile(pattern), replacement) for pattern, replacement in self.replace),
            *([(runs_of(self.passes), "")] if self.passes else []),
            *([(runs_of(progress), keep_failures)] if progress else []),
        ]


@cache
def built_in() -> dict[str, Filter]:
    entries = tomllib.loads((files(__package__) / "filters.toml").read_text("utf-8"))
    return {id: Filter(id, **fields) for id, fields in entries.items()}


_UNWRAPPERS: dict[str, Callable[[str], str]] = {"go_events": layouts.go_events}
_FOLDS: dict[str, Callable[[str, Options], str]] = {
    "diff": lambda text, _: layouts.diff(text),
    "listing": lambda text, _: layouts.listing(text),
    "status": lambda text, _: layouts.status(text),
    "drawn_trees": lambda text, _: layouts.drawn_trees(text),
    "stylish": lambda text, _: layouts.stylish(text),
    "search_hits": lambda text, _: folds.search_hits(text),
    "code_frames": lambda text, _: folds.code_frames(text),
    "stacks": lambda text, _: folds.stacks(text),
    "diagnostics": lambda text, _: folds.diagnostics(text),
    "timed_lines": lambda text, options: logs.log_lines(folds.stacks(text), options.least_repeats, any_line=True),
    "log_lines": lambda text, options: logs.log_lines(text, options.least_repeats),
}
"""In running order."""


def compress(output: str, command: str | None, options: Options) -> tuple[str, str]:
    """The folded output, and a note of how much went. With no command it may be a file's content, so it is left
    exact unless it shows the signs of a known tool or of a log."""
    if own := next(
        (each for each in options.custom if options.allows(each.id) and each.matches(command, output)), None
    ):
        return _noted(output, own.apply(output))
    text = folds.without_colours("\n" + output.removeprefix("\ufeff"))
    chosen = [each for each in _choose(text, command) if options.allows(each.id)]
    if not chosen or chosen[0].exact:
        return output, ""
    is_content = chosen[0].content
    text = folds.as_last_drawn(text) if chosen[0].is_redrawn(text) else text
    for each in chosen:
        text = each.drop_noise(text)
    names = {name for each in chosen for name in each.folds} if options.intensity != "minimal" else set()
    if "json" in names and (folded := fold_json(text, every_row=not is_content)):
        return folded[1:], ""
    for name, fold in _FOLDS.items():
        if name in names and not (name == "log_lines" and "timed_lines" in names):
            text = fold(text, options)
    if not is_content:
        text = text if chosen[-1].id == "general" and len(chosen) == 1 else folds.rules(text)
        text = folds.same_lines(text, options.least_repeats) if names else text
        ratio_lines = max(AGGRESSIVE_LINES, int(output.count("\n") * options.target_ratio))
        if most := options.most_lines or (ratio_lines if options.intensity == "aggressive" else 0):
            text = folds.middle(text, most)
    return _noted(output, text.strip("\n") or output.strip().rpartition("\n")[2])


def with_remark(folded: str, remark: str) -> str:
    """JSON stays JSON: there the remark joins the note of the rows that were folded, if any were."""
    if folded.startswith(("{", "[")) and "\n" not in folded.rstrip() and fold_json(f"\n{folded}", every_row=True):
        return folded.replace('"[rtk folded ', f'"[{remark}] [rtk folded ', 1)
    return f"{folded.rstrip(chr(10))}\n[{remark}]"


def shows_content(command: str | None) -> bool:
    return bool(command) and any(each.content for each in _for_command(command))


def _noted(output: str, folded: str) -> tuple[str, str]:
    before = output.rstrip("\n").count("\n") + 1
    gone = before - folded.rstrip("\n").count("\n") - 1
    return folded, f"rtk folded {gone} of {before} lines" if gone > 0 else ""


def _choose(text: str, command: str | None) -> list[Filter]:
    filters = built_in()
    chosen = list(_for_command(command)) if command else []
    if exact := [each for each in chosen if each.exact]:
        return exact
    if content := [each for each in chosen if each.content]:
        return content
    if not chosen or any(each.open for each in chosen):
        if not chosen and _looks_like_source(text):
            return []
        chosen += [each for each in filters.values() if each not in chosen and any(sign in text for sign in each.signs)]
    if chosen == [filters["general"]] and _looks_like_source(text):
        return []
    return chosen or [filters["log"]] * (len(_LOG_SIGN.findall(text[:20_000])) * 2 > text.count("\n", 0, 20_000))


def _looks_like_source(text: str) -> bool:
    """A program or a page that quotes a tool's output is not that output."""
    return "\n```" in text or bool(
        re.search(r"\n(?:import |from \S++ import |def |class |function |#include|package |#!| *+1[\t→])", text)
    )


@lru_cache(maxsize=256)
def _for_command(command: str) -> tuple[Filter, ...]:
    filters = built_in()
    found = (
        next((each for each in filters.values() if re.match(each.commands, program)), filters["general"])
        for program in programs(command)
    )
    return tuple(dict.fromkeys(found))
