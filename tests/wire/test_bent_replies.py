"""Providers that bend their own format, and schemas that a target has no words for."""

import json

import pytest

from omniroute.wire.prompt import custom_input
from omniroute.wire.remedies import is_overflow, remedy
from omniroute.wire.reply import BadReply, Usage
from omniroute.wire.target import Draft, Unfit
from tests.support.codecs import relayed, target, translated
from tests.support.provider import chunk, ending, event, text
from tests.support.vendors import check_messages

HI = [{"role": "user", "content": "Hi"}]


def said(kind, pieces):
    reply = relayed("anthropic", kind, pieces, stream=True)[1]
    assert len({block.id for block in reply.calls.values()}) == len(reply.calls)
    return [block.name + block.content for block in reply.blocks]


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([(None, "f", '{"a":1}'), (None, "g", '{"a":2}')], ['f{"a":1}', 'g{"a":2}']),
        ([(None, "f", '{"a":1}'), (None, "f", '{"a":2}')], ['f{"a":1}', 'f{"a":2}']),
        ([(None, "f", ""), ("x", "f", '{"a":1}')], ['f{"a":1}']),
        ([("x", "f", '{"a":'), ("y", "f", '{"b":1}}')], ['f{"a":{"b":1}}']),
        ([("x", "f", "{}"), ("y", "f", ""), (None, None, '{"a":1}')], ["f{}", 'f{"a":1}']),
    ],
)
def test_chat_calls_at_one_index_are_told_apart(fragments, calls):
    pieces = [{"index": 0, "id": id, "function": {"name": name, "arguments": part}} for id, name, part in fragments]
    assert said("openai", [*(chunk({"tool_calls": [piece]}) for piece in pieces), ending()]) == calls


def test_calls_that_share_an_id_get_one_each():
    calls = [{"index": index, "id": "x", "function": {"name": "f", "arguments": "{}"}} for index in (0, 1)]
    assert said("openai", [chunk({"tool_calls": calls}), ending()]) == ["f{}", "f{}"]


@pytest.mark.parametrize(
    ("reason", "stop"),
    [("sensitive", "filter"), ("MAX_TOKENS", "length"), ("model_context_window_exceeded", "length"), ("eos", "end")],
)
def test_a_vendors_own_finish_reason(reason, stop):
    assert relayed("anthropic", "openai", [text("Half"), ending(reason)], stream=True)[1].stop == stop


@pytest.mark.parametrize(
    "pieces",
    [
        [ending("function_call_filter: MALFORMED_FUNCTION_CALL")],
        [ending("tool_calls")],
        [text("Half"), ending("network_error")],
        [chunk({"images": [{"type": "image_url"}]}), ending()],
    ],
)
def test_a_failure_is_never_an_empty_normal_stop(pieces):
    with pytest.raises(BadReply):
        said("openai", pieces)


def test_usage_inside_a_choice_with_cached_tokens_at_its_top():
    usage = {"prompt_tokens": 1000, "completion_tokens": 5, "cached_tokens": 900}
    last = event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop", "usage": usage}]})
    assert relayed("openai", "openai", [text("Hi"), last], stream=True)[1].usage == Usage(100, 5, 900)


MESSAGE = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hello"}]}
THOUGHT = {"type": "reasoning", "id": "r", "summary": []}
A, B = ({"type": "function_call", "id": f"fc{id}", "call_id": id, "name": id, "arguments": '{"n":1}'} for id in "ab")


@pytest.mark.parametrize(
    ("streamed", "output", "expected"),
    [
        ([(1, A)], [A], ['a{"n":1}']),
        ([(0, MESSAGE)], [THOUGHT, MESSAGE | {"id": "other"}], ["Hello"]),
        ([(None, MESSAGE), (None, A), (None, B)], [], ["Hello", 'a{"n":1}', 'b{"n":1}']),
        ([(0, A)], [B, A], ['a{"n":1}', 'b{"n":1}']),
    ],
)
def test_responses_items_count_once_whatever_their_index(streamed, output, expected):
    events = []
    for index, item in streamed:
        at = {} if index is None else {"output_index": index}
        kind, delta = ("output_text", "Hello") if item is MESSAGE else ("function_call_arguments", item["arguments"])
        events += [
            {"type": "response.output_item.added", **at, "item": item | {"arguments": "", "content": []}},
            {"type": f"response.{kind}.delta", **at, "delta": delta},
            {"type": "response.output_item.done", **at, "item": item},
        ]
    events.append({"type": "response.completed", "response": {"output": output}})
    assert said("responses", map(event, events)) == expected


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("maximum context length is 32768 tokens. However, you requested 52000 tokens (20000 in the messages", 12768),
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", 10000),
        ("Your request exceeded model token limit: 131072 (requested: 150000)", 13072),
        ("'max_tokens' is too large: 32000. Its maximum context length is 8192 and it has 192 input tokens", 8000),
        ("maximum context length is 32768 tokens. You requested 72000 tokens (32000 in the completion)", None),
    ],
)
def test_the_output_limit_is_lowered_to_the_room_that_the_provider_names(message, limit):
    found = remedy(message, target("openai"), Draft({}, output_limit=32000))
    assert is_overflow(message) and (found and found.max_output_tokens) == limit


def test_a_choice_of_objects_keeps_every_choice():
    choices = [{"properties": {"op": {"const": op}, op: {"type": "integer"}}, "required": ["op", op]} for op in "ab"]
    tool = {"name": "f", "input_schema": {"oneOf": choices}}
    [sent] = translated("anthropic", "gemini", {"messages": HI, "tools": [tool]})["tools"][0]["functionDeclarations"]
    fields = sent["parameters"]["properties"]
    assert [each["enum"] for each in fields["op"]["anyOf"]] == [["a"], ["b"]]
    assert (list(fields), sent["parameters"]["required"]) == (["op", "a", "b"], ["op"])


@pytest.mark.parametrize(
    "field", [{}, {"type": "object"}, {"type": "object", "additionalProperties": {"type": "integer"}}]
)
def test_an_output_schema_is_never_narrowed(field):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "object", "properties": {"x": field}}}}
    with pytest.raises(Unfit):
        translated("openai", "anthropic", {"messages": HI, "response_format": wanted})


def test_blank_blocks_and_misplaced_results_are_mended_between_like_formats():
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Done"}
    history = [
        *HI,
        {"role": "assistant", "content": []},
        {"role": "assistant", "content": [{"type": "text", "text": "\n\n"}, call]},
        {"role": "user", "content": [{"type": "text", "text": "Go on"}, result]},
    ]
    sent = translated("anthropic", "anthropic", {"messages": history, "max_tokens": 9})
    check_messages(sent)
    assert [message["content"] for message in sent["messages"][1:]] == [[call], history[3]["content"][::-1]]


def test_content_in_an_odd_form_arrives():
    result = {"type": "tool_result", "tool_use_id": "t", "content": {"degrees": 21}}
    assert "21" in json.dumps(translated("anthropic", "openai", {"messages": [{"role": "user", "content": [result]}]}))
    file = {"type": "file", "file": {"filename": "a.csv", "file_data": "YSxi"}}
    sent = json.dumps(
        translated("openai", "gemini", {"messages": [{"role": "user", "name": "left", "content": [file]}]})
    )
    assert "text/csv" in sent and "left:" in sent
    assert custom_input('{"input": "a\nb"}') == "a\nb"
