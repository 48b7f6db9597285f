"""Fits a request, the caller's own or a translated one, to one provider."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from omniroute.base import jsonio
from omniroute.wire.prompt import Json, objects
from omniroute.wire.target import CallIds, Draft, Target, Unfit

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
FILLER = " "
GEMINI_FILLER = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


class _Named(Struct, gc=False):
    name: str = ""


class _Tool(Struct, gc=False):
    function: _Named | None = None


_TOOLS = msgspec.json.Decoder(list[_Tool] | None)


def fit(draft: Draft, target: Target, stream: bool) -> str:
    fields, quirks = draft.fields, target.quirks
    options = draft.open_object("stream_options")
    fields.pop("stream_options", None)
    fields |= {"model": target.model, "stream": stream}
    if stream and "stream_options" not in quirks.drop:
        fields["stream_options"] = {**options, "include_usage": True}
    draft.drop(*quirks.drop, *["reasoning_effort"] * (quirks.thinking == "none"))
    if quirks.efforts and isinstance(effort := draft.open("reasoning_effort"), str):
        fields["reasoning_effort"] = target.effort(effort)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in fields and (limit := draft.open(name)) is not None:
            del fields[name]
            fields[quirks.limit_field or name] = draft.limit_output(limit, target)
    if target.needs_limit and not draft.output_limit:
        fields[quirks.limit_field or "max_tokens"] = draft.limit_output(None, target)
    if not quirks.output_schema and draft.open_object("response_format").get("type") == "json_schema":
        raise Unfit("an output schema")
    renaming = _fit_tools(draft, target)
    has_quirks = quirks.call_ids or quirks.plain_messages or quirks.needs_reasoning or quirks.no_user_after_tool
    if (
        renaming
        or has_quirks
        or not quirks.signatures
        or target.recall.holds_any()
        or isinstance(fields["messages"], list)
    ):
        fields["messages"] = _fit_messages(draft.open("messages"), draft, target)
    return "/chat/completions"


def _fit_tools(draft: Draft, target: Target) -> bool:
    if isinstance(tools := draft.fields.get("tools"), Raw):
        declared = jsonio.decode(_TOOLS, tools, at="tools") or []
        draft.check_tool_count(len(declared), target)
        if all(TOOL_NAME.fullmatch(tool.function.name) for tool in declared if tool.function):
            return False
    tools = objects(draft.open("tools"))
    draft.check_tool_count(len(tools), target)
    choice = draft.open_object("tool_choice")
    allowed = choice.get("allowed_tools")
    for holder in (*tools, choice, *objects(allowed.get("tools") if isinstance(allowed, dict) else None)):
        draft.rename(holder.get("function"), TOOL_NAME)
    return bool(draft.aliases)


def _fit_messages(messages: list[Json], draft: Draft, target: Target) -> list[Json]:
    quirks, ids = target.quirks, CallIds(target.quirks.call_ids or ".+")
    fitted: list[Json] = []
    for message in messages:
        role = message["role"]
        if role == "assistant":
            _fit_reasoning(message, draft, target)
            for call in objects(message.get("tool_calls")):
                draft.rename(call.get("function"), TOOL_NAME)
                if quirks.call_ids or not call.get("id"):
                    ids.mend_call(call, "id")
        elif role == "tool":
            ids.mend_result(message, "tool_call_id")
            draft.rename(message, TOOL_NAME)
        elif role == "developer" and quirks.plain_messages:
            message["role"] = "system"
        elif quirks.no_user_after_tool and fitted and fitted[-1]["role"] == "tool":
            fitted.append({"role": "assistant", "content": "I have the results."})
        fitted.append(message)
    return fitted


def _fit_reasoning(message: Json, draft: Draft, target: Target) -> None:
    calls, quirks = objects(message.get("tool_calls")), target.quirks
    foreign = any(call.get("id") and target.recall.is_foreign(str(call["id"])) for call in calls)
    if quirks.plain_messages or foreign or not quirks.signatures:
        unwanted = _REASONING_FIELDS if quirks.plain_messages else ("reasoning_details",)
        removed = [message.pop(name, None) for name in unwanted] + [call.pop("extra_content", None) for call in calls]
        if any(removed):
            draft.note("reasoning from earlier turns")
    for call in calls if not quirks.plain_messages else ():
        function: Any = call.get("function")
        if held := target.held(call.get("id"), function.get("arguments") if isinstance(function, dict) else None):
            message |= held["message"]
            call |= held["call"]
    if calls and quirks.needs_reasoning and not message.get("reasoning_content"):
        message["reasoning_content"] = FILLER
    if calls and not quirks.signatures and "gemini" in target.model:
        calls[0]["extra_content"] = GEMINI_FILLER
