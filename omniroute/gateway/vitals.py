"""The daemon's health, read from its live state."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from eventlog import EventLog
from omniroute import __version__
from omniroute.base.clock import Clock
from omniroute.base.drain import Drain
from omniroute.providers.registry import Providers
from omniroute.routing.health import Health


class Vitals:
    def __init__(self, log: EventLog, providers: Providers, health: Health, drain: Drain, clock: Clock) -> None:
        self._clock = clock
        self._log = log
        self._providers = providers
        self._health = health
        self._drain = drain
        self._started_at = trio.current_time()

    @property
    def status(self) -> str:
        return "stopping" if self._drain.closing else "storage_fault" if self._log.fault else "ok"

    def report(self) -> dict[str, Any]:
        """What is not measured is `None`: Python has no heap figures."""
        board, now_ms = self._health.state, self._clock()
        report = {
            "status": self.status,
            "uptime": str(round(trio.current_time() - self._started_at)),
            "version": __version__,
            "memoryUsage": {"heapUsed": None, "heapTotal": None, "rss": _resident_bytes()},
            "inFlight": self._drain.in_flight,
            "logPosition": self._log.position,
            "circuitBreakers": [board.describe_breaker(each.name, now_ms) for each in self._providers.state.all()],
            "rateLimits": [
                {**rest, "rpm": self._health.profile.per_minute, "currentUsage": None, "isLimited": True}
                for rest in board.describe_rests(now_ms)
            ],
        }
        if self._log.fault:
            report["degraded"] = [{"source": "health", "error": self._log.fault}]
        return report


def _resident_bytes() -> int | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return None
