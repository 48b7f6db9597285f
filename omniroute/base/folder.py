"""The data folder: where each file lies, and how small ones are written."""

import errno
import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

DEFAULT_PORT = 20128
OWN_KEY_PREFIXES = ("sk-omni-", "oma_live_")
RESTORE = "With the daemon stopped, put a backup back: `omniroute log restore FOLDER`."
DISK_CURES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space on its disk, or set DATA_DIR."),
    errno.EROFS: "Make its disk writable, or set DATA_DIR.",
}


class StartupError(Exception):
    """The daemon cannot start or be reached. The message names the cause and the cure."""


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.store = root / "omniroute.db"
        self.secret_key = root / "omniroute.key"
        self.owner_token = root / "owner.token"
        self.lock = root / "omniroute.lock"
        self.memories = root / "memories.db"
        self.corpus = root / "corpus.db"
        self.vault_sync = root / "vault-sync.json"
        self.imported = root / "imported.json"
        self.rtk = root / "rtk"
        self.plugins = root / "plugins"
        """Where users put plugins for a scan to find. It is only read."""
        self.installed = root / "installed"
        self.plugin_data = root / "plugin-data"
        self.workspaces = root / "workspaces"
        self.staging = root / "staging"
        self.runtime = root / "runtime"
        self.daemon_file = self.runtime / "daemon.json"
        self.daemon_output = self.runtime / "daemon.log"
        self.heartbeat = self.runtime / "mcp-heartbeat.json"
        self.stop_marker = self.runtime / "stopped"
        """Present after a deliberate stop, so that running relays do not undo it."""

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Folder":
        return cls(Path(environ.get("DATA_DIR") or "~/.omniroute").expanduser().absolute())

    def create(self) -> None:
        try:
            for directory in (self.root, self.runtime):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                directory.chmod(0o700)
        except OSError as error:
            raise self.unusable(error) from None

    def unusable(self, error: OSError) -> StartupError:
        cure = DISK_CURES.get(error.errno or 0, "Set DATA_DIR.")
        return StartupError(f"Cannot use {self.root} as the data folder: {error.strerror}. {cure}")

    def read_owner_token(self) -> str:
        """Empty until a daemon has run."""
        try:
            return self.owner_token.read_text(encoding="utf-8-sig", errors="replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return ""

    def ensure_owner_token(self) -> str:
        """Call it with the folder's lock held."""
        if not self.read_owner_token():
            write_private(self.owner_token, f"{OWN_KEY_PREFIXES[0]}owner-{secrets.token_hex(24)}\n".encode(), sync=True)
        return self.read_owner_token()


def read_json(path: Path) -> dict[str, Any]:
    """One of our runtime files, or nothing if it is missing or damaged: they are only hints."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def write_private(path: Path, content: bytes, *, sync: bool = False) -> None:
    """Readers see the old file or the new one, and other users neither."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
