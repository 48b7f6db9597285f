"""OmniRoute, set up through its CLI as a user would, with a priced model behind each combo and a hard budget."""

import json
import os
import signal
import sys
from pathlib import Path

from . import provider
from .processes import free_port, is_alive, wait_until
from .results import NotServedError, expect

EXECUTABLE = Path(os.environ.get("BENCH_OMNIROUTE") or Path(sys.executable).with_name("omniroute"))


class Product:
    mcp_command = (EXECUTABLE, "--mcp")

    def __init__(self, scratch, provider_url):
        self.scratch, self.port = scratch, free_port()
        self.data_dir = scratch.folder / "data"
        scratch.env |= {"DATA_DIR": str(self.data_dir), "OMNIROUTE_PORT": str(self.port)}
        scratch.serve(EXECUTABLE, "serve", "--port", str(self.port), port=self.port, ready_path="/healthz")
        scratch.callback(self.end_daemon)
        self.headers = {"Authorization": f"Bearer {self.cli('token').strip()}"}
        self.cli("budget", "set", "--daily-usd", "1000000")
        self.provider_url, self.small_model = provider_url, next(iter(provider.MODELS))
        key = self.key = {"STAND_IN_KEY": provider.KEY}
        self.cli("providers", "add", "standin", "--base-url", provider_url, "--api-key-env", *key, env=key)
        for model in provider.MODELS:
            self.cli("models", "set", f"standin/{model}", "--input-price", "1", "--output-price", "2")
            self.cli("combos", "create", self.model(model), f"standin/{model}")

    def model(self, name):
        return f"{name}-combo"

    @property
    def pid(self):
        return json.loads((self.data_dir / "runtime" / "daemon.json").read_text())["pid"]

    def cli(self, *arguments, env=None):
        done = self.scratch.run(EXECUTABLE, *arguments, env=env)
        if "No such command" in done.stderr:
            raise NotServedError
        expect(
            done.returncode == 0, f"`omniroute {' '.join(arguments)}` exited {done.returncode}: {done.stderr[-600:]}"
        )
        return done.stdout

    def stop(self):
        pid = self.pid
        self.cli("stop")
        wait_until(lambda: not is_alive(pid), "the daemon to stop", 30)

    def end_daemon(self):
        """A daemon that the relay or the CLI started is detached, so the scratch folder does not know of it."""
        try:
            pid = self.pid
            environment = Path(f"/proc/{pid}/environ").read_bytes()
        except OSError:
            return
        if bytes(self.data_dir) in environment:  # The id in a stale file may be another process's by now.
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: not is_alive(pid), "the daemon to end", 5)
