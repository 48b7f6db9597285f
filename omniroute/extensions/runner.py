"""Runs approved code as a child process: with a bare environment, and never outliving its use."""

import os
import shutil
import signal
import subprocess
import sys
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from actors import sole_error
from omniroute.base.errors import Refusal, invalid, quoted, too_large
from omniroute.extensions.bundles import Bundle

KILL_AFTER_S = 3
LAST_WORDS_BYTES = 1000
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_HELPER_FOLDER = Path(__file__).with_name("plugins") / "helper"
_INTERPRETERS = {".py": sys.executable, ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "sh"}


class Place(NamedTuple):
    code: Path
    data: Path
    """Where it runs, so that what it writes does not change its hash. No tool can write there."""


def bare_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Bytecode would change the folder's hash."""
    python = {"PYTHONPATH": str(_HELPER_FOLDER), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}
    return {name: environ[name] for name in _INHERITED if name in environ} | python


def check_command(bundle: Bundle, words: Sequence[str], field: str) -> None:
    """What would only fail after the owner has approved it."""
    program = words[0].removeprefix("./")
    if (file := bundle.get(program)) is None:
        if not shutil.which(program):
            raise invalid(field, f"{quoted(program)} is neither a file of the folder nor a program on the PATH")
    elif not (file.executable or Path(program).suffix in _INTERPRETERS):
        raise invalid(field, f"{quoted(program)} needs a #! line, or a name that ends in {', '.join(_INTERPRETERS)}")
    for name, file in ((word, bundle[word]) for word in (each.removeprefix("./") for each in words) if word in bundle):
        first_line = file.content[:4096].partition(b"\n")[0]
        is_script = name.endswith(".sh") or first_line.startswith(b"#!")
        if is_script and (first_line.endswith(b"\r") or first_line.startswith(BOM_UTF8)):
            raise invalid(field, f"{quoted(name)} has Windows line ends or a BOM. Save it with LF, as plain UTF-8")


def _command_line(folder: Path, words: Sequence[str]) -> list[str]:
    """A word that names a file of the folder means that file. A #! line comes before a file's suffix."""
    program, *rest = [str(folder / word) if os.path.isfile(folder / word) else word for word in words]
    interpreter = _INTERPRETERS.get(Path(program).suffix)
    if interpreter and Path(program).is_relative_to(folder):
        with open(program, "rb") as file:
            if file.read(2) != b"#!":
                return [interpreter, program, *rest]
    return [program, *rest]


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
        """What it has left running is ended, since that may hold its output open."""
        status = await self._process.wait()
        self._signal(signal.SIGKILL)
        return status

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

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
                self._signal(number)
                with trio.move_on_after(KILL_AFTER_S):
                    await process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                await pipe.aclose()


async def _start(command: Sequence[str], folder: Path, environment: Mapping[str, str], output: int) -> trio.Process:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return await trio.lowlevel.open_process(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        raise Refusal(502, "start_failed", f"{quoted(command[0])} cannot be run: {error.strerror}.") from None


@asynccontextmanager
async def running(place: Place, words: Sequence[str], environment: Mapping[str, str]) -> AsyncIterator[Child]:
    process = await _start(_command_line(place.code, words), place.data, environment, subprocess.PIPE)
    child, keeper = Child(process), None
    try:
        # Its input ends only if the daemon is killed, and it then ends the child.
        watch = ["/bin/sh", "-c", f"read _; kill -KILL -{process.pid}"]
        keeper = Child(await _start(watch, place.data, {}, subprocess.DEVNULL))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child._listen)
            yield child
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole_error(group) from None
    finally:
        for each in filter(None, (child, keeper)):
            await each._stop()
