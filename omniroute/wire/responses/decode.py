"""A caller's request, into the message model."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from omniroute.wire.decoding import attached_file, begin, choose_tool, field, output_format
from omniroute.wire.inbound import Inbound
from omniroute.wire.names import known
from omniroute.wire.prompt import Json, Media, Prompt, Text, Thought, Tool, ToolCall, ToolResult, custom_tool
from omniroute.wire.target import Unfit

SEARCH = "tool_search"
_DEFAULT_NAMESPACE = "functions"


class _Tool(Struct, gc=False):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    execution: str | None = None
    tools: "list[_Tool] | None" = None


class _Part(Struct, gc=False):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: str | list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | Json | None = None
    input: str = ""
    output: str | list[_Part] | Json | None = None
    tools: list[_Tool] | None = None


class _Reasoning(Struct):
    effort: str | None = None


class _TextOptions(Struct):
    format: Json | None = None
    verbosity: str | None = None


_INPUT = msgspec.json.Decoder(str | list[_Item])
_TOOLS = msgspec.json.Decoder(list[_Tool] | None)
_REASONING = msgspec.json.Decoder(_Reasoning | None)
_TEXT_OPTIONS = msgspec.json.Decoder(_TextOptions | None)
_TEXT = msgspec.json.Decoder(str | None)
_FLAG = msgspec.json.Decoder(bool | None)
_READ = {
    "input",
    "instructions",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "max_output_tokens",
    "reasoning",
    "text",
}


def decode(request: Inbound) -> Prompt:
    prompt = begin(
        request, read=_READ, tuning=("temperature", "top_p", "prompt_cache_key"), unfit=("conversation", "prompt")
    )
    prompt.add("system", [Text(field(request, "instructions", _TEXT) or "")])
    _offer(field(request, "tools", _TOOLS), prompt)
    items = field(request, "input", _INPUT)
    for item in [_Item(role="user", content=items)] if isinstance(items, str) else items:
        _add(item, prompt)
    # Codex offers web search on every request, beside its own tools. Alone, it is what the caller came for.
    if not prompt.tools and (searches := [what for what in prompt.dropped if what.startswith("the tool ")]):
        raise Unfit(searches[0])
    choose_tool(
        prompt, request.value("tool_choice"), lambda choice: _offered_name(choice.get("namespace"), choice.get("name"))
    )
    text = field(request, "text", _TEXT_OPTIONS) or _TextOptions()
    prompt.output = output_format((text.format or {}).get("type"), text.format)
    prompt.tuning |= {"verbosity": text.verbosity} if text.verbosity else {}
    prompt.effort = (field(request, "reasoning", _REASONING) or _Reasoning()).effort
    prompt.parallel_calls = field(request, "parallel_tool_calls", _FLAG)
    return prompt


def _offered_name(namespace: Any, name: Any) -> str:
    return str(name) if namespace in (None, "", _DEFAULT_NAMESPACE) else f"{str(namespace).rstrip('_')}__{name}"


def _offer(tools: list[_Tool] | None, prompt: Prompt, namespace: str | None = None) -> list[str]:
    offered = []
    for tool in tools or ():
        name = _offered_name(namespace, tool.name)
        origin: Json = {"namespace": namespace, "own_name": tool.name}
        match tool.type:
            case "function":
                prompt.offer(Tool(name, tool.description, tool.parameters, bool(tool.strict), **origin))
            case "custom":
                prompt.offer(custom_tool(name, tool.description, (tool.format or {}).get("definition"), **origin))
            case "namespace":
                offered += _offer(tool.tools, prompt, tool.name)
            case "tool_search" if tool.execution == "client":
                prompt.offer(Tool(SEARCH, tool.description, tool.parameters, kind="search"))
            case kind if kind.startswith(("web_search", SEARCH)):
                prompt.dropped.append(f"the tool {known(kind)}")
            case kind:
                raise Unfit.of_type("the tool", kind)
        offered += [name] if tool.type in ("function", "custom") else []
    return offered


def _add(item: _Item, prompt: Prompt) -> None:
    call_id, name = item.call_id or "", _offered_name(item.namespace, item.name)
    match item.type:
        case None | "message" if item.role:
            prompt.add("system" if item.role == "developer" else item.role, _parts(item.content))
        case "function_call":
            prompt.add("assistant", [ToolCall(call_id, name, item.arguments or "{}")])
        case "custom_tool_call":
            prompt.add("assistant", [ToolCall(call_id, name, {"input": item.input})])
        case "tool_search_call":
            prompt.add("assistant", [ToolCall(call_id, SEARCH, item.arguments or "{}")])
        case "function_call_output" | "custom_tool_call_output":
            prompt.add("user", [ToolResult(call_id, list(_parts(item.output)))])
        case "tool_search_output":
            found = ", ".join(_offer(item.tools, prompt)) or "none"
            prompt.add("user", [ToolResult(call_id, [Text(f"Tools found, and now available: {found}.")])])
        case "additional_tools":
            _offer(item.tools, prompt)
        case "reasoning":
            parts = (item.content if isinstance(item.content, list) else None) or item.summary or ()
            prompt.add("assistant", [Thought(part.text) for part in parts])
        case (
            "web_search_call" | "file_search_call" | "code_interpreter_call" | "mcp_list_tools" | "configuration_update"
        ):
            prompt.dropped.append(f"{item.type} items")
        case kind:
            raise Unfit.of_type("input of type", kind or "item_reference")


def _parts(content: str | list[_Part] | Json | None) -> Iterator[Text | Media]:
    if isinstance(content, str | dict):
        yield Text(content if isinstance(content, str) else msgspec.json.encode(content).decode())
    for part in content if isinstance(content, list) else ():
        match part.type:
            case "input_text" | "output_text" | "text" | "refusal":
                yield Text(part.text or part.refusal)
            case "input_image" if part.image_url:
                yield Media.at("image", part.image_url, detail=part.detail)
            case "input_image" | "input_file":
                yield attached_file(msgspec.structs.asdict(part))
            case kind:
                raise Unfit.of_type("content of type", kind)
