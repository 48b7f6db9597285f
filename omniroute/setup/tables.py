"""Nested tables: merged, compared, and read with errors that name the key."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid
from omniroute.setup.document import Table

T = TypeVar("T")
Path = tuple[str, ...]
_UNKNOWN = "is not a known field"
_OUR_NAMES = {"apiKey": "apiKeyEnv", "proxy": "proxyEnv", "token": "tokenEnv"}


def merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> Table:
    result = dict(old)
    for name, value in new.items():
        both_tables = isinstance(value, dict) and isinstance(old.get(name), dict)
        result[name] = merged(old[name], value) if both_tables else value
    return result


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """`None` stands for what is absent."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), (*path, name))
    elif old != new:
        yield path, old, new


def leaves(value: Any, path: Path = ()) -> dict[Path, Any]:
    if not isinstance(value, dict) or not value:
        return {} if value is None else {path: value}
    return {inner: leaf for name, each in value.items() for inner, leaf in leaves(each, (*path, name)).items()}


def dotted(*names: str) -> str:
    """As TOML spells a key."""
    return ".".join(name if re.fullmatch(r"[\w-]{1,200}", name, re.ASCII) else json.dumps(name[:200]) for name in names)


@contextmanager
def at(key: str, **renamed: str) -> Iterator[None]:
    """Puts a subject's refusal in the document's terms."""
    try:
        yield
    except Refusal as refusal:
        own = refusal.field or ""
        name = own if refusal.message.endswith(_UNKNOWN) else (_OUR_NAMES | renamed).get(own, own)
        field = ".".join(filter(None, (key, name)))
        message = f"{field}: {refusal.message.removeprefix(f'{own}: ')}"
        raise Refusal(403 if refusal.status == 403 else 400, refusal.code, message, field=field) from None


def strictly(value: Any, type: type[T]) -> T:
    """Refuses an unknown key at any depth, also where the API would drop it."""
    _check_known(value, result := jsonio.convert(value, type), "")
    return result


def _check_known(value: Any, result: Any, path: str) -> None:
    if isinstance(result, Struct):
        attributes = dict(zip(result.__struct_encode_fields__, result.__struct_fields__, strict=True))
        for name, each in value.items():
            inner = f"{path}.{dotted(name)}".lstrip(".")
            if name not in attributes:
                raise invalid(inner, _UNKNOWN)
            _check_known(each, getattr(result, attributes[name]), inner)
    elif isinstance(result, (list, tuple)):
        for index, pair in enumerate(zip(value, result, strict=True)):
            _check_known(*pair, f"{path}[{index}]")
