"""The daemon's output, as text or JSON lines, with no secret and no content."""

import json
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from omniroute.base.folder import OWN_KEY_PREFIXES, Folder, write_private

MAX_OUTPUT_BYTES = 1 << 20
_OUR_PACKAGES = ("omniroute", "actors", "eventlog")
_OWN_KEY = re.compile(rf"(?:{'|'.join(OWN_KEY_PREFIXES)})[\w-]+")
_BARE = re.compile(r"[\w./:@+-]+")


class Lines(logging.Formatter):
    """A record's `fields`, given through `extra`, become members of its line."""

    def __init__(self, *, as_json: bool) -> None:
        self.scrub: Callable[[str], str] = str
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        # Libraries quote the messages that they could not handle.
        is_ours = record.name.partition(".")[0] in _OUR_PACKAGES
        message = record.getMessage() if is_ours else f"a problem was reported at {record.filename}:{record.lineno}"
        at = datetime.fromtimestamp(getattr(record, "at_s", record.created), UTC).isoformat(timespec="milliseconds")
        head = {"time": at.replace("+00:00", "Z"), "level": record.levelname.lower(), "logger": record.name}
        head["message"] = self._clean(message)
        fields = {
            name: self._clean(value) if isinstance(value, str) else value
            for name, value in getattr(record, "fields", {}).items()
        }
        trace = "".join(_trace(record.exc_info[1], set())).rstrip() if record.exc_info else ""
        if self._as_json:
            return json.dumps(head | fields | ({"trace": trace} if trace else {}))
        pairs = "".join(
            f" {name}={value if _BARE.fullmatch(str(value)) else json.dumps(value)}"
            for name, value in fields.items()
            if value is not None
        )
        text = "".join(each if each.isprintable() else " " for each in head["message"])
        return f"{head['time']} {record.levelname} {record.name}: {text}{pairs}\n{trace}".rstrip()

    def _clean(self, text: str) -> str:
        return _OWN_KEY.sub("[redacted]", self.scrub(text))


def _trace(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    """Where and of what class, but not an exception's own words, which may quote a prompt."""
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        for cause in (error.__cause__ or error.__context__, *getattr(error, "exceptions", ())):
            yield from _trace(cause, seen)
        yield from traceback.format_tb(error.__traceback__)
        reason = f": {os.strerror(error.errno)}" if isinstance(error, OSError) and error.errno else ""
        yield f"{type(error).__name__}{reason}\n"


class _Output(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self, file: Path, lines: Lines) -> None:
        super().__init__()
        self.file, self.lines, self.formatter = file, lines, lines

    def emit(self, record: logging.LogRecord) -> None:
        trim(self.file)
        super().emit(record)


def trim(file: Path) -> None:
    """Copied rather than renamed, since it is a background daemon's stderr, open for appending."""
    with suppress(OSError):
        if file.stat().st_size > MAX_OUTPUT_BYTES:
            with file.open("r+b") as opened:
                opened.seek(max(0, file.stat().st_size - 2 * MAX_OUTPUT_BYTES))
                older = opened.read()
                opened.truncate(0)
            write_private(file.with_name(f"{file.name}.1"), older)


def log_to_stderr(folder: Folder, format: str | None, level: str | None) -> None:
    trim(folder.daemon_output)
    chosen = logging.getLevelNamesMapping()[(level or "warning").upper()]
    output = _Output(folder.daemon_output, Lines(as_json=format == "json"))
    logging.basicConfig(handlers=[output], level=max(chosen, logging.WARNING), force=True)
    for name in _OUR_PACKAGES:
        logging.getLogger(name).setLevel(chosen)


def scrub_with(scrub: Callable[[str], str]) -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(handler, _Output):
            handler.lines.scrub = scrub
