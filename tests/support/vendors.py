"""Stand-ins for the four kinds of provider. Each checks a request as its vendor would, and says what it is told to."""

import json
import re
from base64 import b64encode

from attrs import Factory, define, field

from tests.support.provider import Reply, chunk, error, event, json_reply, opening, whole
from tests.support.sdk_types import mismatch

FRESH, CACHED, OUTPUT = 100, 900, 50


@define
class Says:
    text: str = ""
    calls: list = Factory(list)
    """Each is an id, a name and arguments."""
    thought: str = ""
    signature: str = field(default="sealed", converter=lambda seal: b64encode(seal.encode()).decode())
    stop: str = "end"
    namespace: str = ""
    """That of the tools called, in the one format that has namespaces."""


def halves(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def named(events):
    return [b"event: %b\n" % each["type"].encode() + event(each) for each in events]


def chat(says, stream):
    usage = {"prompt_tokens": FRESH + CACHED, "completion_tokens": OUTPUT, "total_tokens": FRESH + CACHED + OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    finish = {"end": "tool_calls" if says.calls else "stop", "length": "length", "filter": "content_filter"}[says.stop]
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in says.calls
    ]
    if not stream:
        extra = {name: value for name, value in (("tool_calls", calls), ("reasoning_content", says.thought)) if value}
        return whole(says.text or None, usage, finish, **extra).parts
    deltas = [{"reasoning_content": part} for part in halves(says.thought)] + [
        {"content": part} for part in halves(says.text)
    ]
    for half in (0, 1):  # Interleaved, as some providers send them.
        for index, call in enumerate(calls):
            function = {"arguments": halves(call["function"]["arguments"])[half]}
            first = {**call, "function": call["function"] | function}
            deltas.append({"tool_calls": [{"index": index, **({"function": function} if half else first)}]})
    return [opening(), *map(chunk, deltas), chunk({}, finish), chunk(usage=usage), event(b"[DONE]")]


def messages(says, stream):
    blocks = [{"type": "thinking", "thinking": says.thought, "signature": says.signature}] * bool(says.thought)
    blocks += [{"type": "text", "text": says.text}] * bool(says.text)
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in says.calls]
    stop = {"end": "tool_use" if says.calls else "end_turn", "length": "max_tokens", "filter": "refusal"}[says.stop]
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_sequence": None}
    if not stream:
        return json_reply({**message, "content": blocks, "stop_reason": stop, "usage": usage}).parts
    start = {**message, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        if (kind := block["type"]) == "tool_use":
            blank = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": part} for part in ["", *halves(json.dumps(block["input"]))]
            ]
        else:
            blank = {name: "" for name in block if name != "type"}
            deltas = [{"type": f"{kind}_delta", kind: part} for part in halves(block[kind])]
            deltas += [{"type": "signature_delta", "signature": says.signature}] * (kind == "thinking")
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": stop, "stop_sequence": None}, "usage": {"output_tokens": OUTPUT}}
    return named([*events, {"type": "message_delta", **ending}, {"type": "message_stop"}])


def responses(says, stream):
    summary, part = (
        {"type": "summary_text", "text": says.thought},
        {"type": "output_text", "text": says.text, "annotations": []},
    )
    items = [{"type": "reasoning", "id": "rs_1", "summary": [summary], "encrypted_content": says.signature}] * bool(
        says.thought
    )
    items += [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}] * bool(
        says.text
    )
    items += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        | ({"namespace": says.namespace} if says.namespace else {})
        for id, name, arguments in says.calls
    ]
    usage = {"input_tokens": FRESH + CACHED, "output_tokens": OUTPUT, "total_tokens": FRESH + CACHED + OUTPUT}
    usage |= {
        "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(says.stop)
    begun = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "in_progress", "output": []}
    begun |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    done = begun | {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
    }
    done |= {"output": items, "usage": usage}
    if not stream:
        return json_reply(done).parts
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        field, blank, delta, text = {
            "reasoning": ("summary", [], "reasoning_summary_text", says.thought),
            "message": ("content", [], "output_text", says.text),
            "function_call": ("arguments", "", "function_call_arguments", item.get("arguments")),
        }[item["type"]]
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | {field: blank}})
        if field != "arguments":
            at[f"{field}_index"] = 0
            added = "content_part" if field == "content" else "reasoning_summary_part"
            events.append({"type": f"response.{added}.added", **at, "part": item[field][0] | {"text": ""}})
        events += [{"type": f"response.{delta}.delta", **at, "delta": each, "logprobs": []} for each in halves(text)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{done['status']}", "response": done})
    return named({**each, "sequence_number": number} for number, each in enumerate(events))


def gemini(says, stream):
    parts = [{"text": part, "thought": True} for part in halves(says.thought)] + [
        {"text": part} for part in halves(says.text)
    ]
    for number, (id, name, arguments) in enumerate(says.calls):
        signed = {"thoughtSignature": says.signature} if says.thought and not number else {}
        parts.append({"functionCall": {"id": id, "name": name, "args": arguments}, **signed})
    usage = {"promptTokenCount": FRESH + CACHED, "cachedContentTokenCount": CACHED}
    usage |= {"candidatesTokenCount": OUTPUT - 20, "thoughtsTokenCount": 20}
    finish = {"end": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}[says.stop]
    last = {"content": {"role": "model", "parts": parts[-1:] if stream else parts}, "finishReason": finish}
    ending = {"candidates": [last], "usageMetadata": usage}
    if not stream:
        return json_reply(ending).parts
    return [
        *(event({"candidates": [{"content": {"role": "model", "parts": [part]}}]}) for part in parts[:-1]),
        event(ending),
    ]


RENDER = {"openai": chat, "anthropic": messages, "responses": responses, "gemini": gemini}


def check_chat(body):
    from openai.types.chat import CompletionCreateParams

    for message in body["messages"]:
        message.pop("reasoning_content", None)
    assert not (problem := mismatch(body, CompletionCreateParams)), problem
    assert all(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]) for tool in body.get("tools", ()))
    waiting = []
    for message in [*body["messages"], {"role": "user"}]:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, f"calls without results: {waiting}"
            waiting = [call["id"] for call in message.get("tool_calls") or ()]


def check_messages(body):
    from anthropic.types import MessageCreateParams

    assert 0 <= body.pop("temperature", 1) <= 1
    assert not (problem := mismatch(body, MessageCreateParams)), problem
    assert (
        body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"] and body["messages"][0]["role"] == "user"
    )
    waiting, seen = [], set()
    for message in body["messages"]:
        blocks = (
            message["content"]
            if isinstance(message["content"], list)
            else [{"type": "text", "text": message["content"]}]
        )
        assert blocks and all(block.get("text", "x").strip() and block.get("signature", "x") for block in blocks)
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        assert not any("tool_use_id" in block for block in blocks[len(waiting) :])
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]+", id) for id in waiting) and len(seen) + len(waiting) == len(
            seen := seen | set(waiting)
        )
    assert not waiting


def check_responses(body):
    from openai.types.responses import ResponseCreateParams

    assert not (problem := mismatch(body, ResponseCreateParams)), problem
    items = body["input"] if isinstance(body["input"], list) else []
    ids = [
        sorted(item["call_id"] for item in items if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    ]
    assert ids[0] == ids[1]
    assert all(item.get("encrypted_content") for item in items if item.get("type") == "reasoning")


def check_gemini(body):
    from google.genai import types

    config = {name: value for name, value in body.items() if name not in ("contents", "generationConfig")}
    types.GenerateContentConfig.model_validate_json(json.dumps(config))
    types.GenerationConfig.model_validate_json(json.dumps(body.get("generationConfig", {})))
    waiting = []
    for number, content in enumerate(body["contents"]):
        types.Content.model_validate_json(json.dumps(content).replace("skip_thought_signature_validator", ""))
        assert content["parts"] and content["role"] == ("user", "model")[number % 2]
        assert [part["functionResponse"]["name"] for part in content["parts"] if "functionResponse" in part] == waiting
        calls = [part for part in content["parts"] if "functionCall" in part]
        assert not calls or calls[0].get("thoughtSignature"), "Function call is missing a thought_signature"
        waiting = [part["functionCall"]["name"] for part in calls]


CHECK = {"openai": check_chat, "anthropic": check_messages, "responses": check_responses, "gemini": check_gemini}


def vendor(kind, says, *, strict=True):
    """A provider's script entry. `says` may be a function of the request's body."""

    def reply(received):
        if not received.raw:
            return error(404)
        if strict:
            CHECK[kind](received.body)
        stream = received.body.get("stream") or "alt=sse" in received.path
        return Reply(RENDER[kind](says(received.body) if callable(says) else says, stream))

    return reply


async def add_vendor(daemon, name, kind, *script, **spec):
    """What is `Says` in the script is said in the vendor's format. After the script it says hello."""
    entries = [vendor(kind, each) if isinstance(each, Says) else each for each in script]
    provider = await daemon.provider(name, *entries, kind=kind, **spec)
    provider.default = vendor(kind, Says("Hello"))
    return provider
