"""`omniroute --mcp`: carries an IDE's stdin and stdout to the daemon, and outlives the daemon's restarts."""

import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import trio
from trio_websocket import ConnectionClosed, WebSocketConnection

from actors import Child, supervised
from omniroute import __version__
from omniroute.base.clock import system_clock
from omniroute.base.folder import StartupError
from omniroute.base.limits import MAX_MESSAGE_BYTES, START_WITHIN_S
from omniroute.cli.attachment import Attachment, attached
from omniroute.cli.endpoint import Locator
from omniroute.cli.stdio import Stdio
from omniroute.mcp_server.heartbeat import Heartbeat

FINISH_WITHIN_S = 30
"""How long accepted calls may still run after the end of input."""
DAEMON_UNAVAILABLE = -32000
INVALID_REQUEST = -32600
_OWN_ID = "omniroute-relay"
_CLIENT_VARIABLES = ("OMNIROUTE_MCP_", "MCP_TOOL_")


def run_relay() -> None:
    try:
        relay = Relay(Locator(os.environ), Stdio())
    except StartupError as error:
        sys.exit(f"omniroute: {error}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        try:
            trio.run(relay.run)
        except* KeyboardInterrupt:
            pass


class Relay:
    def __init__(self, locator: Locator, stdio: Stdio) -> None:
        self._locator = locator
        self._stdio = stdio
        self._heartbeat = Heartbeat(locator.folder.heartbeat, system_clock)
        self._lines_in, self._lines = trio.open_memory_channel[bytes](16)
        self._next_line: bytes | None = None
        """Taken from the input, but not yet sent to any daemon."""
        self._in_flight: set[int | str] = set()
        self._handshake: dict[str, Any] | None = None
        self._answered = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()

    async def run(self) -> None:
        with self._scope:
            async with supervised([Child("heartbeat", self._heartbeat.run)]), trio.open_nursery() as nursery:
                nursery.start_soon(self._read_input)
                await self._stay_attached()

    async def _read_input(self) -> None:
        async with self._lines_in:
            while (line := await self._stdio.read_line(MAX_MESSAGE_BYTES)) != b"":
                if line is None:
                    message = f"The message is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB."
                    await self._fail(None, message, INVALID_REQUEST)
                elif line := line.strip():
                    await self._lines_in.send(line)
        self._scope.relative_deadline = FINISH_WITHIN_S

    async def _stay_attached(self) -> None:
        has_run = False
        while True:
            try:
                await self._attach_and_relay(may_override_stop=not has_run)
                has_run = True
                for request_id in list(self._in_flight):
                    await self._fail(request_id, "The daemon went away during this call. It may have taken effect.")
                self._in_flight.clear()
            except StartupError as error:
                print(f"omniroute: {error}", file=sys.stderr)
                await self._refuse_and_wait(str(error))

    async def _attach_and_relay(self, *, may_override_stop: bool) -> None:
        locator = self._locator
        hello = {
            "environment": {name: value for name, value in os.environ.items() if name.startswith(_CLIENT_VARIABLES)},
            "pid": os.getpid(),
            "started_ms": self._heartbeat.started_ms,
            "version": __version__,
        }
        deadline = trio.current_time() + START_WITHIN_S
        while trio.current_time() < deadline:
            async with attached(locator, "/api/mcp/attach", hello) as attachment:
                if attachment is not None:
                    await self._relay(attachment)
                    return
            from omniroute.base.lock import is_locked
            from omniroute.cli.autostart import start_daemon

            stopped = locator.folder.stop_marker.exists() and not may_override_stop
            if not locator.may_start or (stopped and not is_locked(locator.folder)):
                break
            if stopped:  # A daemon that takes over is starting.
                await trio.sleep(0.05)
            else:
                await trio.to_thread.run_sync(
                    start_daemon, locator.folder, locator.environ, "relay", abandon_on_cancel=True
                )
        raise locator.not_running()

    async def _refuse_and_wait(self, reason: str) -> None:
        """Refuse the line that was waiting, if any. Then wait for the next, which is worth another try."""
        line, self._next_line = self._next_line, None
        for message in _messages(line or b""):
            if "method" in message and (request_id := _id_of(message)) is not None:
                await self._fail(request_id, reason)
        self._next_line = await self._take_line()

    async def _relay(self, attachment: Attachment) -> None:
        if attachment.version != __version__:
            print(f"omniroute: the daemon is version {attachment.version}, this relay {__version__}", file=sys.stderr)
        for warning in attachment.welcome["warnings"]:
            print(f"omniroute: {warning}", file=sys.stderr)
        self._heartbeat.update(attachment.welcome["heartbeat"])
        with suppress(ConnectionClosed):
            if self._handshake is not None:
                await attachment.socket.send_message(json.dumps({**self._handshake, "id": _OWN_ID}))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._forward_input, attachment.socket)
                await self._forward_output(attachment.socket)
                nursery.cancel_scope.cancel()

    async def _forward_input(self, socket: WebSocketConnection) -> None:
        with suppress(ConnectionClosed):
            while True:
                line = self._next_line = self._next_line or await self._take_line(socket)
                if socket.closed:
                    return
                self._next_line = None  # From here the daemon may have seen it, so it is never sent again.
                for message in _messages(line):
                    self._note_sent(message)
                await socket.send_message(line)

    async def _forward_output(self, socket: WebSocketConnection) -> None:
        with suppress(ConnectionClosed):
            while True:
                line = await socket.get_message()
                assert isinstance(line, bytes)
                answered = {_id_of(message) for message in _messages(line) if "method" not in message}
                if _OWN_ID not in answered:
                    await self._write(line)
                self._in_flight -= answered
                self._answered.unpark_all()

    def _note_sent(self, message: dict[str, Any]) -> None:
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as request_id}}:
                self._in_flight.discard(request_id)
            case {"method": method} if (sent_id := _id_of(message)) is not None:
                self._in_flight.add(sent_id)
                if method == "initialize":
                    self._handshake = message

    async def _take_line(self, socket: WebSocketConnection | None = None) -> bytes:
        """At the end of input, ends the relay once every accepted call is answered."""
        with suppress(trio.EndOfChannel):
            return await self._lines.receive()
        if socket is not None:
            # Lines with no usable id are answered too, and those answers come before that of this ping.
            self._in_flight.add(_OWN_ID)
            await socket.send_message(json.dumps({"jsonrpc": "2.0", "id": _OWN_ID, "method": "ping"}))
        while self._in_flight:
            await self._answered.park()
        self._scope.cancel()
        return await trio.sleep_forever()

    async def _fail(self, request_id: int | str | None, message: str, code: int = DAEMON_UNAVAILABLE) -> None:
        if request_id != _OWN_ID:
            reply = {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
            await self._write(json.dumps(reply).encode())

    async def _write(self, line: bytes) -> None:
        if not await self._stdio.write_line(line):
            self._scope.cancel()  # The client is gone.


def _messages(line: bytes) -> list[dict[str, Any]]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return []
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, dict)]


def _id_of(message: Mapping[str, Any]) -> int | str | None:
    found = message.get("id")
    return found if isinstance(found, int | str) and not isinstance(found, bool) else None
