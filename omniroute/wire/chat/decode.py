"""A caller's request, into the message model."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from omniroute.wire.decoding import attached_file, begin, choose_tool, field, output_format
from omniroute.wire.inbound import Inbound
from omniroute.wire.prompt import Json, Media, Part, Prompt, Text, Thought, Tool, ToolCall, ToolResult, custom_tool
from omniroute.wire.target import Unfit


class _Image(Struct):
    url: str
    detail: str | None = None


class _Audio(Struct):
    data: str
    format: str


class _Part(Struct, gc=False):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: _Image | str | None = None
    input_audio: _Audio | None = None
    file: Json | None = None
    cache_control: Json | None = None


class _Function(Struct, gc=False):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    arguments: str | Json | None = None
    input: str = ""


class _Entry(Struct, gc=False):
    """A tool, or a call of one."""

    type: str | None = None
    id: str | None = None
    function: _Function | None = None
    custom: _Function | None = None
    cache_control: Json | None = None


class _Message(Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part | str] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Entry] | None = None
    tool_call_id: str | None = None
    cache_control: Json | None = None


_MESSAGES = msgspec.json.Decoder(list[_Message])
_TOOLS = msgspec.json.Decoder(list[_Entry] | None)
_STOP = msgspec.json.Decoder(str | list[str] | None)
_TEXT = msgspec.json.Decoder(str | None)
_FLAG = msgspec.json.Decoder(bool | None)
_OBJECT = msgspec.json.Decoder(Json | None)
_READ = {
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "max_tokens", "max_completion_tokens", "stop", "n"),
    *("reasoning_effort", "response_format"),
}
_TUNING = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "prompt_cache_key")


def decode(request: Inbound) -> Prompt:
    prompt = begin(
        request, read=_READ, tuning=(*_TUNING, "verbosity"), unfit=("functions", "audio", "web_search_options")
    )
    if request.value("n") not in (None, 1):
        raise Unfit("n above 1")
    for message in field(request, "messages", _MESSAGES):
        content = [
            _part(each) for each in ([message.content] if isinstance(message.content, str) else message.content or ())
        ]
        if content and message.cache_control:
            content[-1].cache = message.cache_control
        if message.name and message.role == "user":  # No other format has a field for the speaker.
            content.insert(0, Text(f"{message.name}:"))
        if message.role == "tool":
            cache = next((part.cache for part in content if part.cache), None)
            prompt.add("user", [ToolResult(message.tool_call_id or "", content, cache=cache)])
        elif message.role == "assistant":
            prompt.add("assistant", _assistant_parts(message, content))
        else:
            prompt.add("user" if message.role == "user" else "system", content)
    for entry in field(request, "tools", _TOOLS) or ():
        prompt.offer(_tool(entry))
    choose_tool(prompt, request.value("tool_choice"), _chosen_name)
    if stop := field(request, "stop", _STOP):
        prompt.tuning["stop"] = [stop] if isinstance(stop, str) else stop
    wanted = field(request, "response_format", _OBJECT) or {}
    prompt.output = output_format(wanted.get("type"), wanted.get("json_schema"))
    prompt.parallel_calls = field(request, "parallel_tool_calls", _FLAG)
    prompt.effort = field(request, "reasoning_effort", _TEXT)
    return prompt


def _part(part: _Part | str) -> Text | Media:
    match part:
        case str():
            return Text(part)
        case _Part("text" | "refusal"):
            return Text(part.text or part.refusal, part.cache_control)
        case _Part("image_url", image_url=str(url)):
            return Media.at("image", url, cache=part.cache_control)
        case _Part("image_url", image_url=_Image(url, detail)):
            return Media.at("image", url, detail=detail, cache=part.cache_control)
        case _Part("input_audio", input_audio=_Audio(data, format)):
            return Media("audio", mime=f"audio/{format}", base64=data)
        case _Part("file", file=dict(file)):
            return attached_file(file, part.cache_control)
    raise Unfit.of_type("content of type", part.type)


def _assistant_parts(message: _Message, content: list[Text | Media]) -> Iterator[Part]:
    yield from (Thought(message.reasoning_content or ""), *content, Text(message.refusal or ""))
    for call in message.tool_calls or ():
        if call.function:
            yield ToolCall(call.id or "", call.function.name, call.function.arguments or "{}")
        elif call.custom:
            yield ToolCall(call.id or "", call.custom.name, {"input": call.custom.input})
        else:
            raise Unfit("a tool call with no function")


def _tool(entry: _Entry) -> Tool:
    if function := entry.function:
        return Tool(
            function.name, function.description, function.parameters, bool(function.strict), entry.cache_control
        )
    if custom := entry.custom:
        grammar: Any = (custom.format or {}).get("grammar")
        return custom_tool(
            custom.name, custom.description, grammar.get("definition") if isinstance(grammar, dict) else None
        )
    raise Unfit.of_type("a tool of type", entry.type)


def _chosen_name(choice: Json) -> str:
    match choice:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
    return ""
