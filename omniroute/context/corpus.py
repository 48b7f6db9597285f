"""Search and reading in the one folder that the owner has opened to agents."""

import re
import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import trio

from actors import Child
from eventlog import StorageError
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.base.folder import Folder
from omniroute.context import corpus_index, paths, words
from omniroute.context.corpus_files import MAX_FILE_BYTES, Shelf, Skipped
from omniroute.context.database import Connection, TextDatabase
from omniroute.context.embedder import Embedder
from omniroute.context.meaning import Hit, HybridSearch
from omniroute.context.options import CorpusOptions
from omniroute.context.sources import Sources

STALE_AFTER_MS = 30_000
PATIENCE_S = 5
"""After so long a search answers from what has been indexed, and says that indexing goes on."""
MAX_READ_LINES = 400
SNIPPET_CHARS = 1200
_LIMITS = {
    "maxFiles": corpus_index.MAX_FILES,
    "maxFileBytes": MAX_FILE_BYTES,
    "maxTotalBytes": corpus_index.MAX_TOTAL_BYTES,
    "maxReadLines": MAX_READ_LINES,
}
_NOTHING = {"indexedFiles": 0, "indexedBytes": 0, "chunks": 0, "truncated": False, "lastIndexedAt": None}
_MARKS = re.compile("[\u0300-\u036f]")


class Corpus:
    def __init__(self, folder: Folder, sources: Sources, embedder: Embedder, clock: Clock) -> None:
        self.child = Child("corpus", self._run)
        self.database = TextDatabase(folder.corpus, corpus_index.MIGRATIONS)
        self.index = HybridSearch(self.database, embedder)
        self._data_folder = folder.root.resolve()
        self._sources = sources
        self._clock = clock
        self._due, self._next_done = trio.Event(), trio.Event()
        self._running: trio.CancelScope | None = None
        self._fresh: tuple[Path, int] | None = None
        self._problem: str | None = None

    def follow_settings(self) -> None:
        """Indexes a new folder at once, and erases the index of an old one."""
        if self._running:
            self._running.cancel()
        self._due.set()

    async def status(self) -> dict[str, Any]:
        shelf = self._shelf()
        return self._status(shelf, await self.database.read(partial(_summary, shelf)) if shelf else _NOTHING)

    async def search(self, query: str, limit: int, *, refresh: bool) -> dict[str, Any]:
        shelf = self._required_shelf()
        if refresh or not self._fresh or self._fresh[0] != shelf.root or self._clock() > self._fresh[1]:
            self._due.set()
            with trio.move_on_after(
                min(PATIENCE_S, max(0, trio.current_effective_deadline() - trio.current_time()) / 2)
            ):
                await self._next_done.wait()
        if self._problem:
            raise Refusal(503, "corpus_unreadable", self._problem)
        rank, wanted = self.index.ranking(query, words.EVERY_ROW), words.terms(query)

        def find(connection: Connection) -> tuple[list[dict[str, Any]], dict[str, Any]]:
            ours = words.fact(connection, "root") == str(shelf.root)
            hits = rank(connection, words.with_all(connection, wanted, limit)) if ours else []
            return [_result(connection, hit, wanted) for hit in hits[:limit]], _summary(shelf, connection)

        results, summary = await self.database.read(find)
        brief = {name: value for name, value in summary.items() if name not in ("skipped", "otherExtensions")}
        return {"query": query, "results": results, "status": self._status(shelf, brief)}

    async def read(self, path: str, start: int, end: int | None) -> dict[str, Any]:
        shelf, path = self._required_shelf(), "/".join(paths.segments(path, "relativePath"))
        if end is not None and end < start:
            raise invalid("endLine", "is below startLine")
        try:
            if not shelf.is_open(path):
                raise Skipped("it lies in a folder that is excluded")
            shelf.check_name(path)
            lines = await trio.to_thread.run_sync(shelf.lines, path)
        except Skipped as reason:
            raise invalid("relativePath", f"{quoted(path)} is not in the corpus: {reason}") from None
        if start > max(len(lines), 1):
            raise invalid("startLine", f"is past the file's end, which is line {len(lines)}")
        end = min(len(lines), end or len(lines), start + MAX_READ_LINES - 1)
        return {
            "relativePath": path,
            "content": "\n".join(lines[start - 1 : end]),
            "startLine": start,
            "endLine": end,
            "totalLines": len(lines),
            "truncated": start > 1 or end < len(lines),
        }

    def _shelf(self) -> Shelf | None:
        return self._required_shelf() if self._sources.find("local-corpus", CorpusOptions) else None

    def _required_shelf(self) -> Shelf:
        return Shelf(Path(self._sources.require("local-corpus", CorpusOptions).options.root_path), self._data_folder)

    def _status(self, shelf: Shelf | None, summary: dict[str, Any]) -> dict[str, Any]:
        head = {"configured": bool(shelf), "source": shelf and shelf.root.name}
        return {**head, **summary, "indexing": bool(self._running) or self._due.is_set(), "limits": _LIMITS}

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        while True:
            await self._due.wait()
            done, self._due, self._next_done = self._next_done, trio.Event(), trio.Event()
            try:
                with trio.CancelScope() as self._running:
                    await self._refresh(self._shelf())
                self._problem = None
            except StorageError as error:
                self._problem = f"The corpus cannot be indexed: {error}"
            finally:
                self._running = None
                done.set()

    async def _refresh(self, shelf: Shelf | None) -> None:
        if shelf is None and not self.database.path.exists():
            return
        indexed = await self.database.read(lambda connection: words.fact(connection, "root"))
        if indexed not in (None, shelf and str(shelf.root)):
            self._fresh = None
            await self.database.erase(corpus_index.empty)
        if shelf:
            if not shelf.root.is_dir():
                raise StorageError(f"its folder, {shelf.root.name}, is missing.")
            await self.database.write(lambda connection: corpus_index.refresh(connection, shelf, iso(self._clock())))
            self._fresh = shelf.root, self._clock() + STALE_AFTER_MS
            self.index.catch_up()


def _summary(shelf: Shelf, connection: Connection) -> dict[str, Any]:
    stored = words.fact(connection, "summary") if words.fact(connection, "root") == str(shelf.root) else None
    return msgspec.json.decode(stored, type=dict[str, Any]) if isinstance(stored, bytes) else _NOTHING


def _result(connection: Connection, hit: Hit, wanted: list[str]) -> dict[str, Any]:
    path, first_line = connection.execute("SELECT path, first_line FROM chunks WHERE id = ?", (hit.id,)).fetchone()
    _, text = words.text_of(connection, hit.id) or ("", "")
    start, end = _window(text, _focus(text, wanted, hit.offset))
    first_line += text.count("\n", 0, start)
    return {
        "relativePath": path,
        "startLine": first_line,
        "endLine": first_line + text.count("\n", start, end),
        "score": round(hit.score * 1000, 2),
        "snippet": text[start:end],
    }


def _focus(text: str, wanted: list[str], otherwise: int) -> int:
    """Where the most of the words stand together. A word's ending may differ."""
    plain, places = _plain(text), Counter[int]()
    for term in map(_plain, wanted):
        stem = term if term in plain else term[: max(4, len(term) - 3)]
        places.update({found.start() // 200 for found in re.finditer(re.escape(stem), plain)})
    return min(places, key=lambda place: (-places[place], place)) * 200 if places else otherwise


def _plain(text: str) -> str:
    return (
        text.lower()
        if text.isascii()
        else unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFD", words.respelt(text))))
    )


def _window(text: str, focus: int) -> tuple[int, int]:
    """Whole lines around it, where lines are short enough for that."""
    start = max(0, min(focus - SNIPPET_CHARS // 4, len(text) - SNIPPET_CHARS))
    start = start and (text.find("\n", start - 1, focus) + 1 or start)
    if (end := start + SNIPPET_CHARS) >= len(text):
        return start, len(text)
    return start, line_end if (line_end := text.rfind("\n", focus + 250, end + 1)) > 0 else end
