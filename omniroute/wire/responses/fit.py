"""Fits a request, the caller's own or a translated one, to one provider."""

from omniroute.wire.chat.fit import TOOL_NAME
from omniroute.wire.prompt import Json, objects
from omniroute.wire.responses.write import OWN_ITEM
from omniroute.wire.target import CallIds, Draft, Target, Unfit

CALL_ID = r".{1,64}"
_CALLS = ("function_call", "custom_tool_call")


def fit(draft: Draft, target: Target, stream: bool) -> str:
    fields, quirks = draft.fields, target.quirks
    fields |= {"model": target.model, "stream": stream}
    draft.drop(*quirks.drop, *["reasoning", "include"] * (quirks.thinking == "none"))
    if quirks.efforts and isinstance(effort := draft.open_object("reasoning").get("effort"), str):
        fields["reasoning"]["effort"] = target.effort(effort)
    if "max_output_tokens" in fields or target.needs_limit:
        fields["max_output_tokens"] = draft.limit_output(draft.open("max_output_tokens"), target)
    match draft.open("text"):
        case {"format": {"type": "json_schema"}} if not quirks.output_schema:
            raise Unfit("an output schema")
    tools = objects(draft.open("tools"))
    draft.check_tool_count(len(tools), target)
    for holder in (*tools, draft.open_object("tool_choice")):
        draft.rename(holder, TOOL_NAME)
    if isinstance(items := draft.open("input"), list):
        fields["input"] = _fit_items(objects(items), draft, target)
    return "/responses"


def _fit_items(items: list[Json], draft: Draft, target: Target) -> list[Json]:
    ids = CallIds(target.quirks.call_ids or CALL_ID)
    fitted: list[Json] = []
    step_start, has_reasoning, lost_reasoning = 0, False, False
    for item in items:
        kind, is_ours = item.get("type"), OWN_ITEM in str(item.get("id"))
        if kind == "reasoning":
            if is_ours or not target.accepts(item.get("encrypted_content") or item.get("id") or "unsigned"):
                draft.note("reasoning from earlier turns")
                lost_reasoning = not is_ours
                continue
            has_reasoning, lost_reasoning = True, False
        elif kind in _CALLS or item.get("role") == "assistant":
            if lost_reasoning or (is_ours and kind in _CALLS):  # An id would be looked up, with its reasoning.
                item.pop("id", None)
        else:
            step_start, has_reasoning, lost_reasoning = len(fitted) + 1, False, False
        if kind in _CALLS:
            if not has_reasoning:
                fitted[step_start:step_start] = target.held(item.get("call_id"), item.get("arguments")) or ()
            step_start = len(fitted) + 1
            ids.mend_call(item, "call_id")
            draft.rename(item, TOOL_NAME)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            ids.mend_result(item, "call_id")
        fitted.append(item)
    return fitted
