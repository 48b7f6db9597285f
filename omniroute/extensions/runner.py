"""Runs approved code as a child process: with a bare environment, and never outliving its use."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from actors import sole_error
from omniroute.base.errors import Refusal, quoted, too_large

KILL_AFTER_S = 3
LAST_WORDS_BYTES = 1000
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_HELPER_FOLDER = Path(__file__).with_name("plugins") / "helper"
_INTERPRETERS = {".py": sys.executable, ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "sh"}


def bare_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Bytecode would change the folder's hash."""
    python = {"PYTHONPATH": str(_HELPER_FOLDER), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}
    return {name: environ[name] for name in _INHERITED if name in environ} | python


def command_line(folder: Path, words: Sequence[str]) -> list[str]:
    """The first word is a file of the folder, or else a program on the PATH."""
    if not (script := folder / words[0]).is_relative_to(folder) or not script.is_file():
        return list(words)
    return [*filter(None, [_INTERPRETERS.get(script.suffix)]), str(script), *words[1:]]


class Child:
    def __init__(self, process: trio.Process) -> None:
        self._process = process
        self._unread = bytearray()
        self._complaints = b""
        self._silent = trio.Event()

    async def send(self, line: bytes) -> None:
        """A child that has stopped reading is noticed by what it fails to answer."""
        assert self._process.stdin is not None
        with suppress(trio.BrokenResourceError):
            # Between JSON's tokens a line break is only space, and it can be nowhere else.
            await self._process.stdin.send_all(line.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n")

    async def end_input(self) -> None:
        assert self._process.stdin is not None
        await self._process.stdin.aclose()

    async def read(self, limit_bytes: int, *, one_line: bool) -> bytes:
        """Empty once the output has ended."""
        assert self._process.stdout is not None
        unread, searched = self._unread, 0
        while not (end := one_line and unread.find(b"\n", searched) + 1):
            if (searched := len(unread)) > limit_bytes:
                raise too_large("Its output", limit_bytes)
            if not (chunk := await self._process.stdout.receive_some(1 << 18)):
                break
            unread += chunk
        taken = bytes(unread[: end or len(unread)])
        del unread[: len(taken)]
        return taken

    async def exit_status(self) -> int:
        return await self._process.wait()

    async def last_words(self) -> str:
        with trio.move_on_after(0.2):
            await self._silent.wait()
        return self._complaints.decode(errors="replace").strip()

    async def _listen(self) -> None:
        assert self._process.stderr is not None
        async for chunk in self._process.stderr:
            self._complaints = (self._complaints + chunk)[-LAST_WORDS_BYTES:]
        self._silent.set()

    async def _stop(self) -> None:
        """What it has started goes with it."""
        process = self._process
        with trio.CancelScope(shield=True):
            for number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, number)
                with trio.move_on_after(KILL_AFTER_S):
                    await process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                await pipe.aclose()


@asynccontextmanager
async def running(folder: Path, words: Sequence[str], environment: Mapping[str, str]) -> AsyncIterator[Child]:
    """It runs in its own folder, where no file can be that the owner has not seen."""
    command, pipe = command_line(folder, words), subprocess.PIPE
    try:
        process = await trio.lowlevel.open_process(
            command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        raise Refusal(502, "start_failed", f"{quoted(command[0])} cannot be run: {error.strerror}.") from None
    child = Child(process)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child._listen)
            yield child
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None
    finally:
        await child._stop()
