"""A caller's request, into the message model."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.wire.decoding import begin, field
from omniroute.wire.inbound import Inbound
from omniroute.wire.names import known
from omniroute.wire.prompt import Json, Media, OutputFormat, Part, Prompt, Text, Thought, Tool, ToolCall, ToolResult
from omniroute.wire.schemas import is_closed
from omniroute.wire.target import Unfit

BILLING_BLOCK = "x-anthropic-billing-header:"


class _Source(Struct, gc=False):
    type: str
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    content: "str | list[_Block] | None" = None


class _Block(Struct, gc=False):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    tool_name: str = ""
    is_error: bool | None = None
    title: str | None = None
    context: str | None = None
    source: _Source | str | None = None
    content: "str | list[_Block] | Json | None" = None
    cache_control: Json | None = None


class _Message(Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]
    output_config: Json | None = None


class _Tool(Struct, gc=False):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    cache_control: Json | None = None


class _Choice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str
    budget_tokens: int | None = None


class _Format(Struct):
    schema: Json


class _Config(Struct):
    effort: str | None = None
    format: _Format | None = None


_MESSAGES = msgspec.json.Decoder(list[_Message])
_SYSTEM = msgspec.json.Decoder(str | list[_Block] | None)
_TOOLS = msgspec.json.Decoder(list[_Tool] | None)
_CHOICE = msgspec.json.Decoder(_Choice | None)
_THINKING = msgspec.json.Decoder(_Thinking | None)
_CONFIG = msgspec.json.Decoder(_Config | None)
_FORMAT = msgspec.json.Decoder(_Format | None)
_STOPS = msgspec.json.Decoder(list[str] | None)
_READ = {
    *("messages", "system", "tools", "tool_choice", "max_tokens", "stop_sequences", "thinking"),
    *("output_config", "output_format"),
}


def decode(request: Inbound) -> Prompt:
    prompt = begin(request, read=_READ, tuning=("temperature", "top_p", "top_k"), unfit=("mcp_servers", "container"))
    system = _parts(field(request, "system", _SYSTEM), prompt)
    prompt.add(
        "system", (part for part in system if not (isinstance(part, Text) and part.text.startswith(BILLING_BLOCK)))
    )
    config = field(request, "output_config", _CONFIG) or _Config()
    for message in field(request, "messages", _MESSAGES):
        prompt.add(message.role, _parts(message.content, prompt))
        if message.output_config and isinstance(effort := message.output_config.get("effort"), str):
            config.effort = effort
    _offer_tools(request, prompt)
    if stops := field(request, "stop_sequences", _STOPS):
        prompt.tuning["stop"] = stops
    if wanted := config.format or field(request, "output_format", _FORMAT):
        prompt.output = OutputFormat(wanted.schema, strict=is_closed(wanted.schema))
    match field(request, "thinking", _THINKING):
        case _Thinking("disabled"):
            prompt.effort = "none"
        case _Thinking(budget_tokens=int(budget)):
            prompt.thinking_budget = budget
        case thinking:
            prompt.effort = config.effort or ("high" if thinking else None)
    return prompt


def _offer_tools(request: Inbound, prompt: Prompt) -> None:
    """Deferred tools are offered at once, so a search for them on Anthropic's side is not needed."""
    for tool in field(request, "tools", _TOOLS) or ():
        if tool.type in (None, "custom"):
            strict = bool(tool.strict) and is_closed(tool.input_schema)
            prompt.offer(Tool(tool.name, tool.description, tool.input_schema, strict, tool.cache_control))
        elif str(tool.type).startswith("tool_search_tool"):
            prompt.dropped.append(f"the tool {known(tool.type)}")
        else:
            raise Unfit.of_type("the tool", tool.type)
    if choice := field(request, "tool_choice", _CHOICE):
        prompt.tool_mode = "required" if choice.type == "any" or choice.type == "tool" else choice.type
        prompt.forced_tool = choice.name if choice.type == "tool" else None
        prompt.parallel_calls = False if choice.disable_parallel_tool_use else None


def _parts(content: str | list[_Block] | Json | None, prompt: Prompt) -> Iterator[Part]:
    if isinstance(content, str):
        yield Text(content)
    elif isinstance(content, dict):
        yield Text(jsonio.encode(content).decode())
    for block in content if isinstance(content, list) else ():
        cache = block.cache_control
        match block.type:
            case "text":
                yield Text(block.text, cache)
            case "tool_use":
                yield ToolCall(block.id, block.name, block.input if isinstance(block.input, dict) else {}, cache)
            case "tool_result":
                inner = [part for part in _parts(block.content, prompt) if isinstance(part, Text | Media)]
                yield ToolResult(block.tool_use_id, inner, bool(block.is_error), cache)
            case "thinking":
                yield Thought(block.thinking)
            case "tool_reference":
                yield Text(f"The tool {block.tool_name} is now available.")
            case "image" | "document":
                yield from _attachment(block, prompt)
            case "search_result" | "compaction":
                yield Text(
                    " ".join(filter(None, (block.title, block.source if isinstance(block.source, str) else None)))
                )
                yield from _parts(block.content, prompt)
            case kind if kind.startswith(("redacted_", "server_tool_", "mcp_tool_", "tool_")) or kind.endswith(
                "_tool_result"
            ):
                prompt.dropped.append(f"{known(kind)} blocks")
            case kind:
                raise Unfit.of_type("content of type", kind)


def _attachment(block: _Block, prompt: Prompt) -> Iterator[Part]:
    source, cache = block.source, block.cache_control
    if not isinstance(source, _Source) or not (source.data or source.url or source.content):
        raise Unfit("file_id")
    if source.type in ("text", "content"):
        yield Text("\n".join(filter(None, (block.title, block.context, source.data))), cache)
        yield from _parts(source.content, prompt)
    else:
        yield Text(block.context or "")
        yield Media(
            "image" if block.type == "image" else "file",
            source.url,
            source.media_type,
            source.data,
            block.title,
            cache=cache,
        )
