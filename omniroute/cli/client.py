"""The command line's HTTP connection to the daemon."""

import http.client
import json
import sys
import time
from collections.abc import Mapping
from typing import Any

from omniroute import __version__
from omniroute.base.folder import StartupError
from omniroute.base.limits import START_WITHIN_S
from omniroute.cli.endpoint import Endpoint, Locator, NoDaemon, new_challenge
from omniroute.cli.progress import waiting

CONNECT_S = 10


class DaemonError(Exception):
    """The daemon's own words for why it refused."""


class Daemon:
    """One connection, never reopened: the proof of who is listening holds for this socket alone."""

    def __init__(self, locator: Locator, endpoint: Endpoint) -> None:
        kind = http.client.HTTPSConnection if endpoint.tls else http.client.HTTPConnection
        self._connection = kind(endpoint.host, endpoint.port, timeout=CONNECT_S)
        self._connection.auto_open = False
        self._prefix = endpoint.path_prefix
        self.url = endpoint.url
        challenge = new_challenge()
        try:
            self._connection.connect()
            peer = self._connection.sock.getpeername()[:2]
            self._connection.request("GET", f"{self._prefix}/healthz?challenge={challenge}")
            introduction = json.loads(self._connection.getresponse().read(4096))
            self._connection.sock.settimeout(None)
            self._credential = locator.credential(endpoint, introduction, challenge, peer)
            self.version = introduction["version"]
            self.stopping = introduction["status"] == "stopping"
        except (OSError, ValueError, LookupError, TypeError, AttributeError, http.client.HTTPException, NoDaemon):
            self._connection.close()
            raise NoDaemon from None

    def open(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        headers = {"authorization": f"Bearer {self._credential}", "content-type": "application/json"}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request(method, self._prefix + path, data, headers)
        response = self._connection.getresponse()
        if response.status >= 400:
            error = json.load(response)["error"]
            message = error if isinstance(error, str) else error["message"]
            explain = isinstance(error, dict) and "attempts" in error
            raise DaemonError(message + (f"\nSee `omniroute explain {response.headers['x-request-id']}`." * explain))
        return response

    def ask(self, method: str, path: str, body: object = None) -> Any:
        return json.load(self.open(method, path, body))


def find(locator: Locator) -> Daemon | None:
    for endpoint in locator.endpoints():
        try:
            return Daemon(locator, endpoint)
        except NoDaemon:
            continue
    return None


def import_hint(environ: Mapping[str, str]) -> str | None:
    from omniroute.base.original import find_original

    found = find_original(environ)
    return f"The TypeScript OmniRoute's data is at {found}. `omniroute import` brings it over." if found else None


def find_or_start(locator: Locator) -> Daemon:
    deadline = time.monotonic() + START_WITHIN_S
    while (daemon := find(locator)) is None or (daemon.stopping and locator.may_start):
        if not locator.may_start or time.monotonic() > deadline:
            raise locator.not_running()
        from omniroute.cli.autostart import start_daemon

        is_first = not locator.folder.store.exists()
        with waiting("Starting the daemon"):
            start_daemon(locator.folder, locator.environ, "command")
        if is_first and sys.argv[1:2] not in (["import"], ["demo"]) and (hint := import_hint(locator.environ)):
            print(hint, file=sys.stderr)
    if daemon.version != __version__ and locator.may_start:
        raise StartupError(
            f"The running daemon is version {daemon.version}, and this command is {__version__}. "
            "Run `omniroute stop`, then try again."
        )
    return daemon
