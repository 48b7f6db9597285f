"""What the decoders of the callers' formats share."""

import mimetypes
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from omniroute.base import jsonio
from omniroute.wire.inbound import Inbound
from omniroute.wire.names import known
from omniroute.wire.prompt import Json, Media, OutputFormat, Prompt
from omniroute.wire.target import Unfit

T = TypeVar("T")
_OF_THE_CALL = ("model", "stream", "stream_options", "store", "metadata", "client_metadata", "include", "user")
"""These say how the caller wants it delivered or filed, not what the model is asked."""


def field(request: Inbound, name: str, decoder: "msgspec.json.Decoder[T]") -> T:
    return jsonio.decode(decoder, request.fields.get(name, b"null"), at=name)


def begin(request: Inbound, *, read: Collection[str], tuning: Iterable[str], unfit: Iterable[str]) -> Prompt:
    """Sorts the top-level fields: what is none of these is dropped, and listed."""
    for name in unfit:
        if request.value(name):
            raise Unfit(name)
    kept = {name: value for name in tuning if (value := request.value(name)) is not None}
    others = (name for name in request.fields if name not in read and name not in kept and name not in _OF_THE_CALL)
    in_use = (name for name in others if bytes(request.fields[name]) not in (b"null", b"false", b"[]", b"{}"))
    dropped = [known(name, "an unknown field") for name in in_use]
    return Prompt(max_tokens=request.output_limit, tuning=kept, dropped=dropped)


def output_format(kind: Any, spec: Any) -> OutputFormat | None:
    match kind, spec:
        case "json_schema", {"schema": dict(schema)}:
            return OutputFormat(schema, str(spec.get("name") or "output"), bool(spec.get("strict")))
        case "json_object", _:
            return OutputFormat(None)
        case None | "text", _:
            return None
    raise Unfit("this output format")


def attached_file(spec: Json, cache: Json | None = None) -> Media:
    """OpenAI's file part, whose data comes with or without a `data:` head."""
    data, url, name = spec.get("file_data"), spec.get("file_url"), spec.get("filename")
    if isinstance(data, str):
        mime = mimetypes.types_map.get(PurePath(str(name)).suffix.lower(), "application/pdf")
        url = data if data.startswith("data:") else f"data:{mime};base64,{data}"
    if not isinstance(url, str):
        raise Unfit("file_id")
    return Media.at("file", url, name=name if isinstance(name, str) else None, cache=cache)


def choose_tool(prompt: Prompt, choice: Any, name_of: Callable[[Json], str]) -> None:
    """OpenAI's `tool_choice`. `name_of` gives the name by which an entry's tool is offered."""
    match choice:
        case None | "auto" | "none" | "required":
            prompt.tool_mode = choice
        case "any":
            prompt.tool_mode = "required"
        case {"type": "function" | "custom"} if name_of(choice) in prompt.tools:
            prompt.forced_tool = name_of(choice)
        case {"allowed_tools": {"tools": list(allowed), "mode": mode}} | {"tools": list(allowed), "mode": mode}:
            names = {name_of(each) for each in allowed if isinstance(each, dict)}
            prompt.tools = {name: tool for name, tool in prompt.tools.items() if name in names}
            prompt.tool_mode = "required" if mode == "required" else "auto"
        case _:
            raise Unfit("this tool_choice")
