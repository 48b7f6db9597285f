"""The events that stream one output item."""

from collections.abc import Iterator

from omniroute.wire.prompt import Json, objects

_PAYLOADS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def item_events(index: int, item: Json) -> Iterator[Json]:
    """Begins with the item empty, gives each part's text in one delta, and ends with the item whole."""
    kind, at = str(item.get("type")), {"item_id": item.get("id"), "output_index": index}
    payload, prefix = _PAYLOADS.get(kind, (None, ""))
    parts = "content" if kind == "message" else "summary" if kind == "reasoning" else None
    blank: Json = {payload: ""} if payload else {parts: []} if parts else {}
    status = {"status": "in_progress"} if "status" in item else {}
    yield {"type": "response.output_item.added", "output_index": index, "item": item | blank | status}
    if payload:
        yield {"type": f"{prefix}.delta", **at, "delta": item.get(payload)}
        yield {"type": f"{prefix}.done", **at, payload: item.get(payload), "name": item.get("name")}
    for number, part in enumerate(objects(item.get(parts)) if parts else ()):
        place = {**at, f"{parts}_index": number}
        frame = "response.content_part" if parts == "content" else "response.reasoning_summary_part"
        field = "refusal" if "refusal" in part else "text"
        text = "response.reasoning_summary_text" if parts == "summary" else f"response.{part.get('type')}"
        logprobs: Json = {"logprobs": []} if text == "response.output_text" else {}
        yield {"type": f"{frame}.added", **place, "part": part | {field: ""}}
        yield {"type": f"{text}.delta", **place, "delta": part.get(field), **logprobs}
        yield {"type": f"{text}.done", **place, field: part.get(field), **logprobs}
        yield {"type": f"{frame}.done", **place, "part": part}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
