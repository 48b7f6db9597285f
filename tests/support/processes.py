"""The installed `omniroute` command, run as users run it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from mcp import Client, StdioServerParameters

from omniroute.base.folder import Folder, read_json
from omniroute.base.lock import is_locked
from tests.support.daemon import until

COMMAND = str(Path(sys.executable).with_name("omniroute"))


class Shell:
    def __init__(self, root):
        self.folder = Folder(root)
        self.environ = {
            "PATH": os.environ["PATH"],
            "HOME": str(root.parent),
            "DATA_DIR": str(root),
            "OMNIROUTE_PORT": "0",
        }

    async def run(self, *arguments, status=0, stdin=b"", **environ):
        """Returns stdout if the command is to succeed, and stderr too if not."""
        with trio.fail_after(60):
            done = await trio.run_process(
                [COMMAND, *arguments],
                env=self.environ | environ,
                stdin=stdin,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
        assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr.decode()
        return (done.stdout + done.stderr * bool(status)).decode()

    async def json(self, *arguments, **options):
        return json.loads(await self.run(*arguments, "--json", **options))

    @asynccontextmanager
    async def spawn(self, *arguments, **environ):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = await trio.lowlevel.open_process([COMMAND, *arguments], env=self.environ | environ, **pipes)
        try:
            yield Talk(process)
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()

    def mcp(self, mode="legacy", **environ):
        return Client(StdioServerParameters(command=COMMAND, args=["--mcp"], env=self.environ | environ), mode=mode)

    @property
    def daemon(self):
        return read_json(self.folder.daemon_file)

    async def kill_daemon(self):
        pid = self.daemon["pid"]
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not is_locked(self.folder) or self.daemon["pid"] != pid)

    def clean_up(self):
        if is_locked(self.folder) and self.daemon.get("pid", os.getpid()) != os.getpid():
            with suppress(ProcessLookupError):
                os.kill(self.daemon["pid"], signal.SIGKILL)


class Talk:
    """Lines to and from a process."""

    def __init__(self, process):
        self.process = process
        self._buffer = b""

    async def line(self):
        with trio.fail_after(30):
            while b"\n" not in self._buffer and (data := await self.process.stdout.receive_some()):
                self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line.decode()

    async def send(self, message):
        await self.process.stdin.send_all(
            (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"
        )

    async def ask(self, message):
        await self.send(message)
        return json.loads(await self.line())


def rpc(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def initialize(version="2025-06-18", id=0):
    return rpc("initialize", id, protocolVersion=version, capabilities={}, clientInfo={"name": "test", "version": "1"})


def tool_call(name, id=1, /, **arguments):
    return rpc("tools/call", id, name=f"omniroute_{name}", arguments=arguments)
