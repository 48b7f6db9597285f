"""Where the daemon is, and what may be said to whoever answers there."""

import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from omniroute.base.folder import DEFAULT_PORT, Folder, StartupError, read_json
from omniroute.base.loopback import is_loopback
from omniroute.base.proof import is_proof


class NoDaemon(Exception):
    """Nothing answers, or what answers is not this folder's daemon."""


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: bool = False
    path_prefix: str = ""
    named: bool = False
    """The user chose this address, so their API key may go there without proof."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{self.path_prefix}"


class Locator:
    def __init__(self, environ: Mapping[str, str], *, local_owner: bool = False) -> None:
        """`local_owner` ignores the variables that name another daemon or identity."""
        self.environ = environ
        self.folder = Folder.from_environment(environ)
        self.api_key = "" if local_owner else environ.get("OMNIROUTE_API_KEY", "").strip()
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise StartupError("OMNIROUTE_API_KEY holds characters that no key has. Check what was pasted.")
        self._named = None if local_owner else _parse(environ.get("OMNIROUTE_BASE_URL", "").strip())

    @property
    def may_start(self) -> bool:
        """The default address, which many client settings spell out, means the local daemon."""
        return self._named is None or (is_loopback(self._named.host) and self._named.port == DEFAULT_PORT)

    def endpoints(self) -> list[Endpoint]:
        match read_json(self.folder.daemon_file):
            case {"host": str(host), "port": int(port)} if self.may_start:
                local = [Endpoint(host, port)]
            case _:
                local = []
        return [*local, self._named] if self._named else local

    def credential(self, endpoint: Endpoint, introduction: Any, challenge: str, peer: tuple[str, int]) -> str:
        """`introduction` must have come on the connection that the credential will go to."""
        token = self.folder.read_owner_token()
        proof = introduction.get("proof") if isinstance(introduction, dict) else None
        if is_proof(proof, token, challenge, *peer):
            return self.api_key or token
        if endpoint.named and self.api_key:
            return self.api_key
        if endpoint.named and not self.may_start:
            raise StartupError(f"{endpoint.url} is not the daemon of {self.folder.root}. Set OMNIROUTE_API_KEY for it.")
        raise NoDaemon

    def not_running(self) -> StartupError:
        if self._named and not self.may_start:
            return StartupError(f"No daemon answers at {self._named.url} (OMNIROUTE_BASE_URL).")
        return StartupError("The daemon is not running. Start it with `omniroute serve`.")


def new_challenge() -> str:
    return secrets.token_hex(16)


def _parse(base_url: str) -> Endpoint | None:
    if not base_url:
        return None
    try:
        parts = urlsplit(base_url)
        if parts.scheme in ("http", "https") and parts.hostname:
            tls, prefix = parts.scheme == "https", parts.path.rstrip("/").removesuffix("/v1")
            return Endpoint(parts.hostname, parts.port or (443 if tls else 80), tls, prefix, named=True)
    except ValueError:
        pass
    raise StartupError("OMNIROUTE_BASE_URL must be a URL such as http://localhost:20128.")
