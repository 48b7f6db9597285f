"""Input schemas in the plain form that every client accepts: inlined, with one type a field."""

from typing import Any

import msgspec

from omniroute.base import jsonio
from omniroute.base.errors import Refusal

Schema = dict[str, Any]
_ANY = msgspec.json.Decoder()


def plain_schema(arguments: type) -> Schema:
    root = msgspec.json.schema(arguments)
    definitions = root.pop("$defs")

    def flatten(node: Schema) -> Schema:
        node = dict(node)
        if "anyOf" in node:
            [only] = [choice for choice in node.pop("anyOf") if choice != {"type": "null"}]
            return flatten(only | node)
        if "$ref" in node:
            return flatten(definitions[node.pop("$ref").rpartition("/")[2]] | node)
        node = {name: value for name, value in node.items() if name != "title" and value not in (None, [])}
        if "enum" in node:
            node = {"type": "string", **node}
        if "items" in node:
            node["items"] = flatten(node["items"])
        if "properties" in node:
            node["properties"] = {name: flatten(field) for name, field in node["properties"].items()}
        return node

    return flatten(root)


def as_declared(value: Any, schema: Schema) -> Any:
    """Models send `null` for what they leave out, and lists and objects as JSON text. Strings stay strings."""
    declared = schema.get("type")
    if isinstance(value, str) and declared in ("array", "object"):
        try:
            value = jsonio.decode(_ANY, value.encode())
        except Refusal:
            return value  # Validation will name the field.
    if isinstance(value, list) and "items" in schema:
        return [as_declared(item, schema["items"]) for item in value]
    if isinstance(value, dict) and (fields := schema.get("properties")) is not None:
        return {name: as_declared(item, fields.get(name, {})) for name, item in value.items() if item is not None}
    return value


def type_text(schema: Schema | bool) -> str:
    """A schema in TypeScript's notation, which is shorter and which models read well."""
    if not isinstance(schema, dict):  # A skill's schema may be `true`.
        return "unknown"
    if "enum" in schema:
        return " | ".join(f"'{value}'" for value in schema["enum"])
    if "items" in schema:
        item = type_text(schema["items"])
        return f"({item})[]" if " | " in item else f"{item}[]"
    if fields := schema.get("properties"):
        required = schema.get("required", ())
        members = (f"{name}{'' if name in required else '?'}: {type_text(field)}" for name, field in fields.items())
        return f"{{ {'; '.join(members)} }}"
    return str(schema.get("type", "unknown")).replace("integer", "number")
