"""What a skill is: its name, its version and the schemas of its input and output."""

import operator
import re
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from omniroute.base.errors import invalid, quoted
from omniroute.base.regexes import linear_regex
from omniroute.extensions.bundles import Bundle
from omniroute.extensions.runner import check_command
from omniroute.extensions.shelf import Version, rank

FILE = "skill.json"
_RANGE = re.compile(r"(\^|~|>=|<=|>|<|==|) *([0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9})")
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "==": operator.eq}
_Word = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]


class Schemas(Struct, frozen=True, forbid_unknown_fields=True):
    input: dict[str, Any] = {}
    output: dict[str, Any] = {}


class Definition(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,50}$(?!\n)")]
    description: Annotated[str, Meta(min_length=1, max_length=500)]
    command: Annotated[tuple[_Word, ...], Meta(max_length=100)]
    """Empty for a built-in."""
    version: Version = "1.0.0"
    schema: Schemas = field(default_factory=Schemas)
    timeout_ms: Annotated[int, Meta(ge=1, le=600_000)] = 30_000

    @property
    def input_schema(self) -> dict[str, Any]:
        return {"type": "object", "properties": {}, **self.schema.input}

    def check(self, bundle: Bundle) -> None:
        from jsonschema import SchemaError

        if not (self.command and self.command[0]):
            raise invalid(FILE, "command: must begin with a program")
        check_command(bundle, self.command, f"{FILE}: command")
        for side, schema in (("input", self.schema.input), ("output", self.schema.output)):
            try:
                _validator().check_schema(schema)
            except SchemaError as error:
                raise invalid(FILE, f"schema.{side}{error.json_path[1:]}: {error.message[:300]}") from None
            if schema.get("type", "object") != "object":
                raise invalid(FILE, f"schema.{side}.type: must be object")


def check_value(value: object, schema: dict[str, Any], at: str) -> None:
    """With a registry of its own, a `$ref` is never fetched."""
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(_validator()(schema, registry=Registry()).iter_errors(value))
    except (Unresolvable, RecursionError):
        raise invalid(at, "cannot be checked: it nests too deeply, or its schema's $ref leads nowhere") from None
    if error:
        raise invalid(at + error.json_path[1:], error.message[-300:])


@cache
def _validator() -> Any:
    """Patterns are RE2's, so that no input can stall the daemon."""
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(validator: object, expression: str, value: object, schema: object) -> Iterator[Exception]:
        try:
            if isinstance(value, str) and not linear_regex(expression).search(value):
                yield ValidationError(f"does not match {quoted(expression)}")
        except ValueError as error:
            yield ValidationError(f"cannot be checked: {quoted(expression)} {error}")

    return validators.extend(Draft202012Validator, {"pattern": pattern})


def within(version: str, wanted: str) -> bool:
    if (found := _RANGE.fullmatch(wanted.strip())) is None:
        raise invalid("skillName", f"{quoted(wanted)} is not a version such as 1.2.0, ^1.2.0 or >=1.2.0")
    sign, have, bound = found[1] or "==", rank(version), rank(found[2])
    if sign in _COMPARISONS:
        return bool(_COMPARISONS[sign](have, bound))
    fixed = 2 if sign == "~" else next((place for place, part in enumerate(bound, 1) if part), 3)
    return have >= bound and have[:fixed] == bound[:fixed]
