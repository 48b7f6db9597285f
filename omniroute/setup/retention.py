"""Lets old events expire."""

from collections.abc import Sequence
from typing import Any

import trio

from actors import Child
from eventlog import EventLog, Fold
from omniroute.access.settings import Settings
from omniroute.base.clock import Clock


class Retention:
    def __init__(self, log: EventLog, settings: Settings, folds: Sequence[Fold[Any]], clock: Clock) -> None:
        self.child = Child("retention", self._run)

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
