"""A folder of files as one value: read within limits, hashed as a whole, and written all or nothing."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from omniroute.base.errors import Refusal, invalid, quoted, too_large
from omniroute.context.paths import open_within, printable, segments, walk

MAX_FILES = 5000
MAX_BYTES = 64 << 20
_LEFT_BEHIND = (".git", "__pycache__")


class File(NamedTuple):
    content: bytes
    executable: bool = False


Bundle = Mapping[str, File]
"""By relative path."""


def read(folder: Path, *, whole: bool = True) -> Bundle:
    """It blocks. Unless `whole`, Git's files and bytecode stay behind. A link is refused: its target can change."""

    def wanted(path: str) -> bool:
        return whole or path.rpartition("/")[2] not in _LEFT_BEHIND

    files: dict[str, File] = {}
    room, path = MAX_BYTES, ""
    try:
        for path, found in walk(folder, wanted):
            if isinstance(found, OSError):
                raise found
            if not wanted(path):
                continue
            if stat.S_ISLNK(found.st_mode):
                cure = (
                    "Put the file itself there, and keep a virtual environment or node_modules/.bin outside the folder"
                )
                raise invalid("path", f"{quoted(printable(path))} is a link, and links are not followed. {cure}")
            if len(files) == MAX_FILES:
                raise Refusal(413, "too_large", f"The folder has more than the limit of {MAX_FILES} files.")
            with open_within(folder, segments(printable(path), "path")) as file:
                files[path] = File(file.read(room + 1), bool(found.st_mode & stat.S_IXUSR))
            if (room := room - len(files[path].content)) < 0:
                raise too_large("The folder", MAX_BYTES)
    except OSError as error:
        raise invalid("path", f"{quoted(printable(str(folder / path)))} cannot be read: {error.strerror}") from None
    return files


def digest(bundle: Bundle) -> str:
    whole = hashlib.sha256()
    for path, file in sorted(bundle.items()):
        whole.update(b"%b\0%d%b" % (os.fsencode(path), file.executable, hashlib.sha256(file.content).digest()))
    return whole.hexdigest()


def write(bundle: Bundle, folder: Path) -> None:
    """It blocks. Nothing is overwritten, and a failure leaves no part of the folder behind."""
    paths = {path: segments(path, "path") for path in bundle}
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
        try:
            for path, file in bundle.items():
                target = draft.joinpath(*paths[path])
                target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                target.touch(mode=0o700 if file.executable else 0o600, exist_ok=False)
                target.write_bytes(file.content)
            if os.path.lexists(folder):
                raise Refusal(409, "conflict", f"{folder} exists already, and is never overwritten.")
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise Refusal(500, "write_failed", f"{folder} cannot be written: {error.strerror}.") from None
