"""Checks the settings that `omniroute connect` wrote against the daemon as it is now."""

import shutil
import tomllib
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from omniroute.base.folder import OWN_KEY_PREFIXES, Folder
from omniroute.base.loopback import is_loopback
from omniroute.cli import jsonc
from omniroute.cli.client_settings import PLANS, Connection
from omniroute.cli.doctor.findings import Finding
from omniroute.cli.doctor.running import ends_within

# A plan made with these marks shows where each client keeps each thing.
_MARKS = ("<url>", "<key>", "<command>", "<folder>", "<daemon>")
_ENVIRON = {"OMNIROUTE_API_KEY": "<key>", "DATA_DIR": "<folder>", "OMNIROUTE_BASE_URL": "<daemon>"}
_MARKED = Connection("<url>", "<key>", "", None, {"command": "<command>", "env": _ENVIRON})


def clients(folder: Folder, url: str | None, keys: list[dict[str, Any]] | None) -> Iterator[Finding]:
    """With no daemon, its address and keys are not known."""
    for client, plan in PLANS.items():
        found: dict[str, list[str]] = {mark: [] for mark in _MARKS}
        for path, values in plan(_MARKED).files.items():
            settings = _read(path)
            for place, marked in values.items():
                for mark, value in _marked(marked, reduce(_member, place, settings)):
                    found[mark].append(value)
        secrets = [each.removeprefix("Bearer ") for each in found["<key>"]]
        ours = [each for each in secrets if each.startswith(OWN_KEY_PREFIXES[0])]
        its_folder = Folder.from_environment({"DATA_DIR": next(iter(found["<folder>"]), "")})
        if not ours or found["<daemon>"] or its_folder.root.resolve() != folder.root.resolve():
            continue
        problems = [f"runs {each}, which is gone" for each in found["<command>"] if not shutil.which(each)]
        problems += [
            f"points at {_address(each)}, not at {url}" for each in found["<url>"] if url and _is_stale(each, url)
        ]
        if keys is not None:
            good = {key["key"] for key in keys if key["isActive"] and not ends_within(key, timedelta())}
            if any(f"{each[:12]}****{each[-4:]}" not in good and each != folder.read_owner_token() for each in ours):
                problems.append("has a key that is revoked, off or expired")
        for problem in problems:
            yield Finding("broken", "clients", f"{client} {problem}.", f"omniroute connect {client} --write")
        if url and not problems:
            yield Finding("ok", "clients", f"{client} is set up for this daemon.")


def _read(path: Path) -> object:
    """A file that cannot be read says nothing of us."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text) if path.suffix == ".toml" else jsonc.loads(text)
    except (OSError, ValueError, RecursionError):
        return None


def _member(holder: object, name: str) -> object:
    return holder.get(name) if isinstance(holder, dict) else None


def _marked(marked: object, actual: object) -> Iterator[tuple[str, str]]:
    if isinstance(marked, Mapping):
        for name, inner in marked.items():
            yield from _marked(inner, _member(actual, name))
    elif isinstance(marked, str) and isinstance(actual, str):
        yield from ((mark, actual) for mark in _MARKS if mark in marked)


def _address(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _is_stale(theirs: str, ours: str) -> bool:
    """An address on another machine may be a proxy in front of us."""
    try:
        parts = urlsplit(theirs)
        return is_loopback(parts.hostname or "") and parts.port != urlsplit(ours).port
    except ValueError:
        return False
