"""One round of a two-way sync between two folders. No file is ever overwritten or deleted: what has to give way is
moved to its side's trash, so a round may be cut off anywhere."""

import hashlib
import os
import re
import secrets
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import Factory, define

from omniroute.base.errors import Refusal, not_found, quoted
from omniroute.context import paths

Resolution = Literal["local", "remote", "keep-both"]
TRASH = ".trash/omniroute"
SETTLED_AFTER_NS = 3 * 10**9
"""Some file systems keep times to 2 s, so a file that was written more lately is read again."""
_CONFLICT = re.compile(r"(.+)\.conflict-([0-9a-f]{8})", re.DOTALL)
_EVICTED = re.compile(r"\.(.+)\.icloud", re.DOTALL)


def _new_trash() -> str:
    return f"{TRASH}/{time.strftime('%Y-%m-%d %H.%M.%S')} {secrets.token_hex(3)}"


@define
class Side:
    root: Path
    checkpoint: Callable[[], None] = lambda: None
    """Called between any two steps. It raises to end the round."""
    _trash: str = Factory(_new_trash)
    """One folder for each round."""
    _digests: dict[str, tuple[object, str]] = Factory(dict)

    def scan(self) -> tuple[dict[str, str], dict[str, str]]:
        """Each file's digest, and why other paths must be left alone. Hidden files and folders are not synced."""
        files, untouchable, digests = dict[str, str](), dict[str, str](), dict[str, tuple[object, str]]()
        for path, status in paths.walk(self.root, lambda folder: "/." not in f"/{folder}"):
            self.checkpoint()
            folder, slash, name = path.rpartition("/")
            if evicted := _EVICTED.fullmatch(name):
                untouchable[folder + slash + evicted[1]] = "iCloud has not downloaded it"
            elif name.startswith("."):
                continue
            elif isinstance(status, OSError):
                untouchable[path] = str(status.strerror)
            elif not stat.S_ISREG(status.st_mode):
                untouchable[path] = "it is a link or a special file"
            else:
                stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
                old_stamp, digest = self._digests.get(path, ((), ""))
                try:
                    files[path] = digest if old_stamp == stamp else self._digest(path)
                except OSError as error:
                    untouchable[path] = str(error.strerror)
                if path in files and time.time_ns() - status.st_ctime_ns > SETTLED_AFTER_NS:
                    digests[path] = stamp, files[path]
        self._digests, self._trash = digests, _new_trash()
        return files, untouchable

    def discard(self, path: str, expected: str | None = None) -> None:
        """If it has been edited since it had the `expected` digest, it is put back."""
        self.checkpoint()
        self.move(path, trashed := f"{self._trash}/{path}")
        if expected and self._digest(trashed) != expected:
            self.move(trashed, path)
            raise OSError(0, "it was edited during the sync")

    def receive(self, path: str, source: "Side", source_path: str, digest: str, replacing: str | None) -> None:
        draft = self._place(f"{TRASH}/.draft")
        try:
            draft.unlink(missing_ok=True)
            with paths.open_within(source.root, source_path.split("/")) as original, open(draft, "xb") as copy:
                status = os.fstat(original.fileno())
                with suppress(OSError):  # Not every drive has permissions.
                    os.fchmod(copy.fileno(), stat.S_IMODE(status.st_mode) & 0o777)
                shutil.copyfileobj(original, copy)
                copy.flush()
                os.fsync(copy.fileno())
            if self._digest(f"{TRASH}/.draft") != digest:
                raise OSError(0, "it was edited during the sync")
            if path == source_path:  # A conflict's copy is dated by when it was found.
                with suppress(OSError):
                    os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
            if replacing:
                self.discard(path, replacing)
            self.checkpoint()
            self.move(f"{TRASH}/.draft", path)
        finally:
            draft.unlink(missing_ok=True)

    def move(self, old: str, new: str) -> None:
        source, target = self._place(old), self._place(new)
        if target.is_dir() and not target.is_symlink():
            with suppress(OSError):
                target.rmdir()
        if os.path.lexists(target):
            raise OSError(0, "something else has its name: rename one of them")
        source.rename(target)

    def prune(self, path: str) -> None:
        """Removes the folders that a deletion has emptied."""
        with suppress(OSError):
            for folder in Path(path).parents[:-1]:
                (self.root / folder).rmdir()

    def _place(self, path: str) -> Path:
        """Makes its folders, but never the root, and goes through no link."""
        folder = self.root
        for part in path.split("/")[:-1]:
            try:
                (folder := folder / part).mkdir(exist_ok=True)
            except FileExistsError:
                raise OSError(0, f"{part} is a file on one side and a folder on the other: rename one") from None
            if folder.is_symlink():
                raise OSError(0, f"{part} is a link")
        return self.root / path

    def _digest(self, path: str) -> str:
        with paths.open_within(self.root, path.split("/")) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


@define
class Round:
    """`agreed` has the digest of each file as both sides last had it, and is brought up to date."""

    vault: Side
    other: Side
    agreed: dict[str, str]
    counts: Counter[str] = Factory(Counter)
    problems: dict[str, str] = Factory(dict)

    def run(self) -> None:
        (ours, our_limits), (theirs, their_limits) = self._scan(self.vault), self._scan(self.other)
        untouchable = our_limits | their_limits
        every = {*ours, *theirs, *self.agreed}
        # Deletions go first, which frees names for files that changed only their case, or became folders.
        for path in sorted(every, key=lambda path: (path not in self.agreed, path)):
            places = (path, *map(str, Path(path).parents[:-1])) if untouchable else ()
            try:
                if reason := next(filter(None, map(untouchable.get, places)), None):
                    raise OSError(0, reason)
                self._settle(path, ours, theirs)
            except OSError as error:
                self.problems[paths.printable(path)] = str(error.strerror)

    def _scan(self, side: Side) -> tuple[dict[str, str], dict[str, str]]:
        try:
            files, untouchable = side.scan()
        except OSError as error:
            raise _stopped(f"{side.root} cannot be read: {error.strerror}. Is its drive mounted?") from None
        strangers = self.agreed.keys().isdisjoint(files) and set(self.agreed.values()).isdisjoint(files.values())
        if self.agreed and not untouchable and (not files or (strangers and len(self.agreed) > 1)):
            cure = "To fill it from the other side, run `omniroute sources remove obsidian-sync` and set it up again"
            raise _stopped(f"{side.root} is suddenly empty of your notes. Is its drive mounted? {cure}.")
        return files, untouchable

    def _settle(self, path: str, ours: dict[str, str], theirs: dict[str, str]) -> None:
        our, their, base = ours.get(path), theirs.get(path), self.agreed.get(path)
        if our != their and base in (our, their) and None in (our, their) and base:
            (side := self.vault if our else self.other).discard(path, base)
            side.prune(path)
            self.counts["deleted"] += 1
            our = None
        elif their and our != their and our in (None, base):  # An edit outweighs a deletion.
            self.vault.receive(path, self.other, path, their, our)
            self.counts["pulled"] += 1
            our = their
        elif our and our != their:
            if their not in (None, base):
                if ours.get(copy := f"{path}.conflict-{their[:8]}") != their:
                    self.vault.receive(copy, self.other, path, their, None)
                if copy not in theirs and copy not in ours:
                    self.other.receive(copy, self.vault, copy, their, None)
                    self.agreed[copy] = their
                self.counts["conflicts"] += 1
            self.other.receive(path, self.vault, path, our, their)
            self.counts["pushed"] += 1
        if our:
            self.agreed[path] = our
        else:
            self.agreed.pop(path, None)


def conflicts(vault: Side) -> list[tuple[str, str, int]]:
    """Each note's path, the path of the other side's version, and when that was found."""
    try:
        return [
            (found[1], path, status.st_mtime_ns // 1_000_000)
            for path, status in paths.walk(vault.root, lambda folder: "/." not in f"/{folder}")
            if (found := _CONFLICT.fullmatch(path)) and not isinstance(status, OSError)
        ]
    except OSError as error:
        raise _stopped(f"{vault.root} cannot be read: {error.strerror}.") from None


def resolve(vault: Side, path: str, resolution: Resolution) -> list[str]:
    """Gives the paths that remain. The next round takes the outcome to the other side."""
    copies, kept = [copy for note, copy, _ in conflicts(vault) if note == path], [path]
    if not copies:
        raise not_found(f"{quoted(path)} has no conflict.")
    if resolution == "local" and len(copies) > 1:
        raise Refusal(409, "conflict", f"{quoted(path)} has {len(copies)} other versions. Choose keep-both, and merge.")
    try:
        for copy in copies:
            if resolution == "remote":
                vault.discard(copy)
            elif resolution == "local":
                if os.path.lexists(vault.root / path):
                    vault.discard(path)
                vault.move(copy, path)
            else:
                stem, extension = os.path.splitext(path)
                vault.move(copy, renamed := f"{stem}.local-{copy[-8:]}{extension}")
                kept.append(renamed)
    except OSError as error:
        raise Refusal(409, "conflict", f"{quoted(path)} is not resolved: {error.strerror}.") from None
    return kept


def _stopped(reason: str) -> Refusal:
    return Refusal(409, "sync_stopped", f"Nothing was changed: {reason}")
