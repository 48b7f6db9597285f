"""Our own copies of installed code. A copy is named by its hash, and checked against it before each start."""

import shutil
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import trio
from attrs import frozen
from msgspec import Meta

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid, quoted, too_large
from omniroute.extensions import bundles
from omniroute.extensions.approvals import Approvals, Kind
from omniroute.extensions.bundles import Bundle, File
from omniroute.extensions.runner import Place

T = TypeVar("T")
Version = Annotated[str, Meta(pattern=r"^[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}$(?!\n)")]
MAX_MANIFEST_BYTES = 1 << 20
_ANY = msgspec.json.Decoder()


def rank(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


async def take_in(path: str, manifest_name: str, type: type[T]) -> tuple[T, Bundle, str]:
    """A user's folder: its manifest, its files and their hash."""

    def read() -> tuple[T, Bundle, str]:
        folder = Path(path)
        if "\0" in path or not folder.is_absolute() or not _is_file(folder / manifest_name):
            raise invalid("path", f"{quoted(path)} must be the absolute path of a folder with a {manifest_name}")
        files = bundles.read(folder, whole=False).items()
        bundle = {name: File(it.content, it.executable or it.content.startswith(b"#!")) for name, it in files}
        if len(text := bundle[manifest_name].content) > MAX_MANIFEST_BYTES:
            raise too_large(manifest_name, MAX_MANIFEST_BYTES)
        try:
            manifest = jsonio.convert(jsonio.decode(_ANY, jsonio.checked_text(text)), type)
        except Refusal as refusal:
            raise invalid(manifest_name, refusal.message) from None
        return manifest, bundle, bundles.digest(bundle)

    return await trio.to_thread.run_sync(read)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


@frozen
class Shelf:
    _root: Path
    _data_root: Path
    _kind: Kind
    _approvals: Approvals

    def folder(self, name: str, sha256: str) -> Path:
        return self._root / f"{self._kind}s" / f"{name}-{sha256[:16]}"

    def is_approved(self, name: str, sha256: str) -> bool:
        return self._approvals.holds(self._kind, name, sha256)

    async def put(self, name: str, sha256: str, bundle: Bundle) -> None:
        await self.discard(name, sha256)  # A crash may have left a copy that no event names.
        await trio.to_thread.run_sync(bundles.write, bundle, self.folder(name, sha256))

    async def submit(self, name: str, sha256: str, by: str) -> None:
        await self._approvals.submit(self._kind, name, sha256, str(self.folder(name, sha256)), by)

    async def discard(self, name: str, sha256: str) -> None:
        await trio.to_thread.run_sync(shutil.rmtree, self.folder(name, sha256), True)

    async def remove(self, name: str, sha256: str, by: str) -> None:
        await self._approvals.withdraw(self._kind, name, by)
        await self.discard(name, sha256)
        await trio.to_thread.run_sync(shutil.rmtree, self._data_root / name, True)

    async def cleared(self, name: str, sha256: str, by: str) -> Place:
        """Only if the owner has approved what the folder holds now."""
        folder = self.folder(name, sha256)
        await self._approvals.require(self._kind, name, sha256, str(folder), by)
        if await trio.to_thread.run_sync(lambda: bundles.digest(bundles.read(folder))) != sha256:
            message = f"The files in {folder} have changed since they were approved. Install or add it again."
            raise Refusal(403, "content_changed", message)
        return Place(folder, self._data_root / name)
