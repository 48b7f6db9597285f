"""JSON from outside: decoded and validated in one step, with errors that name the field."""

import re
from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from omniroute.base.errors import Refusal, invalid

T = TypeVar("T")

encode = msgspec.json.Encoder().encode

_SURROGATE_ESCAPES = re.compile(
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)
_PROBLEM_AT_PATH = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$\.?(.*)`)?", re.DOTALL)
_NAMED_FIELD = re.compile(r"Object (?:missing required|contains (unknown)) field `(.*)`", re.DOTALL)
_BOUND = re.compile(r"Expected `(\w+)`( of length)? ([<>]=?) (\S+)")
_COMPARISONS = {"<=": "at most", ">=": "at least", "<": "less than", ">": "more than"}


def decode(decoder: msgspec.json.Decoder[T], data: bytes | msgspec.Raw, *, at: str = "") -> T:
    """`at` is the path of `data` within a larger document. Raises a 400 `Refusal`.

    JavaScript clients cut strings in the middle of an emoji and send the remaining half as an escape. That is
    valid JSON but not Unicode, and must not end a conversation: the half becomes U+FFFD.
    """
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return decoder.decode(
                _SURROGATE_ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], bytes(data))
            )
    except msgspec.ValidationError as error:
        raise _naming_the_field(error, at, decoder.type) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        place = re.search(r"\(byte ([0-9]+)\)", str(error))
        line = bytes(data).count(b"\n", 0, int(place[1])) + 1 if place else 1
        raise Refusal(400, "invalid_json", f"Not valid JSON in UTF-8: {error}{f', line {line}' * (line > 1)}") from None
    except RecursionError:
        raise Refusal(400, "invalid_json", "The JSON is nested too deeply.") from None


def checked_text(data: bytes) -> bytes:
    """For JSON that is passed on unread, so that no provider is blamed for it. Editors put a BOM in saved files."""
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise Refusal(400, "invalid_json", f"Not valid JSON in UTF-8: {error}") from None
    return data.removeprefix(BOM_UTF8)


def convert(value: Any, type: type[T], *, at: str = "", strict: bool = True) -> T:
    try:
        return msgspec.convert(value, type, strict=strict)
    except msgspec.ValidationError as error:
        raise _naming_the_field(error, at, type) from None


def _naming_the_field(error: msgspec.ValidationError, at: str, expected: Any) -> Refusal:
    found = _PROBLEM_AT_PATH.fullmatch(str(error))
    assert found is not None
    problem, path = found[1], [at, found[2]]
    if named := _NAMED_FIELD.fullmatch(problem):
        problem = "is not a known field" if named[1] else "is required"
        path.append(named[2][:100])
    elif problem.startswith("Invalid enum value") and (allowed := _choices(expected, found[2] or "")):
        problem = f"must be one of {', '.join(map(str, allowed))}"
    elif bound := _BOUND.fullmatch(problem):
        unit = {"str": " characters", "array": " items", "object": " entries"}[bound[1]] if bound[2] else ""
        problem = f"must {'have' if unit else 'be'} {_COMPARISONS[bound[3]]} {bound[4].removesuffix('.0')}{unit}"
    field = ".".join(filter(None, path)).replace(".[", "[")
    return invalid(field or None, problem[:400])


def _choices(expected: Any, path: str) -> list[Any]:
    """The values that the field at a path may have, which msgspec leaves out of its message."""
    kinds: list[Any] = [inspect.type_info(expected)]
    for step in [*re.findall(r"\[[^]]*\]|[^.[]+", path), None]:
        kinds = [getattr(kind, "type", kind) for each in kinds for kind in getattr(each, "types", [each])]
        if step and step.startswith("["):
            kinds = [getattr(kind, "item_type", None) or getattr(kind, "value_type", None) for kind in kinds]
        elif step:
            kinds = [each.type for kind in kinds for each in getattr(kind, "fields", ()) if each.encode_name == step]
        kinds = [kind.type if isinstance(kind, inspect.Metadata) else kind for kind in kinds]
    return [value for kind in kinds for value in getattr(kind, "values", ())]
