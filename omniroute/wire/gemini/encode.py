"""The message model, as a request to a provider."""

import mimetypes
import re
from collections.abc import Iterator
from urllib.parse import quote

from omniroute.wire.prompt import Json, Media, Prompt, Text, Tool, ToolCall, ToolResult, given
from omniroute.wire.schemas import rebuilt, tool_schema
from omniroute.wire.target import Draft, Target, Unfit

TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
FILLER = {"thoughtSignature": "skip_thought_signature_validator"}
"""What Google documents for a call that another model made."""
MAX_STOPS = 5
MAX_THINKING_TOKENS = 24_576
_TUNING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "stop": "stopSequences",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}


def encode(prompt: Prompt, target: Target, draft: Draft) -> None:
    fields = draft.fields
    fields["contents"] = _contents(prompt, target, draft)
    if prompt.system:
        fields["systemInstruction"] = {"parts": [{"text": part.text} for part in prompt.system]}
    if prompt.tools:
        draft.check_tool_count(len(prompt.tools), target)
        fields["tools"] = [{"functionDeclarations": [_declaration(tool, draft) for tool in prompt.tools.values()]}]
        if prompt.forced_tool or prompt.tool_mode:
            mode = "ANY" if prompt.forced_tool or prompt.tool_mode == "required" else str(prompt.tool_mode).upper()
            names = [_named(prompt.forced_tool, draft)["name"]] if prompt.forced_tool else None
            fields["toolConfig"] = {"functionCallingConfig": given(mode=mode, allowedFunctionNames=names)}
        if prompt.parallel_calls is False:
            draft.note("parallel_tool_calls")
    config = draft.tune(prompt.tuning, {name: own for name, own in _TUNING.items() if name not in target.quirks.drop})
    if len(config.get("stopSequences", ())) > MAX_STOPS:
        config["stopSequences"] = config["stopSequences"][:MAX_STOPS]
        draft.note(f"stop sequences after the first {MAX_STOPS}")
    if prompt.output:
        if not target.quirks.output_schema:
            raise Unfit("an output schema")
        config |= given(responseMimeType="application/json", responseJsonSchema=prompt.output.schema)
    config |= given(
        maxOutputTokens=draft.limit_output(prompt.max_tokens, target), thinkingConfig=_thinking(prompt, target, draft)
    )
    fields |= given(generationConfig=config or None)


def fit(draft: Draft, target: Target, stream: bool) -> str:
    """No caller speaks this format, so `encode` has done the fitting."""
    return f"{model_path(target)}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"


def model_path(target: Target) -> str:
    return f"/models/{quote(target.model.removeprefix('models/'), safe='')}"


def _thinking(prompt: Prompt, target: Target, draft: Draft) -> Json | None:
    budget, style = prompt.budget_tokens(), target.quirks.thinking
    if budget is None or style == "none":
        if budget:
            draft.note("thinking")
        return None
    if style == "adaptive":
        return {"includeThoughts": bool(budget), "thinkingLevel": str(target.effort(prompt.effort_level())).upper()}
    return {"includeThoughts": bool(budget), "thinkingBudget": min(budget, MAX_THINKING_TOKENS)}


def _named(name: str, draft: Draft) -> Json:
    draft.rename(holder := {"name": name}, TOOL_NAME)
    return holder


def _declaration(tool: Tool, draft: Draft) -> Json:
    schema = rebuilt(tool_schema(tool.schema), "gemini", lambda: draft.note("free-form parts of tool schemas"))
    return _named(tool.name, draft) | given(
        description=tool.description, parameters=schema if "properties" in schema else None
    )


def _contents(prompt: Prompt, target: Target, draft: Draft) -> list[Json]:
    contents: list[Json] = []
    calls: list[Json] = []
    for turn in prompt.turns:
        asked, calls = iter(calls), []
        parts: list[Json] = []
        after_results: list[Json] = []
        for part in turn.parts:
            if isinstance(part, ToolCall):
                held = target.held(part.id, part.arguments) or {}
                calls.append(_named(part.name, draft) | given(id=held.get("id")))
                signed = given(thoughtSignature=held.get("thoughtSignature")) or (FILLER if len(calls) == 1 else {})
                parts.append({"functionCall": {**calls[-1], "args": part.as_object()}, **signed})
            elif isinstance(part, ToolResult):
                response = {"error" if part.is_error else "output": part.text()}
                parts.append({"functionResponse": {**next(asked), "response": response}})
                after_results += map(_media, part.media())
            elif isinstance(part, Text | Media):
                (after_results if turn.role == "user" else parts).append(
                    {"text": part.text} if isinstance(part, Text) else _media(part)
                )
        role = "user" if turn.role == "user" else "model"
        if contents and contents[-1]["role"] == role:
            contents[-1]["parts"] += parts + after_results
        elif parts or after_results:
            contents.append({"role": role, "parts": parts + after_results})
    return [*_opening(contents), *contents]


def _opening(contents: list[Json]) -> Iterator[Json]:
    if not contents or contents[0]["role"] != "user":
        yield {"role": "user", "parts": [{"text": "(The conversation begins.)"}]}


def _media(media: Media) -> Json:
    if media.url is None:
        return {"inlineData": {"mimeType": media.mime, "data": media.base64}}
    usual = "image/jpeg" if media.kind == "image" else "application/pdf"
    suffix = media.url.partition("?")[0].rpartition(".")[2].lower()
    return {"fileData": {"fileUri": media.url, "mimeType": mimetypes.types_map.get(f".{suffix}", usual)}}
