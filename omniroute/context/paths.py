"""Paths that callers name, and folders that are walked. Neither leads outside its root."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path

import trio

from omniroute.base.errors import invalid, quoted


def segments(path: str, field: str) -> list[str]:
    parts = path.removeprefix("./").split("/")
    if any(part in ("", ".", "..") or "\0" in part or "\\" in part for part in parts):
        raise invalid(field, f"{quoted(path)} must be a relative path, with / between its parts and no ..")
    return parts


def open_within(root: Path, parts: list[str]) -> BufferedReader:
    """Opens a regular file, and follows no link on the way to it. Raises `OSError`."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
    except OSError as error:
        os.close(descriptor)
        raise OSError(errno.ELOOP, "Links are not followed") if error.errno == errno.ELOOP else error from None
    return open(descriptor, "rb")


def walk(root: Path, enter: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result | OSError]]:
    """Everything but folders, by relative path, in order. A folder that cannot be read comes with its error."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        try:
            with os.scandir(root / folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            if not folder:
                raise
            yield folder.rstrip("/"), error
            continue
        inner = []
        for entry in entries:
            path = folder + entry.name
            if entry.is_dir(follow_symlinks=False):
                inner += [f"{path}/"] * enter(path)
                continue
            try:
                yield path, entry.stat(follow_symlinks=False)
            except OSError as error:
                yield path, error
        waiting += reversed(inner)


def stop_if_cancelled() -> None:
    """For long work in a thread."""
    trio.from_thread.check_cancelled()


def printable(path: str) -> str:
    """A file's name may be any bytes."""
    return os.fsencode(path).decode(errors="replace")
