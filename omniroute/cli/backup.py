"""A backup is a data folder with one more file, which lists the hash of every other."""

import hashlib
import json
import os
import sqlite3
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from omniroute import __version__
from omniroute.base.clock import iso, system_clock
from omniroute.base.folder import Folder, StartupError, read_json, write_private
from omniroute.base.lock import try_lock
from omniroute.cli.progress import waiting

MANIFEST = "backup.json"
CHUNK_BYTES = 1 << 20
Advance = Callable[[int], None]


def back_up(folder: Folder, target: Path) -> int:
    """The daemon may be running. Returns the backup's size in bytes."""
    if not folder.store.exists():
        raise StartupError(f"{folder.root} has no store, so there is nothing to back up. Check DATA_DIR.")
    if os.path.lexists(target):
        raise StartupError(f"{target} exists already, and is never overwritten. Name a new folder.")
    if any(target.resolve().is_relative_to(each.resolve()) for each in _plain_parts(folder)):
        raise StartupError(f"{target} lies inside what is backed up. Name a folder elsewhere.")
    with _draft_in(target.parent, "No backup was made") as draft:
        # The log goes first: whatever file one of its events names is on the disk by then.
        for database in filter(Path.exists, _databases(folder)):
            _copy_database(database, draft.root / database.name)
        _copy(list(_walk(_plain_parts(folder))), folder, draft)
        _check(draft, folder)
        hashes = _hashes(draft)
        manifest = {"version": __version__, "madeAt": iso(system_clock()), "files": hashes}
        write_private(draft.root / MANIFEST, json.dumps(manifest, indent=1).encode(), sync=True)
        size = _size([draft.root / name for name in hashes])
        draft.root.rename(target)
        _sync(target.parent)
    return size


def restore(folder: Folder, backup: Folder) -> Path | None:
    """Returns where the files that it replaced now lie, if there were any."""
    listed = read_json(backup.root / MANIFEST).get("files")
    if not isinstance(listed, dict) or backup.store.name not in listed:
        raise StartupError(f"{backup.root} is not a whole backup: its {MANIFEST} is missing or damaged.")
    folder.create()
    if (lock := try_lock(folder, within_s=0.5)) is None:
        raise StartupError(f"A daemon is using {folder.root}. Run `omniroute stop` first.")
    try:
        with _draft_in(folder.root, "Nothing was restored") as draft:
            _copy([path for path in _walk(_parts(backup)) if _name(path, backup) in listed], backup, draft)
            found = _hashes(draft)
            if changed := [name for name in listed if found.get(name) != listed[name]]:
                raise StartupError(f"{backup.root / changed[0]} is missing or damaged.")
            _check(draft, backup)
            return _swap(folder, draft)
    finally:
        lock.release()


def _databases(folder: Folder) -> list[Path]:
    return [folder.store, folder.memories, folder.corpus]


def _plain_parts(folder: Folder) -> list[Path]:
    """By name, since the TypeScript OmniRoute may keep its files in the same folder."""
    trees = [folder.rtk, folder.plugins, folder.installed, folder.staging, folder.plugin_data, folder.workspaces]
    return [folder.secret_key, folder.owner_token, folder.imported, *trees]


def _parts(folder: Folder) -> list[Path]:
    return [*_databases(folder), *_plain_parts(folder)]


def _name(path: Path, folder: Folder) -> str:
    return path.relative_to(folder.root).as_posix()


def _walk(parts: list[Path]) -> Iterator[Path]:
    """Each folder comes before what it holds. A part may be a link, but no link within one is followed."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    for part in filter(Path.exists, parts):
        yield part
        for parent, folders, files in os.walk(part, onerror=fail):
            yield from (Path(parent, name) for name in (*folders, *files))


def _size(paths: list[Path]) -> int:
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += found.st_size if stat.S_ISREG((found := path.lstat()).st_mode) else 0
    return total


@contextmanager
def _draft_in(parent: Path, outcome: str) -> Iterator[Folder]:
    from eventlog import StorageError

    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".omniroute-unfinished-", dir=parent) as draft:
            yield Folder(Path(draft))
    except OSError as error:
        raise StartupError(f"{outcome}: {error.filename or parent}: {error.strerror}.") from None
    except (StartupError, StorageError) as error:
        raise StartupError(f"{outcome}: {error}") from None


def _copy_database(source: Path, target: Path) -> None:
    # On a read-only disk SQLite cannot make the journal that it would otherwise open.
    frozen = not os.access(source.parent, os.W_OK) and not Path(f"{source}-wal").exists()
    target.touch(mode=0o600)
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro&immutable={frozen:d}", uri=True)) as live,
            closing(sqlite3.connect(target)) as copy,
        ):
            live.execute("BEGIN")  # One snapshot throughout. Without it, each write would start the copy again.
            (pages,), (page_bytes,) = (live.execute(f"PRAGMA page_{it}").fetchone() for it in ("count", "size"))
            step = CHUNK_BYTES // page_bytes
            with waiting(f"Copying {source.name}", steps=pages * page_bytes, in_bytes=True) as advance:
                live.backup(copy, pages=step, progress=lambda *_: advance(CHUNK_BYTES))
            copy.execute("PRAGMA journal_mode=DELETE")
    except sqlite3.Error as error:
        raise StartupError(f"{source} cannot be copied to {target.parent.parent}: {error}.") from None


def _copy(paths: list[Path], source: Folder, draft: Folder) -> None:
    with waiting("Copying files", steps=_size(paths), in_bytes=True) as advance:
        for path in paths:
            target = draft.root / _name(path, source)
            with suppress(FileNotFoundError):  # A running plugin may remove its files meanwhile.
                mode = os.stat(path, follow_symlinks=path.parent == source.root).st_mode
                if stat.S_ISLNK(mode):
                    target.symlink_to(path.readlink())
                elif stat.S_ISDIR(mode):
                    target.mkdir(mode=0o700)
                elif stat.S_ISREG(mode):
                    with path.open("rb") as original:
                        target.touch(mode=0o600 | mode & stat.S_IXUSR)
                        with target.open("wb") as copy:
                            while chunk := original.read(CHUNK_BYTES):
                                advance(copy.write(chunk))


def _hashes(folder: Folder) -> dict[str, str]:
    """Also waits until all that it reads is on the disk."""
    paths, hashes = list(_walk(_parts(folder))), {}
    with waiting("Hashing", steps=_size(paths), in_bytes=True) as advance:
        for path in paths:
            if path.is_symlink():
                hashes[_name(path, folder)] = f"link to {path.readlink()}"
                continue
            hashes[_name(path, folder)] = "folder" if path.is_dir() else _sha256(path, advance)
            _sync(path)
    return hashes


def _sha256(path: Path, advance: Advance) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            advance(len(chunk))
    return digest.hexdigest()


def _sync(path: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _check(draft: Folder, origin: Folder) -> None:
    with waiting("Checking every event"):
        from omniroute.cli.soundness import first_problem

        if problem := first_problem(draft):
            raise StartupError(problem.replace(str(draft.root), str(origin.root)))


def _swap(folder: Folder, draft: Folder) -> Path | None:
    # A journal left behind would be played into the restored file. A vault's sync starts afresh.
    journals = [Path(f"{each}-{suffix}") for each in _databases(folder) for suffix in ("wal", "shm", "journal")]
    old, kept = list(filter(os.path.lexists, [*_parts(folder), *journals, folder.vault_sync])), None
    moves = [(path, folder.root / path.name) for path in reversed(_parts(draft)) if path.exists()]
    if old:
        kept = Path(tempfile.mkdtemp(prefix=f"replaced-{iso(system_clock())[:10]}-", dir=folder.root))
        moves = [(path, kept / path.name) for path in old] + moves
    with ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        _sync(folder.root)
        undo.pop_all()
    return kept
