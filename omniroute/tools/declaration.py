"""A tool is declared once, as a function. Its schema, validation, checks and reference entry follow from that."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from attrs import frozen

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.tools.schema import Schema, as_declared, plain_schema

Result = dict[str, Any]
Effect = Literal["reads", "adds", "changes", "spends", "any"]
"""`changes` may overwrite or delete something. `spends` reaches outside this machine and may cost money."""
AuditLevel = Literal["none", "basic", "full"]
"""Every call has a row. `basic` adds a keyed hash of the arguments and the result's size, and `full` chosen facts."""
PREFIX = "omniroute_"


class SoftFailure(dict[str, Any]):
    """A result that says no, such as `found: false`. It is not an error to the client, but is one in the audit."""

    def __init__(self, code: str, /, **result: Any) -> None:
        super().__init__(result)
        self.code = code


@frozen
class Tool:
    name: str
    description: str
    scopes: tuple[str, ...]
    effect: Effect
    run: Callable[..., Awaitable[Result]]
    needs: tuple[type, ...]
    arguments: type[msgspec.Struct | dict[str, Any]]
    """`dict` for a tool that checks them itself."""
    input_schema: Schema
    audit_facts: Callable[[Result], Mapping[str, object]] | None
    audit_level: AuditLevel
    phase: int
    verbatim: bool
    """Its result is stored text, which must come back exactly."""

    def validate(self, arguments: object) -> dict[str, Any]:
        try:
            if self.arguments is dict:
                return jsonio.convert(arguments, dict[str, Any])
            given: Any = jsonio.convert(as_declared(arguments, self.input_schema), self.arguments, strict=False)
        except Refusal as refusal:
            raise bad_arguments(self, refusal) from None
        return msgspec.structs.asdict(given)


def bad_arguments(called: Tool, problem: Refusal) -> Refusal:
    message = f"Input validation error: {called.name}: {problem.message}"
    return Refusal(400, "invalid_arguments", message, field=problem.field)


def facts_named(*names: str) -> Callable[[Result], Mapping[str, object]]:
    return lambda result: {name: result[name] for name in names}


def tool(
    *scopes: str,
    effect: Effect = "reads",
    audit_facts: Callable[[Result], Mapping[str, object]] | None = None,
    audit_level: Literal["none", "basic"] = "basic",
    phase: int = 1,
    verbatim: bool = False,
    snake_case: bool = False,
) -> Callable[[Callable[..., Awaitable[Result]]], Tool]:
    """The function's name and docstring are the tool's.

    Its positional parameters are collaborators, supplied by their type. Its keyword-only parameters are the
    arguments, which clients spell in camelCase unless `snake_case` is set. `audit_facts` makes the audit level `full`:
    it picks from the result what the audit row may keep, which is never content.
    """

    def declare(run: Callable[..., Awaitable[Result]]) -> Tool:
        parameters = inspect.signature(run).parameters.values()
        fields: Sequence[Any] = [
            (each.name, each.annotation, *([] if each.default is each.empty else [each.default]))
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        ]
        # An option that is misspelt, and so ignored, could widen what is deleted.
        exact = effect == "changes" and any(len(field) > 2 for field in fields)
        arguments = msgspec.defstruct(
            run.__name__, fields, rename=None if snake_case else "camel", kw_only=True, forbid_unknown_fields=exact
        )
        needs = tuple(each.annotation for each in parameters if each.kind is not each.KEYWORD_ONLY)
        description = " ".join((run.__doc__ or "").split())
        schema = plain_schema(arguments)
        level: AuditLevel = "full" if audit_facts else audit_level
        return Tool(
            run.__name__,
            description,
            scopes,
            effect,
            run,
            needs,
            arguments,
            schema,
            audit_facts,
            level,
            phase,
            verbatim,
        )

    return declare
