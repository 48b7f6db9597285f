"""What `omniroute mcp status` reports."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from attrs import frozen

from omniroute.base.clock import Clock, epoch_ms, iso
from omniroute.base.folder import read_json
from omniroute.mcp_server.switchboard import Line, Switchboard
from omniroute.tools.audit import AuditBook
from omniroute.tools.toolbox import Toolbox


@frozen
class McpStatus:
    _switchboard: Switchboard
    _toolbox: Toolbox
    _audit: AuditBook
    _heartbeat_path: Path
    _clock: Clock

    async def report(self) -> dict[str, Any]:
        """Relays are known by their open attachments, since the heartbeat file shows only the one that wrote last."""
        board = self._switchboard
        relays = [self._relay(line) for line in board.lines(lambda line: line.transport == "stdio")]
        online = bool(relays or board.served)
        stats = await self._audit.stats()
        last: dict[str, Any] = next(iter((await self._audit.entries(limit=1))["entries"]), {})
        return {
            "status": "online" if online else "offline",
            "online": online,
            "enabled": board.enabled,
            "transport": board.transport,
            "toolCount": len(self._toolbox.tools),
            "scopesEnforced": True,
            "heartbeatPath": str(self._heartbeat_path),
            "heartbeat": self._heartbeat(relays) if relays else None,
            "stdioClients": relays,
            "httpTransport": self.http(),
            "activity": {
                "totalCalls24h": stats.pop("totalCalls"),
                **stats,
                "lastCallAt": last.get("createdAt"),
                "lastCallTool": last.get("toolName"),
            },
        }

    def http(self) -> dict[str, Any]:
        board = self._switchboard
        since_ms = board.first_used_ms
        streams = board.lines(lambda line: line.facts.get("legacy_sse", False))
        return {
            "online": since_ms is not None,
            "transport": None if since_ms is None else board.transport,
            "startedAt": since_ms,
            "uptime": None if since_ms is None else f"{(self._clock() - since_ms) // 1000}s",
            "sessions": len(board.sessions.live()) + len(streams),
        }

    def _relay(self, line: Line) -> dict[str, Any]:
        facts = dict(line.facts)
        started_ms = facts.pop("startedMs")
        return {**facts, "transport": "stdio", "startedAt": iso(started_ms), "uptimeMs": self._clock() - started_ms}

    def _heartbeat(self, relays: list[dict[str, Any]]) -> dict[str, Any]:
        """For a few seconds after one relay has left, the file is missing or is not that of a live one."""
        written = read_json(self._heartbeat_path)
        for relay in relays:
            with suppress(KeyError, TypeError, ValueError):
                if relay["pid"] == written["pid"]:
                    at = written["lastHeartbeatAt"]
                    age_ms = self._clock() - epoch_ms(datetime.fromisoformat(at))
                    return {**relay, "pidAlive": True, "lastHeartbeatAt": at, "heartbeatAgeMs": age_ms}
        return {**relays[-1], "pidAlive": True, "lastHeartbeatAt": None, "heartbeatAgeMs": None}
