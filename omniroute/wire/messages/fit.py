"""Fits a request, the caller's own or a translated one, to one provider."""

import re

from omniroute.wire.messages.decode import BILLING_BLOCK
from omniroute.wire.messages.encode import EFFORTS
from omniroute.wire.prompt import THINKING_BUDGETS, Json, Prompt, objects
from omniroute.wire.target import CallIds, Draft, Target, Unfit

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
CALL_ID = r"[A-Za-z0-9_-]{1,256}"
LEAST_THINKING_TOKENS = 1024
_THINKING = ("thinking", "redacted_thinking")


def fit(draft: Draft, target: Target, stream: bool) -> str:
    fields, quirks = draft.fields, target.quirks
    fields |= {"model": target.model, "stream": stream}
    draft.drop(*quirks.drop)
    if "max_tokens" in fields or target.needs_limit:
        fields["max_tokens"] = draft.limit_output(draft.open("max_tokens"), target)
    if not quirks.output_schema and draft.open_object("output_config").get("format"):
        raise Unfit("an output schema")
    if not quirks.billing_block and isinstance(system := draft.open("system"), list):
        fields["system"] = [block for block in objects(system) if not str(block.get("text")).startswith(BILLING_BLOCK)]
    tools = objects(draft.open("tools"))
    draft.check_tool_count(len(tools), target)
    for holder in (*tools, draft.open_object("tool_choice")):
        draft.rename(holder, TOOL_NAME)
    fields["messages"] = _fit_messages(draft.open("messages"), draft, target)
    _fit_thinking(draft, target)
    return "/v1/messages"


def _fit_messages(messages: list[Json], draft: Draft, target: Target) -> list[Json]:
    ids = CallIds(target.quirks.call_ids or CALL_ID)
    fitted = []
    for message in messages:
        if message["role"] == "system" and not target.quirks.system_turns:
            message = {"role": "user", "content": message.get("content")}
        content = message.get("content")
        blocks = [block for block in objects(content) if block.get("type") != "text" or _has_words(block.get("text"))]
        if message["role"] == "assistant":
            blocks = _with_own_reasoning(blocks, draft, target)
            if not (blocks or _has_words(content)):
                continue
        else:
            blocks.sort(key=lambda block: block.get("type") != "tool_result")
        if blocks:
            message["content"] = blocks
        for block in blocks:
            if block.get("type") == "tool_use":
                ids.mend_call(block, "id")
                draft.rename(block, TOOL_NAME)
            elif block.get("type") == "tool_result":
                ids.mend_result(block, "tool_use_id")
        fitted.append(message)
    return fitted


def _has_words(text: object) -> bool:
    return isinstance(text, str) and bool(text) and not text.isspace()


def _with_own_reasoning(blocks: list[Json], draft: Draft, target: Target) -> list[Json]:
    """Without blocks that are unsigned or another's, and with those that the client did not send back."""
    kept = [
        block
        for block in blocks
        if block.get("type") not in _THINKING or target.accepts(block.get("signature") or block.get("data"))
    ]
    if _count(kept) < _count(blocks):
        draft.note("reasoning from earlier turns")
    if _count(kept):
        return kept
    restored: list[Json] = []
    after_call = 0
    for block in kept:
        restored.append(block)
        if block.get("type") == "tool_use":
            restored[after_call:after_call] = target.held(block.get("id"), block.get("input")) or ()
            after_call = len(restored)
    return restored


def _count(blocks: list[Json]) -> int:
    return sum(block.get("type") in _THINKING for block in blocks)


def _fit_thinking(draft: Draft, target: Target) -> None:
    fields, style = draft.fields, target.quirks.thinking
    thinking, config = draft.open_object("thinking"), draft.open_object("output_config")
    budget = thinking.get("budget_tokens")
    if style == "adaptive" and isinstance(budget, int):
        fields["thinking"] = thinking = {"type": "adaptive"}
        effort = target.effort(Prompt(thinking_budget=budget).effort_level(), EFFORTS)
        fields["output_config"] = {"effort": effort, **config}
    elif style in ("budget", "none"):
        effort = config.pop("effort", "high")
        if not config:
            fields.pop("output_config", None)
        if thinking.get("type") == "adaptive":
            budget = THINKING_BUDGETS.get(str(effort), THINKING_BUDGETS["high"])
            fields["thinking"] = thinking = {"type": "enabled", "budget_tokens": budget}
    if thinking.get("type") == "enabled" and isinstance(budget, int):
        if draft.output_limit and budget >= draft.output_limit:
            thinking["budget_tokens"] = budget = draft.output_limit // 2
        forced = draft.open_object("tool_choice").get("type") in ("any", "tool")
        if style == "none" or budget < LEAST_THINKING_TOKENS or forced or _began_without_thinking(fields["messages"]):
            draft.drop("thinking", "context_management")  # Its edits of thinking are refused without it.
    if draft.open_object("thinking").get("type") in ("enabled", "adaptive"):
        draft.drop("top_k", "top_p", *["temperature"] * (draft.open("temperature") != 1))


def _began_without_thinking(messages: list[Json]) -> bool:
    """A turn that is under way, through tool calls or a prefill, cannot take up thinking with a budget."""
    opening = None
    for message in reversed(messages):
        blocks = objects(message.get("content"))
        if message["role"] == "assistant":
            opening = blocks
        elif opening is not None and not any(block.get("type") == "tool_result" for block in blocks):
            break
    last = next((message for message in reversed(messages) if message["role"] == "assistant"), None)
    under_way = last is not None and (
        last is messages[-1] or any(b.get("type") == "tool_use" for b in objects(last.get("content")))
    )
    return under_way and not _count(opening or [])
