"""Child processes in a scratch folder, and what they use of the machine."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .http_client import fetch
from .results import FAULTS, WrongReplyError, expect


class Scratch(contextlib.ExitStack):
    """A folder and a minimal environment. Leaving it ends every process started in it."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="omniroute-bench-")))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        self.log = self.enter_context((self.folder / "output.log").open("ab"))

    def spawn(self, *command, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": self.log, "stderr": self.log, "cwd": self.folder}
        process = subprocess.Popen(command, env=self.env, start_new_session=True, **defaults | options)
        self.callback(end, process)
        return process

    def serve(self, *command, port, ready_path, **options):
        process = self.spawn(*command, **options)
        wait_until(lambda: process.poll() is not None or answers(port, ready_path), "a server to start", 90)
        expect(process.poll() is None, f"exited with {process.returncode}: {self.last_output()}")
        return process

    def run(self, *command, env=None):
        options = {"env": self.env | (env or {}), "cwd": self.folder, "stdin": subprocess.DEVNULL}
        try:
            return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **options)
        except subprocess.TimeoutExpired as error:
            raise WrongReplyError(str(error)) from None

    def last_output(self):
        return Path(self.log.name).read_text(errors="replace")[-600:].strip()


def end(process):
    """End the process group that `spawn` made, so that a launcher's children go too."""
    if process.returncode is None:  # Once reaped, its id may be someone else's.
        members = family(process.pid)
        os.killpg(process.pid, signal.SIGTERM)
        try:
            wait_until(lambda: not any(map(is_alive, members)), "a process to end", 5)
        except WrongReplyError:
            os.killpg(process.pid, signal.SIGKILL)
    with process:  # Closes its pipes and reaps it.
        pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port, path):
    try:
        return fetch(port, "GET", path).status == 200
    except FAULTS:
        return False


def wait_until(condition, what, within_s):
    deadline = time.monotonic() + within_s
    while not condition():
        expect(time.monotonic() < deadline, f"waited {within_s} s for {what}")
        time.sleep(0.05)


def stat(pid):
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def is_alive(pid):
    return stat(pid)[:1] not in ([], ["Z"])


def family(pid):
    """The `stat` of a process and of each descendant, by id."""
    stats = {int(name): fields for name in os.listdir("/proc") if name.isdigit() and (fields := stat(name))}
    members = [pid] if pid in stats else []
    for member in members:
        members.extend(child for child, fields in stats.items() if int(fields[1]) == member)
    return {member: stats[member] for member in members}


def rss_mb(pid):
    expect(is_alive(pid), "the process has exited")
    return sum(int(fields[21]) for fields in family(pid).values()) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_s(pid):
    ticks = sum(int(field) for fields in family(pid).values() for field in fields[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def let_settle(pid):
    """Wait up to 20 s for start-up or abandoned requests to finish, so that the next figure is free of them."""
    for _ in range(80):
        before_s = cpu_s(pid)
        time.sleep(0.25)
        if cpu_s(pid) - before_s < 0.025:
            return
