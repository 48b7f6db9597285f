"""A tool is declared once, as a function. Its schema, validation, checks and reference entry follow from that."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from attrs import frozen

from omniroute.base import jsonio
from omniroute.tools.schema import Schema, as_declared, plain_schema

Result = dict[str, Any]
Effect = Literal["reads", "adds", "changes", "spends"]
"""`changes` may overwrite or delete something. `spends` reaches outside this machine and may cost money."""


@frozen
class Tool:
    name: str
    description: str
    scopes: tuple[str, ...]
    effect: Effect
    run: Callable[..., Awaitable[Result]]
    needs: tuple[type, ...]
    arguments: type[msgspec.Struct]
    input_schema: Schema
    audit_facts: Callable[[Result], Mapping[str, object]] | None
    phase: int

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given = as_declared(dict(arguments), self.input_schema)
        return msgspec.structs.asdict(jsonio.convert(given, self.arguments, strict=False))


def tool(
    *scopes: str,
    effect: Effect = "reads",
    audit_facts: Callable[[Result], Mapping[str, object]] | None = None,
    phase: int = 1,
) -> Callable[[Callable[..., Awaitable[Result]]], Tool]:
    """The function's name and docstring are the tool's.

    Its positional parameters are collaborators, supplied by their type. Its keyword-only parameters are the
    arguments, which clients spell in camelCase. `audit_facts` makes the audit level `full`: it picks from the result
    what the audit row may keep, which is never content.
    """

    def declare(run: Callable[..., Awaitable[Result]]) -> Tool:
        parameters = inspect.signature(run).parameters.values()
        fields: Sequence[Any] = [
            (each.name, each.annotation, *([] if each.default is each.empty else [each.default]))
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        ]
        arguments = msgspec.defstruct(run.__name__, fields, rename="camel", kw_only=True)
        needs = tuple(each.annotation for each in parameters if each.kind is not each.KEYWORD_ONLY)
        description = " ".join((run.__doc__ or "").split())
        schema = plain_schema(arguments)
        return Tool(run.__name__, description, scopes, effect, run, needs, arguments, schema, audit_facts, phase)

    return declare
