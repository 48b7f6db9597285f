"""A throw-away daemon with its scripted providers. Leaving the stage removes both."""

import os
import site
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from omniroute.base.folder import Folder, StartupError, read_json
from omniroute.cli.client import Daemon, find
from omniroute.cli.demonstration.scripted import CAST, ScriptedProviders
from omniroute.cli.endpoint import Locator

_COMMAND = (sys.executable, "-P", "-m", "omniroute")
_INHERITED = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "SYSTEMROOT")
"""What Python needs in order to run. No key, proxy or setting of the user's gets through."""


class Stage:
    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="omniroute-demo-")))
            self.data_folder = self._home / "data"
            self._environ = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
            self._environ |= {"HOME": str(self._home), "DATA_DIR": str(self.data_folder)}
            self._environ |= {"PYTHONUSERBASE": site.getuserbase(), "PYTHONUNBUFFERED": "1"}
            self.providers = stack.enter_context(ScriptedProviders())
            threading.Thread(target=self.providers.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(self.providers.shutdown)
            self._stack = stack
            self.serve()
            self._add_providers()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def serve(self) -> None:
        """The daemon is our child, in our process group, so whatever ends the terminal's job ends it too."""
        errors = self._home / "daemon.log"
        with errors.open("wb") as output:
            self.process = subprocess.Popen(
                [*_COMMAND, "serve", "--port", "0"],
                env=self._environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=output,
            )
        self._stack.enter_context(self.process)
        self._stack.callback(self.process.kill)
        assert self.process.stdout is not None
        if not self.process.stdout.readline():
            raise StartupError(f"The demo's daemon did not start: {errors.read_text(errors='replace').strip()}")
        # With an address named, no command starts a background daemon that would outlive the demo.
        self.url = self._environ["OMNIROUTE_BASE_URL"] = read_json(Folder(self.data_folder).daemon_file)["url"]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def connect(self, key: str = "") -> Daemon:
        if (daemon := find(Locator(self._environ | {"OMNIROUTE_API_KEY": key}))) is None:
            raise StartupError("The demo's daemon was stopped, so the demo has ended.")
        return daemon

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """One of our real commands, with its two outputs as a terminal would mix them."""
        return subprocess.run(
            [*_COMMAND, *arguments],
            env=self._environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    def _add_providers(self) -> None:
        daemon = self.connect()
        for part in CAST.values():
            daemon.ask("POST", "/api/providers", {"name": part.provider, "baseUrl": self.providers.url_of(part)})
            prices = {"inputPrice": part.input_usd, "outputPrice": part.output_usd}
            daemon.ask("PATCH", "/api/models", {"model": part.target, "context": 128_000, **prices})
