"""The actor that tells other programs, through a file, that a stdio client is alive. It runs in the relay."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import trio

from omniroute import __version__
from omniroute.base.clock import Clock, iso
from omniroute.base.folder import read_json, write_private

BEAT_EVERY_S = 5


class Heartbeat:
    def __init__(self, path: Path, clock: Clock) -> None:
        self._path = path
        self._clock = clock
        self.started_ms = clock()
        self._facts: Mapping[str, Any] = {"scopesEnforced": None, "allowedScopes": [], "toolCount": None}

    def update(self, facts: Mapping[str, Any]) -> None:
        self._facts = facts
        self._beat()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        try:
            while True:
                await trio.sleep(BEAT_EVERY_S)
                self._beat()
        finally:
            if read_json(self._path).get("pid") == os.getpid():  # Another relay's beat is not ours to remove.
                self._path.unlink(missing_ok=True)

    def _beat(self) -> None:
        times = {"startedAt": iso(self.started_ms), "lastHeartbeatAt": iso(self._clock())}
        beat = {"pid": os.getpid(), **times, "version": __version__, "transport": "stdio", **self._facts}
        with suppress(OSError):  # A full disk must not cut the client off.
            write_private(self._path, json.dumps(beat).encode())
