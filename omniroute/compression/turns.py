"""Finds the tool results and the prose in one turn of any caller's format, and puts shorter ones in their place."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from omniroute.wire.prompt import Json, objects, read_arguments

_CALLS = ("tool_use", "function_call", "custom_tool_call", "local_shell_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
_TEXTS = ("text", "input_text", "output_text")
_READER = re.compile(r"read|view|open|edit|write|patch|retrieve|file|content|note|glob|skill", re.IGNORECASE)
_PATHS = ("path", "file_path", "filePath", "filename", "file", "target_file", "notebook_path", "uri")


class Origin(NamedTuple):
    """What made a tool result."""

    command: str | None = None
    exact: bool = False
    """It is a file's content, or text that was fetched back."""


class Place(NamedTuple):
    holder: Json
    field: str
    call_id: str | None
    """`None` for prose."""


def origins(turn: Json) -> dict[str, Origin]:
    """By call id."""
    calls = [each for each in (turn, *objects(turn.get("content"))) if each.get("type") in _CALLS]
    calls += [
        {**each, **function}
        for each in objects(turn.get("tool_calls"))
        if isinstance(function := each.get("function"), dict)
    ]
    return {str(call.get("call_id") or call.get("id")): _origin(call) for call in calls}


def _origin(call: Json) -> Origin:
    given: Any = call.get("arguments") or call.get("input") or call.get("action")
    arguments = (read_arguments(given) if isinstance(given, str) else given if isinstance(given, dict) else None) or {}
    command, name = arguments.get("command") or arguments.get("cmd"), str(call.get("name")).rpartition("__")[2]
    if isinstance(command, list):
        command = command[-1] if len(command) == 3 and str(command[1]).endswith("c") else " ".join(map(str, command))
    has_path = any(field in arguments for field in _PATHS)
    if isinstance(command, str) and not (has_path and " " not in command):  # An editor's `command` is a verb.
        return Origin(command)
    return Origin(exact=not name.startswith("browser_") and (has_path or bool(_READER.search(name))))


def places(turn: Json, roles: frozenset[str]) -> Iterator[Place]:
    role = "system" if turn.get("role") == "developer" else turn.get("role")
    if role == "tool":
        yield from texts_of(turn, "content", str(turn.get("tool_call_id")))
    elif turn.get("type") in _RESULTS:
        yield from texts_of(turn, "output", str(turn.get("call_id")))
    elif isinstance(role, str):
        for block in objects(turn.get("content")):
            if block.get("type") == "tool_result":
                yield from texts_of(block, "content", str(block.get("tool_use_id")))
        if role in roles:
            yield from texts_of(turn, "content", None)


def texts_of(holder: Json, field: str, call_id: str | None) -> Iterator[Place]:
    if isinstance(holder.get(field), str):
        yield Place(holder, field, call_id)
    for part in objects(holder.get(field)):
        if part.get("type") in _TEXTS and isinstance(part.get("text"), str) and not part.get("citations"):
            yield Place(part, "text", call_id)
