"""Runs the guides' examples in bash, in order, against a real daemon and a stand-in provider. It needs curl."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from tests.docs.guides import SOURCES
from tests.support.isolation import enter_loopback_namespace
from tests.support.outputs import PYTEST
from tests.support.processes import Shell
from tests.support.provider import Provider

FILES = {"output.txt": PYTEST, "prompts.txt": "Hello\nGoodbye\n", "notes/plan.md": "The release is on Friday.\n"}


async def failures(shell, home, ids):
    for name, text in FILES.items():
        Path(home, name).parent.mkdir(exist_ok=True)
        Path(home, name).write_text(text)
    async with trio.open_nursery() as nursery:
        provider = await nursery.start(Provider().serve)
        shell.environ |= {"PROVIDER_URL": provider.url, "PROVIDER_KEY": "sk-first", "SECOND_KEY": "sk-second"}
        for name in ("work", "spare"):
            await shell.run("providers", "add", name, "--base-url", provider.url, "--api-key-env", "PROVIDER_KEY")
            await shell.run("models", "set", f"{name}/m", "--input-price", "1", "--output-price", "2")
        await shell.run("combos", "create", "main", "work/m", "spare/m")
        await shell.run("ask", "Hello")
        failed = []
        for id in ids:
            print(f"\n== {id}", flush=True)
            environ = shell.environ | {"URL": shell.daemon["url"], "KEY": shell.folder.read_owner_token()}
            script = ["bash", "-e", "-o", "pipefail", "-c", SOURCES[id].example]
            done = await trio.run_process(script, env=environ, cwd=home, stderr=subprocess.STDOUT, check=False)
            failed += [id] * bool(done.returncode)
        nursery.cancel_scope.cancel()
    return failed


if __name__ == "__main__":
    enter_loopback_namespace()
    with TemporaryDirectory() as home:
        shell = Shell(Path(home, "data"))
        try:
            failed = trio.run(failures, shell, home, sys.argv[1:] or [id for id in SOURCES if SOURCES[id].example])
        finally:
            shell.clean_up()
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
