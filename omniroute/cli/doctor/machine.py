"""Checks that need no daemon: the folder, the disk, the store and the port."""

import os
import shlex
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import cast

from omniroute.base.folder import DEFAULT_PORT, RESTORE, Folder, StartupError, read_json
from omniroute.base.lock import is_locked
from omniroute.cli.claim import bind
from omniroute.cli.doctor.findings import Finding

FULL_BYTES = 50 << 20
LOW_BYTES = 500 << 20


def permissions(folder: Folder) -> Iterator[Finding]:
    nearest = next(each for each in (folder.root, *folder.root.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        cure = "Make it one (chown, chmod 700), or set DATA_DIR to another."
        yield Finding("broken", "folder", f"{nearest} is not a folder that you can write to.", cure)
        return
    problems = []
    for path in (folder.root, folder.store, folder.secret_key, folder.owner_token, folder.memories, folder.lock):
        if path.exists():
            chmod = f"chmod {700 if path == folder.root else 600} {shlex.quote(str(path))}"
            if not os.access(path, os.R_OK | os.W_OK * (path not in (folder.secret_key, folder.owner_token))):
                problems.append(Finding("broken", "folder", f"You may not use {path}.", f"Own it, then: {chmod}"))
            elif sys.platform != "win32" and path.stat().st_mode & 0o077:
                problems.append(Finding("warning", "folder", f"{path} is open to other users.", chmod))
    yield from problems or [Finding("ok", "folder", f"{folder.root}{'' if nearest == folder.root else ' can be made'}")]
    free = shutil.disk_usage(nearest).free
    if free < LOW_BYTES:
        cure = "Free some space. Requests are refused while the log cannot be written."
        yield Finding("broken" if free < FULL_BYTES else "warning", "disk", f"Only {free >> 20} MiB are free.", cure)
    else:
        yield Finding("ok", "disk", f"{free / 2**30:.1f} GiB are free.")


class _Secrets:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def side_values(self, prefix: str) -> dict[str, bytes]:
        return dict(self._connection.execute("SELECT key, value FROM side_values WHERE key GLOB ?", (f"{prefix}*",)))


def store(folder: Folder, *, every_page: bool) -> Iterator[Finding]:
    """Read-only: opening it as the daemon does would migrate it."""
    if not folder.store.exists():
        return
    from eventlog import Store
    from eventlog.schema import MIGRATIONS
    from omniroute.access.vault import Vault

    try:
        with closing(sqlite3.connect(f"{folder.store.as_uri()}?mode=ro", uri=True)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                yield Finding("broken", "store", f"A newer version wrote {folder.store}.", "Upgrade OmniRoute.")
            elif not version:
                if connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                    yield Finding("broken", "store", f"{folder.store} is another program's.", "Move it away.")
            elif every_page and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                yield Finding("broken", "store", f"{folder.store} is damaged.", RESTORE)
            else:
                secrets = _Secrets(connection)
                if folder.secret_key.exists() or secrets.side_values("secret/"):  # Else the vault would make a key.
                    Vault(folder.secret_key, cast(Store, secrets))
                yield Finding(
                    "ok", "store", f"It opens, and so do its secrets ({folder.store.stat().st_size / 2**20:.1f} MiB)."
                )
    except sqlite3.Error as error:
        yield Finding("broken", "store", f"{folder.store} cannot be read: {error}.", RESTORE)
    except StartupError:
        message = f"{folder.secret_key} is missing or wrong, so the daemon cannot start."
        cure = "Restore it from your backup. With none, move the data folder away and set up again."
        yield Finding("broken", "key file", message, cure)


def absent_daemon(folder: Folder, port: int | None) -> Iterator[Finding]:
    left = read_json(folder.daemon_file)
    if is_locked(folder):
        message = f"A process (pid {left.get('pid', 'unknown')}) holds the folder, and does not answer as its daemon."
        cure = "If it is starting, wait. If it hangs, or owner.token has changed under it, end that process."
        yield Finding("broken", "daemon", message, cure)
        return
    cure = "Start it with `omniroute serve` or `omniroute service install`, and run this again for the other checks."
    if left:
        yield Finding("warning", "daemon", f"It ended without being stopped. See {folder.daemon_output}.", cure)
    else:
        yield Finding("note", "daemon", "It is not running.", cure)
    try:
        bind("127.0.0.1", DEFAULT_PORT if port is None else port).close()
    except StartupError as error:
        cure = "Stop what uses it, such as the TypeScript OmniRoute, or set OMNIROUTE_PORT to another."
        yield Finding("broken", "port", f"{str(error).partition('. ')[0].rstrip('.')}.", cure)
