"""Finds one skill in a repository's archive, and unpacks only that."""

import re
import stat
import zlib
from collections.abc import Mapping
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from omniroute.base.errors import Refusal, invalid, not_found, quoted, too_large
from omniroute.context.paths import segments
from omniroute.extensions.bundles import MAX_FILES, Bundle, File
from omniroute.extensions.github.api import SKILL_FILE

MAX_SKILL_BYTES = 32 << 20
MAX_ENTRIES = 100_000
MAX_CHOICES = 50
_REPOSITORY = r"(?P<repository>[\w-]{1,100}/(?!\.\.?(?:\.git)?(?:/|$))[\w.-]{1,100}?)(?:\.git)?"
_NAME = re.compile(rf"{_REPOSITORY}(?:/(?P<folder>.+))?", re.ASCII)
_LINK = re.compile(
    rf"https://github\.com/{_REPOSITORY}(?:/(?:tree|blob)/(?P<ref>\w[^/]*)(?:/(?P<folder>.+))?)?", re.ASCII
)
_FRONT_MATTER = re.compile(r"---[ \t\r]*\n(.*?)\n---", re.DOTALL)
_DECLARED_NAME = re.compile(r"""^name:[ \t]*["']?([a-z0-9][a-z0-9-]{0,63})["']?[ \t\r]*$""", re.MULTILINE)


class Address(NamedTuple):
    repository: str
    folder: str = ""
    ref: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        text = text.strip().rstrip("/").removesuffix(f"/{SKILL_FILE}")
        if not (found := _NAME.fullmatch(text) or _LINK.fullmatch(unquote(re.split("[?#]", text)[0]))):
            raise invalid("repoName", f"{quoted(text)} must be owner/repo, owner/repo/path/to/skill or a link to one")
        folder = "/".join(segments(found["folder"], "repoName")) if found["folder"] else ""
        return cls(found["repository"], folder.removesuffix(f"/{SKILL_FILE}"), found.groupdict().get("ref"))

    def __str__(self) -> str:
        return f"{self.repository.lower()}/{self.folder}".rstrip("/")


class Skill(NamedTuple):
    address: Address
    name: str
    files: Bundle


def unpack(archive: bytes, address: Address) -> Skill:
    """It blocks."""
    try:
        with ZipFile(BytesIO(archive)) as zipped:
            entries = _entries(zipped)
            address = address._replace(folder=_choose(entries, address))
            files = _read(zipped, _under(entries, address.folder))
    except (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        raise _bad("it is damaged, or is no zip file") from None
    return Skill(address, _name(address, files[SKILL_FILE].content), files)


def _bad(cause: str) -> Refusal:
    return Refusal(422, "bad_archive", f"The repository's archive is refused: {cause}.")


def _entries(zipped: ZipFile) -> dict[str, ZipInfo]:
    """Files by their path in the repository, which GitHub wraps in one folder."""
    if len(zipped.infolist()) > MAX_ENTRIES:
        raise _bad(f"it has more than the limit of {MAX_ENTRIES} entries")
    files = (each for each in zipped.infolist() if not each.filename.endswith("/"))
    return {"/".join(segments(each.filename, "A path in the archive")[1:]): each for each in files}


def _under(entries: Mapping[str, ZipInfo], folder: str) -> dict[str, ZipInfo]:
    start = folder and f"{folder}/"
    return {path.removeprefix(start): entry for path, entry in entries.items() if path.startswith(start)}


def _choose(entries: Mapping[str, ZipInfo], address: Address) -> str:
    folders = sorted(path.rpartition("/")[0] for path in entries if path.rpartition("/")[2] == SKILL_FILE)
    if address.folder in folders:
        return address.folder
    within = [each for each in folders if not address.folder or each.startswith(f"{address.folder}/")]
    if len(within) == 1:
        return within[0]
    if not folders:
        raise not_found(f"{address.repository} has no {SKILL_FILE}, so it holds no skill.")
    choices = [quoted(str(address._replace(folder=each))) for each in within or folders]
    listed = ", ".join(choices[:MAX_CHOICES]) + f" and {len(choices) - MAX_CHOICES} more" * (len(choices) > MAX_CHOICES)
    raise invalid("repoName", f"{quoted(str(address))} holds {len(within)} skills. Name one of {listed}")


def _read(zipped: ZipFile, entries: Mapping[str, ZipInfo]) -> Bundle:
    if len(entries) > MAX_FILES:
        raise _bad(f"the skill has more than the limit of {MAX_FILES} files")
    if sum(entry.file_size for entry in entries.values()) > MAX_SKILL_BYTES:
        raise too_large("The unpacked skill", MAX_SKILL_BYTES)
    files = {}
    for path, entry in entries.items():
        mode = entry.external_attr >> 16
        if stat.S_ISLNK(mode):
            raise _bad(f"{quoted(path)} is a link, which could lead out of the skill's folder")
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile unpacks the others without a bound.
            raise _bad(f"{quoted(path)} is packed in a way that GitHub does not use")
        with zipped.open(entry) as file:
            files[path] = File(file.read(entry.file_size + 1), bool(mode & stat.S_IXUSR))
    return files


def _name(address: Address, skill_file: bytes) -> str:
    """Agents expect a skill's folder to have the name that it declares."""
    head = _FRONT_MATTER.match(skill_file[:8192].decode("utf-8-sig", errors="replace"))
    if declared := head and _DECLARED_NAME.search(head[1]):
        return declared[1]
    if re.fullmatch(r"\w[\w.-]{0,99}", name := str(address).rpartition("/")[2]):
        return name
    raise invalid("repoName", f"the skill declares no name, and {quoted(name)} cannot be one")
