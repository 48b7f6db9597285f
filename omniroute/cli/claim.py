"""Takes the data folder and the port for a new daemon, before anything slow is loaded."""

import errno
import socket
import time

from filelock import BaseFileLock

from omniroute.base.folder import StartupError
from omniroute.base.limits import STOP_GRACE_S
from omniroute.base.lock import try_lock
from omniroute.cli.client import DaemonError, find
from omniroute.cli.endpoint import Locator

BACKLOG = 2048
STAYING = ("user", "service")
"""A daemon that one of these started neither hands over nor leaves when idle."""


class AlreadyServed(StartupError):
    pass


def take_folder(locator: Locator, host: str, port: int) -> BaseFileLock:
    """A daemon that was started on demand hands over. One that the user started does not."""
    deadline = time.monotonic() + STOP_GRACE_S + 10
    while (lock := try_lock(locator.folder, within_s=0.1)) is None:
        if time.monotonic() > deadline:
            raise StartupError(f"Another process holds {locator.folder.lock} and does not answer.")
        if (daemon := find(locator)) is None or daemon.stopping:
            continue
        try:
            other = daemon.ask("GET", "/api/status")
            if other["startedBy"] in STAYING:
                raise AlreadyServed(
                    f"A daemon (pid {other['pid']}) already serves {locator.folder.root} at {other['url']}. "
                    "Use it, or end it with `omniroute stop`."
                )
            if other["port"] != port:
                bind(host, port).close()  # Do not end a working daemon for one that cannot start.
            daemon.ask("POST", "/api/shutdown")
        except (OSError, DaemonError):
            continue
    return lock


def bind(host: str, port: int, *, or_any_port: bool = False) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if or_any_port:
            return bind(host, 0)
        cure = "Stop what uses it, or choose another with --port." if error.errno == errno.EADDRINUSE else ""
        problem = (error.strerror or str(error)).partition(" (while")[0]
        raise StartupError(f"Cannot listen on {host}:{port}: {problem}. {cure}".strip()) from None
