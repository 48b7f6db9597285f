"""Runs the vault's sync, on request or on a timer, and keeps what the two sides last agreed on."""

import json
import logging
from pathlib import Path
from typing import Any, NoReturn

import trio

from actors import Child
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal
from omniroute.base.folder import read_json, write_private
from omniroute.context import paths
from omniroute.context.notes import mirror
from omniroute.context.notes.mirror import Resolution, Round, Side
from omniroute.context.options import SyncOptions
from omniroute.context.sources import Source, Sources

logger = logging.getLogger(__name__)
MOST_PROBLEMS_NAMED = 20


class VaultSync:
    def __init__(self, state_file: Path, sources: Sources, clock: Clock, port: int) -> None:
        self.child = Child("vault sync", self._run)
        self._state_file = state_file
        self._sources = sources
        self._clock = clock
        self._port = port
        self._started_ms = clock()
        self._working = trio.Lock()
        self._sides: dict[str, Side] = {}
        self._stopped_by: str | None = None

    async def status(self) -> dict[str, Any]:
        source = self._source()
        return {
            "running": True,
            "syncing": self._working.locked(),
            "port": self._port,
            "uptime": (self._clock() - self._started_ms) // 1000,
            "vaultName": Path(source.options.vault_path).name,
            "lastSync": (await trio.to_thread.run_sync(self._state, source)).get("last"),
            "stoppedBy": self._stopped_by,
        }

    async def sync(self) -> dict[str, Any]:
        async with self._working:
            try:
                outcome = await trio.to_thread.run_sync(self._round, self._source())
            except Refusal as refusal:
                self._stopped_by = refusal.message
                raise
            self._stopped_by = None
            return outcome

    async def conflicts(self) -> list[dict[str, Any]]:
        found = await trio.to_thread.run_sync(mirror.conflicts, Side(Path(self._source().options.vault_path)))
        return [
            {"path": paths.printable(path), "conflictPath": paths.printable(copy), "detectedAt": at_ms}
            for path, copy, at_ms in found
        ]

    async def resolve(self, path: str, resolution: Resolution) -> dict[str, Any]:
        vault = Side(Path(self._source().options.vault_path))
        async with self._working:
            kept = await trio.to_thread.run_sync(mirror.resolve, vault, path, resolution)
        return {"path": path, "resolution": resolution, "preservedPaths": kept}

    def _source(self) -> Source[SyncOptions]:
        return self._sources.require("obsidian-sync", SyncOptions)

    def _state(self, source: Source[SyncOptions]) -> dict[str, Any]:
        """Without it a round deletes nothing, and takes any difference for a conflict."""
        state = read_json(self._state_file)
        pair = [source.options.vault_path, source.options.other_path, source.since_ms]
        return state if state.get("pair") == pair else {"pair": pair, "agreed": {}}

    def _round(self, source: Source[SyncOptions]) -> dict[str, Any]:
        state, roots = self._state(source), (source.options.vault_path, source.options.other_path)
        self._sides = {root: self._sides.get(root) or Side(Path(root), paths.stop_if_cancelled) for root in roots}
        round = Round(self._sides[roots[0]], self._sides[roots[1]], state["agreed"])
        try:
            round.run()
            named = list(round.problems.items())[:MOST_PROBLEMS_NAMED]
            last = state["last"] = {
                "ok": not named,
                **{name: round.counts[name] for name in ("pulled", "pushed", "deleted", "conflicts")},
                "problems": [{"path": path, "reason": reason} for path, reason in named],
                "at": iso(self._clock()),
            }
            return last
        finally:
            write_private(self._state_file, json.dumps(state).encode(), sync=True)

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        while True:
            source = self._sources.find("obsidian-sync", SyncOptions)
            with trio.move_on_after((source and source.options.every_seconds) or float("inf")):
                await self._sources.changed.wait()
                continue
            known = self._stopped_by
            try:
                await self.sync()
            except (Refusal, OSError) as error:
                if str(error) != known:
                    logger.warning("the vault was not synced. %s", error)
