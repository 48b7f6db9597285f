"""The tests' `Daemon`, but as a process of its own."""

import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing, nullcontext

import trio

from tests.support.daemon import Daemon
from tests.support.processes import COMMAND, Shell, Talk


class Process(Daemon):
    def __init__(self, nursery, root):
        super().__init__(nursery, root)
        self.shell, self.process = Shell(root), None
        self.output = root.with_name("output.txt")

    async def start(self):
        with self.output.open("ab") as output:
            self.process = await trio.lowlevel.open_process(
                [COMMAND, "serve"], env=self.shell.environ, stdout=subprocess.PIPE, stderr=output
            )
        assert "is running" in await Talk(self.process).line(), self.output.read_text()
        self.url, self.token = self.shell.daemon["url"], self.folder.read_owner_token()
        self.http = self.client(self.token)
        return self

    async def stop(self):
        self.process.terminate()
        assert await self.process.wait() == 0, self.output.read_text()

    async def kill(self):
        self.process.kill()
        await self.process.wait()
        await self.process.stdout.aclose()

    async def refusal_to_start(self, fault=nullcontext):
        """What `serve` says. A command that would start a daemon must say the same."""
        with fault(self):
            said = (await self.shell.run("serve", status=1)).splitlines()[-1]
        with fault(self):
            assert said in await self.shell.run("combos", "list", status=1)
        return said.replace(str(self.folder.root), "DATA_DIR")

    async def assert_sound(self):
        """Returns the number of events."""
        verified = await self.shell.json("log", "verify")
        assert not verified["problems"]
        assert not [table for table in await self.shell.json("log", "rebuild") if table["rowsCorrected"]]
        assert "Traceback" not in (said := self.output.read_text()) and "unexpected error" not in said, said
        return verified["events"]

    def sql(self, statement, *parameters, mode="rw"):
        """With `ro`, a killed daemon's journal is left for the next daemon to recover."""
        uri = f"{self.folder.store.as_uri()}?mode="
        with closing(sqlite3.connect(uri + mode, uri=True)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    async def end(self):
        if self.process:
            with trio.CancelScope(shield=True):
                await self.kill()
        self.shell.clean_up()


@asynccontextmanager
async def rig(root):
    async with trio.open_nursery() as nursery:
        daemon = Process(nursery, root)
        try:
            yield daemon
        finally:
            await daemon.end()
        nursery.cancel_scope.cancel()
