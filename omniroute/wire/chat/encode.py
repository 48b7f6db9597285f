"""The message model, as a request to a provider."""

from collections.abc import Iterator, Sequence

from omniroute.wire.prompt import Json, Media, Part, Prompt, Text, Thought, ToolCall, ToolResult, Turn, given, joined
from omniroute.wire.schemas import tool_schema
from omniroute.wire.target import Draft, Target, Unfit

MAX_STOPS = 4
_TUNING = (
    "temperature",
    "top_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "stop",
    "prompt_cache_key",
    "verbosity",
)


def encode(prompt: Prompt, target: Target, draft: Draft) -> None:
    markers = target.quirks.cache_markers
    messages = [{"role": "system", "content": _content(prompt.system, markers)}] if prompt.system else []
    for turn in prompt.turns:
        messages += [_assistant(turn, target, draft)] if turn.role == "assistant" else _user(turn, markers)
    fields = draft.fields
    fields |= given(messages=messages, **draft.tune(prompt.tuning, _TUNING))
    fields |= given(max_tokens=prompt.max_tokens, reasoning_effort=target.effort(prompt.effort_level()))
    if prompt.effort_level() == "none" and fields["reasoning_effort"] != "none":
        del fields["reasoning_effort"]
    if len(fields.get("stop", ())) > MAX_STOPS:
        fields["stop"] = fields["stop"][:MAX_STOPS]
        draft.note(f"stop sequences after the first {MAX_STOPS}")
    if prompt.tools:
        functions = [
            given(
                name=tool.name,
                description=tool.description,
                parameters=tool_schema(tool.schema),
                strict=tool.strict or None,
            )
            for tool in prompt.tools.values()
        ]
        forced = {"type": "function", "function": {"name": prompt.forced_tool}} if prompt.forced_tool else None
        fields["tools"] = [{"type": "function", "function": function} for function in functions]
        fields |= given(tool_choice=forced or prompt.tool_mode, parallel_tool_calls=prompt.parallel_calls)
    if output := prompt.output:
        schema = {"name": output.name, "schema": output.schema, "strict": output.strict}
        wanted = {"type": "json_object"} if output.schema is None else {"type": "json_schema", "json_schema": schema}
        fields["response_format"] = wanted


def _user(turn: Turn, markers: bool) -> Iterator[Json]:
    """A tool message takes only text, so a tool's images follow the last one, as the user's."""
    rest: list[Part] = []
    for part in turn.parts:
        if isinstance(part, ToolResult):
            text = part.flagged_text() or ("(See the attachment below.)" if part.media() else "")
            yield {"role": "tool", "tool_call_id": part.id, "content": _content([Text(text, part.cache)], markers)}
            rest += part.media()
        else:
            rest.append(part)
    if rest:
        yield {"role": "user", "content": _content(rest, markers)}


def _assistant(turn: Turn, target: Target, draft: Draft) -> Json:
    message: Json = {"role": "assistant", "content": joined(turn.parts) or None}
    thoughts = [part.text for part in turn.parts if isinstance(part, Thought)]
    if calls := [part for part in turn.parts if isinstance(part, ToolCall)]:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.as_text()}}
            for call in calls
        ]
    elif message["content"] is None:
        message["content"] = ""
    if thoughts and calls and target.quirks.needs_reasoning:
        message["reasoning_content"] = "".join(thoughts)
    if any(isinstance(part, Media) for part in turn.parts):
        draft.note("attachments in assistant turns")
    return message


def _content(parts: Sequence[Part], markers: bool) -> str | list[Json]:
    """Plain text where it can be, since many servers take nothing else."""
    shown = [part for part in parts if isinstance(part, Text | Media)]
    if all(isinstance(part, Text) and not (markers and part.cache) for part in shown):
        return joined(shown)
    return [_part(part) | given(cache_control=part.cache if markers else None) for part in shown]


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.kind == "image":
        detail = part.detail if part.detail in ("low", "high") else None
        return {"type": "image_url", "image_url": given(url=part.any_url, detail=detail)}
    if part.url:
        raise Unfit("a file given by URL")
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": part.any_url}}
