"""JSON Schemas rebuilt from the keywords that a target allows. What it cannot enforce is said in the description."""

from collections.abc import Callable
from typing import Any, Literal

from omniroute.base import jsonio
from omniroute.wire.prompt import Json, objects

Dialect = Literal["gemini", "anthropic"]
MAX_DEPTH = 24
MAX_REPEATS = 2
"""How often a recursive reference is unrolled."""
MAX_INLINED = 2000

_BOUNDS = ("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength")
_KEPT = {"gemini": ("pattern", *_BOUNDS), "anthropic": ("pattern", "default")}
_TOLD = ("pattern", "format", "default", "enum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
_FORMATS = {
    "gemini": ("date-time",),
    "anthropic": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def tool_schema(schema: Json | None) -> Json:
    """Providers want an object at the top, with no choice between several."""
    schema = schema or {}
    if schema.get("type") == "object" and "properties" in schema and not schema.keys() & {"anyOf", "oneOf", "allOf"}:
        return schema
    inliner = _Inliner(schema)
    merged = inliner.resolved(schema, ())[0]
    choices = objects(merged.pop("anyOf", None)) + objects(merged.pop("oneOf", None))
    return _united(merged, [inliner.resolved(each, ())[0] for each in choices])


def rebuilt(schema: Json, dialect: Dialect, on_narrowed: Callable[[], None]) -> Json:
    """`on_narrowed` hears of each place that allows values for which the dialect has no words."""
    return _Inliner(schema, dialect, on_narrowed).rebuilt(schema, (), 0)


def _united(shared: Json, choices: list[Json]) -> Json:
    """One object that allows whatever any of the choices does."""
    forms: dict[str, dict[bytes, Any]] = {}
    for each in choices:
        for name, field in _mapping(each.get("properties")).items():
            forms.setdefault(name, {})[jsonio.encode(field)] = field
    fields = {name: {"anyOf": [*own.values()]} if len(own) > 1 else own.popitem()[1] for name, own in forms.items()}
    always = set.intersection(*(set(_required(each)) for each in choices)) if choices else set()
    required = list(dict.fromkeys([*_required(shared), *sorted(always)]))
    united = {**shared, "type": "object", "properties": fields | _mapping(shared.get("properties"))}
    return united | ({"required": required} if required else {})


def _required(node: Json) -> list[str]:
    wanted = node.get("required")
    return [name for name in wanted if isinstance(name, str)] if isinstance(wanted, list) else []


def is_closed(schema: Any) -> bool:
    """Whether every object requires all its fields and allows no other, as OpenAI's strict mode demands."""
    pending = [schema]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            if node.get("type") == "object":
                optional = _mapping(node.get("properties")).keys() - _required(node)
                if optional or node.get("additionalProperties") is not False:
                    return False
            pending += node.values()
    return True


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


class _Inliner:
    def __init__(self, root: Json, dialect: Dialect = "gemini", on_narrowed: Callable[[], None] = lambda: None) -> None:
        self._on_narrowed = on_narrowed
        self._root = root
        self._dialect = dialect
        self._inlined = 0

    def resolved(self, node: Any, path: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
        """One node with its `$ref` and `allOf` merged in, and the references followed to get there."""
        merged: Json = {}
        pending = [_mapping(node)]
        while pending:
            part = dict(pending.pop(0))
            pending += objects(part.pop("allOf", None))
            if isinstance(reference := part.pop("$ref", None), str):
                self._inlined += 1
                found = self._lookup(reference)
                if path.count(reference) >= MAX_REPEATS or self._inlined > MAX_INLINED:
                    found = {"type": found.get("type", "object")}
                pending.append(found)
                path = (*path, reference)
            if "properties" in merged:
                merged["properties"] = _mapping(part.get("properties")) | _mapping(merged["properties"])
            if isinstance(merged.get("required"), list) and isinstance(part.get("required"), list):
                merged["required"] = [*merged["required"], *part["required"]]
            merged = part | merged
        return merged, path

    def rebuilt(self, node: Any, path: tuple[str, ...], depth: int) -> Json:
        node, path = self.resolved(node, path)
        if depth > MAX_DEPTH:
            self._on_narrowed()
            return {"type": "string"}
        if "const" in node:
            node["enum"] = [node.pop("const")]
        choices = objects(node.pop("anyOf", None)) + objects(node.pop("oneOf", None))
        about = {"description": node.pop("description")} if isinstance(node.get("description"), str) else {}
        if isinstance(node.get("type"), list) and not choices:
            choices = [{"type": name} for name in dict.fromkeys(map(str, node["type"]))]
        if not choices:
            return self._single(node, about, path, depth)
        if "properties" in node and all("type" not in each and "$ref" not in each for each in choices):
            return self._single(_united(node, choices), about, path, depth)
        real = [each for each in choices if each.get("type") != "null"]
        self._inlined += len(real) - 1
        shared = {name: value for name, value in node.items() if name != "type" and self._inlined <= MAX_INLINED}
        built = [self.rebuilt({"allOf": [each, shared]}, path, depth + 1) for each in real]
        nullable = len(real) < len(choices)
        if nullable and self._dialect == "anthropic":
            built.append({"type": "null"})
        result = {"anyOf": built} if len(built) > 1 else built[0] if built else {"type": "string"}
        return result | about | ({"nullable": True} if nullable and self._dialect == "gemini" else {})

    def _single(self, node: Json, about: Json, path: tuple[str, ...], depth: int) -> Json:
        gemini = self._dialect == "gemini"
        values = [value for value in node["enum"] if value is not None] if isinstance(node.get("enum"), list) else []
        kind = node.get("type")
        if kind not in _TYPES.values():
            implied = "object" if "properties" in node else "array" if "items" in node else "string"
            kind = _TYPES[type(values[0])] if values else implied
            if kind == "string" and not values:
                self._on_narrowed()
        built: Json = {"type": kind, **{name: node[name] for name in _KEPT[self._dialect] if name in node}}
        if node.get("format") in _FORMATS[self._dialect]:
            built["format"] = node["format"]
        if values and (not gemini or (kind == "string" and all(isinstance(value, str) and value for value in values))):
            built["enum"] = values
        if kind == "array":
            items = node.get("items") or node.get("prefixItems")
            built["items"] = self.rebuilt({"anyOf": items} if isinstance(items, list) else items, path, depth + 1)
        if kind == "object":
            fields = {
                name: self.rebuilt(field, path, depth + 1) for name, field in _mapping(node.get("properties")).items()
            }
            required = list(dict.fromkeys(name for name in _required(node) if name in fields))
            if (
                node.get("additionalProperties")
                or node.get("patternProperties")
                or not (fields or gemini or "additionalProperties" in node)
            ):
                self._on_narrowed()
            built |= {"properties": fields} if fields or not gemini else {}
            built |= {"required": required} if required else {}
            built |= {} if gemini else {"additionalProperties": False}
        if told := {name: node[name] for name in (*_TOLD, *_BOUNDS) if name in node and name not in built}:
            about = {"description": f"{about.get('description', '')} {jsonio.encode(told).decode()}".strip()}
        return built | about

    def _lookup(self, reference: str) -> Json:
        found: Any = self._root if reference.startswith("#") else {}
        for step in reference.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            found = (
                dict(zip(map(str, range(len(found))), found, strict=True))
                if isinstance(found, list)
                else _mapping(found)
            ).get(step)
        return _mapping(found)
