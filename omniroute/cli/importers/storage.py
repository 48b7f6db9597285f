"""Reads the TypeScript OmniRoute's database, without touching it."""

import hashlib
import json
import re
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from omniroute.cli.importers.draft import Unfit
from omniroute.setup.document import Table

SECRET = "STORAGE_ENCRYPTION_KEY"
_SEALED = "enc:v1:"
_SECRET_LINE = re.compile(rf"^[ \t]*(?:export +)?{SECRET}[ \t]*=(.*)$", re.MULTILINE)
_TABLES = (
    "provider_connections", "provider_nodes", "combos", "model_combo_mappings", "api_keys", "domain_budgets",
    "key_value", "proxy_registry", "proxy_assignments", "cloud_agent_credentials", "api_key_token_limits",
    "key_group_members",
)  # fmt: skip
NOT_IMPORTED = {
    "usage_history": "usage history", "memories": "memories", "skills": "skills", "plugins": "plugins",
    "webhooks": "webhooks", "domain_fallback_chains": "fallback chains", "registered_keys": "registered keys",
    "cli_access_tokens": "access tokens", "compression_combo_assignments": "compression combos",
}  # fmt: skip
_COPY_ATTEMPTS = 5


class Storage:
    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = environ
        # Even a read-only connection creates or writes the -shm file, and an immutable one misses what is in the WAL.
        with TemporaryDirectory() as scratch, closing(sqlite3.connect(_copy(path, Path(scratch)))) as database:
            database.row_factory = sqlite3.Row
            try:
                self._load(database)
            except sqlite3.DatabaseError as error:
                raise Unfit(f"it is damaged ({error})") from None

    def _load(self, database: sqlite3.Connection) -> None:
        present = {row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if "provider_connections" not in present:
            raise Unfit("it is not the original's database, which has a table provider_connections")
        self.rows: dict[str, list[Table]] = {
            name: [dict(row) for row in database.execute(f"SELECT * FROM {name}")] if name in present else []
            for name in _TABLES
        }
        self.key_defaults: dict[str, str] = {
            row["name"]: (row["dflt_value"] or "").strip("'") for row in database.execute("PRAGMA table_info(api_keys)")
        }
        self.other_data = [
            title
            for name, title in NOT_IMPORTED.items()
            if name in present and database.execute(f"SELECT 1 FROM {name}").fetchone()
        ]

    def values(self, namespace: str) -> Table:
        found = {}
        for row in self.rows["key_value"]:
            if row["namespace"] == namespace:
                try:
                    found[row["key"]] = json.loads(row["value"])
                except (ValueError, TypeError):
                    found[row["key"]] = row["value"]
        return found

    def reveal(self, value: str | None) -> str | None:
        if not value or not value.startswith(_SEALED):
            return value or None
        for cipher in self._ciphers:
            with suppress(InvalidTag, ValueError):
                nonce, text, tag = map(bytes.fromhex, value.removeprefix(_SEALED).split(":"))
                return cipher.decrypt(nonce, text + tag, None).decode()
        raise Unfit(f"{SECRET} does not decrypt it")

    def require_secret(self) -> None:
        """Without it, an import would go through with every provider missing."""
        sealed = [
            key for row in self.rows["provider_connections"] if (key := row.get("api_key") or "").startswith(_SEALED)
        ]
        for value in sealed:
            with suppress(Unfit):
                self.reveal(value)
                return
        if sealed:
            problem = f"the {SECRET} that was found does not fit" if self._ciphers else f"{SECRET} was not found"
            raise Unfit(f"its keys are encrypted, and {problem}. Set it to the value that the original runs with")

    @cached_property
    def _ciphers(self) -> list[AESGCM]:
        secrets = [self._environ.get(SECRET, "")]
        for file in (self._path.with_name(".env"), self._path.with_name("server.env"), Path(".env")):
            with suppress(OSError):
                for text in _SECRET_LINE.findall(file.read_text("utf-8-sig", errors="replace")):
                    secrets += [each.strip().strip("\"'") for each in (text, text.partition(" #")[0])]
        return [
            AESGCM(hashlib.scrypt(secret, salt=salt, n=16384, r=8, p=1, dklen=32))
            for secret in dict.fromkeys(each.encode(errors="surrogateescape") for each in secrets if each)
            for salt in (b"omniroute-field-encryption-v1", hashlib.sha256(secret).digest()[:16])
        ]


def parsed(row: Table, column: str, shape: type) -> Any:
    """A column that holds JSON. An empty one gives an empty `shape`."""
    with suppress(ValueError, TypeError):
        if (value := json.loads(row.get(column) or "null")) is None or isinstance(value, shape):
            return value or shape()
    raise Unfit(f"its {column} cannot be read")


def _copy(path: Path, folder: Path) -> Path:
    """Again if the original wrote meanwhile, since the files might then not belong together."""
    path = path.resolve()
    files = [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-journal")]

    def stamps() -> dict[Path, tuple[int, int]]:
        return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()}

    for _ in range(_COPY_ATTEMPTS):
        with suppress(FileNotFoundError):
            before = stamps()
            for file in files:
                (folder / file.name).unlink(missing_ok=True)
                if file in before:
                    shutil.copyfile(file, folder / file.name)
            if stamps() == before:
                return folder / path.name
    raise Unfit("it keeps changing. Stop the original, then try again")
