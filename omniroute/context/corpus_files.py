"""Which files of a corpus may be read, and how their text falls into lines and chunks."""

import re
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from omniroute.context import paths

MAX_FILE_BYTES = 1 << 20
CHUNK_CHARS = 4000
EXTENSIONS = frozenset(
    re.findall(
        r"\S+",
        "cfg csv geojson htm html ini js json jsonl jsx log md mjs ps1 py sh sql toml ts tsx txt xml yaml yml "
        "c cc cpp cs css go h hpp java kt markdown mdx php rb rs rst swift tex tsv vue",
    )
)
EXCLUDED = frozenset(
    re.findall(
        r"\S+",
        ".build .codex .env .git .next .omniroute .ssh coverage dist node_modules secrets "
        ".aws .docker .gnupg .kube .obsidian .venv",
    )
)
OTHER_KIND = "its extension is not one of text"


class Skipped(Exception):
    """With the reason."""


@frozen
class Shelf:
    root: Path
    data_folder: Path

    def is_open(self, path: str) -> bool:
        return EXCLUDED.isdisjoint(path.lower().split("/")) and not self._is_our_data(path)

    def check_name(self, path: str) -> None:
        if path.rpartition(".")[2].lower() not in EXTENSIONS:
            raise Skipped(OTHER_KIND)
        if not path.isascii() and paths.printable(path) != path:
            raise Skipped("its name is not UTF-8")

    def lines(self, path: str) -> list[str]:
        """As an editor numbers them."""
        try:
            with paths.open_within(self.root, path.split("/")) as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise Skipped(f"it cannot be read: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise Skipped(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        if b"\0" in data:
            raise Skipped("it is binary, or UTF-16; save text as UTF-8")
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Skipped(f"line {len(error.object[: error.start + 1].splitlines())} is not UTF-8") from None
        return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n") if text else []

    def _is_our_data(self, path: str) -> bool:
        return f"{self.root}/{path}/".replace("//", "/").startswith(f"{self.data_folder}/")


def chunks(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. Only a line that is longer than a chunk is split."""
    text, start, number = "\n".join(lines), 0, 1
    while start < len(text):
        end = start + CHUNK_CHARS
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or text.rfind(" ", start, end) + 1 or end
        yield number, text[start:end].removesuffix("\n")
        start, number = end, number + text.count("\n", start, end)
