"""The message model, as a request to a provider."""

from base64 import b64decode
from binascii import Error as NotBase64

from omniroute.wire.prompt import Json, Media, Part, Prompt, Text, Thought, ToolCall, given
from omniroute.wire.schemas import is_closed, rebuilt, tool_schema
from omniroute.wire.target import Draft, Target, Unfit

USUAL_OUTPUT_TOKENS = 8192
MOST_UNASKED_OUTPUT_TOKENS = 32_000
EFFORTS = ("low", "medium", "high")
_TUNING = {"temperature": "temperature", "top_p": "top_p", "top_k": "top_k", "stop": "stop_sequences"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_ONLY_JSON = "Answer with one JSON object and nothing else: no prose, and no code fence."


def encode(prompt: Prompt, target: Target, draft: Draft) -> None:
    fields, tuning = draft.fields, dict(prompt.tuning)
    fields["messages"] = messages = _messages(prompt)
    unmarked = not any("cache_control" in block for message in messages for block in message["content"])
    if tuning.pop("prompt_cache_key", None) and unmarked:  # Its caller expects caching, which here takes a marker.
        messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    fields |= draft.tune(tuning, _TUNING)
    if isinstance(temperature := fields.get("temperature"), int | float):
        draft.drop("top_p")
        if temperature > 1:
            fields["temperature"] = 1
            draft.note("temperature above 1")
    system = [_block(text) for text in prompt.system]
    config = {}
    if prompt.output and prompt.output.schema is not None:
        config["format"] = {"type": "json_schema", "schema": rebuilt(prompt.output.schema, "anthropic", _refuse_schema)}
    elif prompt.output:
        system.append(_block(Text(_ONLY_JSON)))
        draft.note("the guarantee of JSON mode")
    budget = prompt.budget_tokens()
    if budget and target.quirks.thinking == "adaptive":
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        config |= given(effort=target.effort(prompt.effort_level(), EFFORTS))
    elif budget:
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    usual = min(target.max_output_tokens or USUAL_OUTPUT_TOKENS + (budget or 0), MOST_UNASKED_OUTPUT_TOKENS)
    fields |= given(max_tokens=prompt.max_tokens or usual, system=system or None, output_config=config or None)
    if prompt.tools:
        fields |= given(tools=_tools(prompt), tool_choice=_tool_choice(prompt))


def _refuse_schema() -> None:
    raise Unfit("an output schema with free-form or recursive parts")


def _messages(prompt: Prompt) -> list[Json]:
    turns = [
        (turn.role, [_block(part) for part in turn.parts if not isinstance(part, Thought)]) for turn in prompt.turns
    ]
    messages: list[Json] = [{"role": role, "content": blocks} for role, blocks in turns if blocks]
    if not messages or messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": [_block(Text("(The conversation begins.)"))]})
    if messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()
    return messages


def _tools(prompt: Prompt) -> list[Json]:
    return [
        given(
            name=tool.name,
            description=tool.description,
            input_schema=rebuilt(tool_schema(tool.schema), "anthropic", lambda: None)
            if strict
            else tool_schema(tool.schema),
            strict=strict or None,
            cache_control=tool.cache,
        )
        for tool in prompt.tools.values()
        for strict in [tool.strict and is_closed(tool.schema)]
    ]


def _tool_choice(prompt: Prompt) -> Json | None:
    mode = "tool" if prompt.forced_tool else "any" if prompt.tool_mode == "required" else prompt.tool_mode
    serial = prompt.parallel_calls is False and mode != "none"
    return (
        given(type=mode or "auto", name=prompt.forced_tool, disable_parallel_tool_use=serial or None)
        if mode or serial
        else None
    )


def _block(part: Part, *, nested: bool = False) -> Json:
    assert not isinstance(part, Thought)
    if isinstance(part, Text):
        block: Json = {"type": "text", "text": part.text}
    elif isinstance(part, Media):
        block = _attachment(part)
    elif isinstance(part, ToolCall):
        block = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.as_object()}
    else:
        content = [_block(each, nested=True) for each in part.content if isinstance(each, Media) or each.text.strip()]
        block = given(type="tool_result", tool_use_id=part.id, content=content or None, is_error=part.is_error or None)
    return {**block, "cache_control": part.cache} if part.cache and not nested else block


def _attachment(media: Media) -> Json:
    kind, mime = "image" if media.kind == "image" else "document", media.mime or ""
    if media.url:
        source = {"type": "url", "url": media.url}
    elif mime in _IMAGE_TYPES or mime == "application/pdf":
        kind = "image" if mime in _IMAGE_TYPES else "document"
        source = {"type": "base64", "media_type": mime, "data": media.base64 or ""}
    elif mime.startswith("text/"):
        try:
            text = b64decode(media.base64 or "").decode("utf-8-sig", errors="replace")
        except (NotBase64, ValueError):
            raise Unfit("a file that is not base64") from None
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        raise Unfit(f"this kind of {media.kind}", f"{media.kind} of type {mime[:60]}")
    return given(type=kind, source=source, title=media.name if kind == "document" else None)
