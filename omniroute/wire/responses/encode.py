"""The message model, as a request to a provider."""

from collections.abc import Iterator
from itertools import groupby

from omniroute.wire.prompt import Json, Media, Prompt, Text, ToolCall, ToolResult, Turn, given, joined
from omniroute.wire.schemas import tool_schema
from omniroute.wire.target import Draft, Target, Unfit

LEAST_OUTPUT_TOKENS = 16


def encode(prompt: Prompt, target: Target, draft: Draft) -> None:
    """Nothing is stored at the provider, so its reasoning is asked for in a form that can be sent back."""
    fields = draft.fields
    fields |= draft.tune(prompt.tuning, ("temperature", "top_p", "prompt_cache_key", "verbosity"))
    text = given(verbosity=fields.pop("verbosity", None))
    if output := prompt.output:
        schema = {"type": "json_schema", "name": output.name, "schema": output.schema, "strict": output.strict}
        text["format"] = {"type": "json_object"} if output.schema is None else schema
    effort = target.effort(prompt.effort_level())
    fields |= given(
        input=[item for turn in prompt.turns for item in _items(turn)],
        instructions=joined(prompt.system) or None,
        max_output_tokens=prompt.max_tokens and max(prompt.max_tokens, LEAST_OUTPUT_TOKENS),
        reasoning=effort and {"effort": effort, "summary": "auto"},
        text=text or None,
        store=False,
        include=None if target.quirks.thinking == "none" else ["reasoning.encrypted_content"],
    )
    if prompt.tools:
        fields["tools"] = [
            given(
                type="function",
                name=tool.name,
                description=tool.description,
                parameters=tool_schema(tool.schema),
                strict=tool.strict,
            )
            for tool in prompt.tools.values()
        ]
        forced = {"type": "function", "name": prompt.forced_tool} if prompt.forced_tool else None
        fields |= given(tool_choice=forced or prompt.tool_mode, parallel_tool_calls=prompt.parallel_calls)


def _items(turn: Turn) -> Iterator[Json]:
    for is_content, group in groupby(turn.parts, lambda part: isinstance(part, Text | Media)):
        parts = list(group)
        if is_content and turn.role == "user":
            yield {
                "type": "message",
                "role": "user",
                "content": [_part(each) for each in parts if isinstance(each, Text | Media)],
            }
        elif is_content:
            yield {"type": "message", "role": "assistant", "content": joined(parts)}
        for part in parts:
            if isinstance(part, ToolCall):
                yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.as_text()}
            elif isinstance(part, ToolResult):
                text, media = part.flagged_text(), part.media()
                output = [_part(Text(text))] * bool(text) + [_part(each) for each in media] if media else text
                yield {"type": "function_call_output", "call_id": part.id, "output": output}


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.any_url, "detail": part.detail or "auto"}
    if part.kind == "audio":
        raise Unfit("audio")
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.any_url}
