"""Holds a request against its vendor's own SDK types, refusing unknown fields as the services do."""

import types
import typing
from collections.abc import Iterable
from functools import cache
from typing import get_origin

from typing_extensions import get_type_hints, is_typeddict

_hints = cache(lambda kind: get_type_hints(kind, include_extras=True))


def mismatch(value, kind, path="body"):
    """Where the value departs from the type, if anywhere."""
    origin, arguments = get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return mismatch(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        found = [mismatch(value, each, path) for each in arguments]
        return all(found) and max(found, key=lambda problem: (".type is" not in problem, problem.count(".")))
    if origin is typing.Literal:
        return value not in arguments and f"{path} is {value!r}"
    if is_typeddict(kind) and isinstance(value, dict):
        hints = _hints(kind)
        required = {name for name, hint in hints.items() if get_origin(hint) is typing.Required}
        problems = (
            mismatch(value[name], hints[name], f"{path}.{name}")
            for name in sorted(value.keys() & hints, key=lambda name: name != "type")
        )
        odd = (value.keys() - hints) | (required - value.keys())
        return next(filter(None, problems), odd and f"{path} has or lacks {sorted(odd)}")
    if origin is dict and isinstance(value, dict):
        return next(
            filter(None, (mismatch(item, arguments[1], f"{path}.{name}") for name, item in value.items())), None
        )
    if (
        origin
        and isinstance(value, list)
        and (origin.__name__ == "SequenceNotStr" or (issubclass(origin, Iterable) and origin is not dict))
    ):
        return next(filter(None, (mismatch(item, arguments[0], f"{path}[{n}]") for n, item in enumerate(value))), None)
    fits = not origin and not is_typeddict(kind) and isinstance(value, int | float if kind is float else kind)
    return not fits and f"{path} is {value!r:.80}"
