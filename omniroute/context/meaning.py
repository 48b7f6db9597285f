"""Search by meaning beside search by words. Rows are embedded in the background, and found so as soon as they are."""

import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import trio

from actors import Child
from eventlog import StorageError
from omniroute.context import words
from omniroute.context.database import Connection, TextDatabase
from omniroute.context.embedder import Embedder

if TYPE_CHECKING:
    from omniroute.context.vectors import Model, Sketches, Vector

logger = logging.getLogger(__name__)

PART_CHARS, MOST_PARTS = 1000, 4
ROWS_AT_ONCE = 8
COMPARED_IN_FULL = 120
MOST_BY_MEANING = 20
LEAST_SIMILARITY = 0.25
RANK_DAMPING = 60


class Hit(NamedTuple):
    id: int
    score: float
    offset: int
    """Of the part of its text that is nearest in meaning."""


class HybridSearch:
    def __init__(self, database: TextDatabase, embedder: Embedder) -> None:
        self.child = Child(f"embedding of {database.path.stem}", self._run)
        self._database = database
        self._embedder = embedder
        self._due = trio.Event()
        self._beside = ThreadPoolExecutor(1)
        """Embeds a query while the reader looks up its words."""
        self._sketches: tuple[Model, Sketches] | None = None
        """Touched only in the database's reader. A row that is gone stays in them until they are made again."""

    def catch_up(self) -> None:
        self._due.set()

    def ranking(self, query: str, span: words.Span) -> Callable[[Connection, list[int]], list[Hit]]:
        """For the reader to call with the ranking by words. The two are fused by reciprocal rank."""
        model = self._embedder.model()
        if self._sketches is None or self._sketches[0] is not model:
            self.catch_up()

        vector = model and self._beside.submit(model.embed, query[: PART_CHARS * 2])

        def rank(connection: Connection, by_words: list[int]) -> list[Hit]:
            near = self._nearest(connection, model, vector, span) if model and vector else {}
            scores = Counter[int]()
            for ranked in (near, by_words):
                scores.update({id: 1 / (RANK_DAMPING + place) for place, id in enumerate(ranked, 1)})
            return [Hit(id, score, near.get(id, 0) * PART_CHARS) for id, score in scores.most_common()]

        return rank

    def _nearest(
        self, connection: Connection, model: "Model", query: "Future[Vector]", span: words.Span
    ) -> dict[int, int]:
        """Rows, nearest first, each with its nearest part."""
        from omniroute.context.vectors import similarity

        if self._sketches is None or self._sketches[0] is not model or not len(self._sketches[1]):
            return {}
        vector = query.result()
        ids = self._sketches[1].nearest(vector, span, COMPARED_IN_FULL)
        rows = connection.execute(f"SELECT * FROM vectors WHERE id IN ({','.join(map(str, ids))})")
        nearest: dict[int, int] = {}
        for score, id, part in sorted([(similarity(vector, stored), id, part) for id, part, stored in rows])[::-1]:
            if score >= LEAST_SIMILARITY and len(nearest) < MOST_BY_MEANING:
                nearest.setdefault(id, part)
        return nearest

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        while True:
            await self._due.wait()
            model, self._due = await self._embedder.ready_model(), trio.Event()
            try:
                await self._adopt(model)
                while self._embedder.model() is model and await self._embed_some(model):
                    pass
            except StorageError as error:
                logger.warning("embedding is put off: %s", error)

    async def _adopt(self, model: "Model") -> None:
        from omniroute.context.vectors import Sketches

        def forget_other_model(connection: Connection) -> None:
            if words.fact(connection, "model") != model.name:
                connection.execute("DELETE FROM vectors")
                connection.execute("INSERT OR IGNORE INTO unembedded SELECT rowid FROM words")
                words.set_fact(connection, "model", model.name)

        def sketch(connection: Connection) -> None:
            old = self._sketches
            [(stored,)] = connection.execute("SELECT count(*) FROM vectors")
            if old and old[0] is model and len(old[1]) <= ROWS_AT_ONCE + 1.2 * stored:
                return
            (sketches := Sketches()).add(connection.execute("SELECT id, vector FROM vectors"))
            self._sketches = model, sketches

        await self._database.write(forget_other_model)
        await self._database.read(sketch)

    async def _embed_some(self, model: "Model") -> bool:
        def waiting(connection: Connection) -> dict[int, tuple[str, str] | None]:
            rows = connection.execute(f"SELECT id FROM unembedded ORDER BY id DESC LIMIT {ROWS_AT_ONCE}").fetchall()
            return {id: words.text_of(connection, id) for (id,) in rows}

        def embed() -> list[tuple[int, int, bytes]]:
            return [
                (id, part, model.stored(f"{text[0]}: {body}"))
                for id, text in texts.items()
                for part in range(MOST_PARTS)
                if text and (body := text[1][part * PART_CHARS : (part + 1) * PART_CHARS])
            ]

        def store(connection: Connection) -> None:
            unchanged = [id for id, text in texts.items() if words.text_of(connection, id) == text]
            connection.executemany("DELETE FROM unembedded WHERE id = ?", [(id,) for id in unchanged])
            connection.executemany("INSERT INTO vectors VALUES (?, ?, ?)", [row for row in rows if row[0] in unchanged])

        def sketch(_: Connection) -> None:
            assert self._sketches is not None
            self._sketches[1].add((id, stored) for id, _, stored in rows)

        if not (texts := await self._database.read(waiting)):
            return False
        rows = await trio.to_thread.run_sync(embed)
        await self._database.write(store)
        await self._database.read(sketch)
        return True
