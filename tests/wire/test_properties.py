import json

from hypothesis import given, settings
from hypothesis import strategies as st

from omniroute.base.errors import Refusal
from omniroute.wire.formats import decoded, prepare
from omniroute.wire.prompt import Media, Text, ToolCall, ToolResult
from omniroute.wire.provider_errors import read_error_body
from omniroute.wire.reply import BadReply
from omniroute.wire.target import Unfit
from tests.support.codecs import CALLERS, KINDS, cut, inbound, relayed, target, translated
from tests.support.provider import event
from tests.support.vendors import CHECK, RENDER, Says

callers, kinds = st.sampled_from(CALLERS), st.sampled_from(KINDS)
words = st.text(min_size=1, max_size=12).filter(str.strip)
arguments = st.dictionaries(words, words | st.integers(-9, 9), max_size=2)
sayings = st.builds(
    Says,
    words,
    st.lists(arguments, max_size=3).map(lambda each: [(f"id{n}", "f", given) for n, given in enumerate(each)]),
    words | st.just(""),
    stop=st.sampled_from(["end", "length", "filter"]),
)


def content(reply):
    calls = [(block.id, block.name, json.loads(block.content or "{}")) for block in reply.calls.values()]
    return reply.text(), reply.text("thought"), calls, reply.stop, reply.usage.prompt, reply.usage.output


@given(callers, kinds, sayings, st.lists(st.integers(0, 9999)))
def test_any_cut_of_the_bytes_gives_the_same_events(format, kind, says, points):
    data = b"".join(RENDER[kind](says, True))
    assert relayed(format, kind, cut(data, points), stream=True)[0] == relayed(format, kind, [data], stream=True)[0]


@given(callers, kinds, sayings, st.booleans(), st.booleans())
def test_a_reply_says_the_same_streamed_or_whole_in_every_format(format, kind, says, provider_streams, stream):
    sent, _ = relayed(format, kind, RENDER[kind](says, provider_streams), stream=stream)
    stop = "tool_calls" if says.calls and says.stop == "end" else says.stop
    assert content(relayed(format, format, [sent], stream=False)[1]) == (
        says.text,
        says.thought,
        says.calls,
        stop,
        1000,
        50,
    )


@st.composite
def histories(draw, messy):
    """Chat messages. A messy history has lost results and calls, illegal and repeated ids, and empty turns."""
    text = words | st.sampled_from(["", " "]) if messy else words
    image = st.just([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    history = [] if messy else [{"role": "system", "content": draw(words)}]
    for step in range(draw(st.integers(1, 3))):
        history.append(
            {"role": draw(st.sampled_from(["user", "system"])) if messy else "user", "content": draw(text | image)}
        )
        ids = (
            draw(st.lists(st.sampled_from(["", "a", "functions.f:0"]), max_size=3))
            if messy
            else [f"c{step}", f"d{step}"]
        )
        calls = [
            {"id": id, "type": "function", "function": {"name": "f", "arguments": json.dumps(draw(arguments))}}
            for id in ids
        ]
        history.append({"role": "assistant", "content": draw(text), "tool_calls": calls})
        history += [{"role": "tool", "tool_call_id": id, "content": draw(text)} for id in ids]
    return draw(st.lists(st.sampled_from(history), min_size=1, max_size=8)) if messy else history


def conversation(format, body):
    prompt = decoded(inbound(format, body))
    shown = {
        Text: lambda part: part.text,
        Media: lambda part: part.any_url,
        ToolCall: lambda part: (part.id, part.name, part.as_object()),
        ToolResult: lambda part: (part.id, part.text()),
    }
    return prompt.system, [(turn.role, [shown[type(part)](part) for part in turn.parts]) for turn in prompt.turns]


@given(histories(messy=False), st.permutations(["responses", "anthropic"]))
def test_a_round_trip_keeps_the_conversation(history, stops):
    format, body = "openai", {"messages": history}
    for kind in (*stops, "openai"):
        format, body = kind, translated(format, kind, body)
    assert conversation("openai", body) == conversation("openai", {"messages": history})


@given(histories(messy=True), st.sampled_from(["responses", "anthropic"]), kinds)
def test_a_messy_history_becomes_one_that_every_vendor_takes(history, via, kind):
    CHECK[via](once := translated("openai", via, {"messages": history}))
    CHECK[kind](translated(via, kind, once))


def damaged(value):
    """The value with some of its parts left out or replaced."""
    junk = st.sampled_from([None, 0, True, "", "x", [], {}, [7], [{}], {"type": []}, [[]]])
    if not value or not isinstance(value, dict | list):
        return junk
    keys = list(value) if isinstance(value, dict) else range(len(value))

    def replace(key, new):
        copy = value.copy()
        if new is ...:
            del copy[key]
        else:
            copy[key] = new
        return copy

    return st.sampled_from(keys).flatmap(
        lambda key: (damaged(value[key]) | damaged(value[key]) | junk | st.just(...)).map(lambda new: replace(key, new))
    )


SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": ["string", "null"], "enum": ["x"]}, "b": {"$ref": "#"}},
    "required": ["a"],
}
RICH = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": "u"}}]},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "x"},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "o", "schema": SCHEMA}},
    "reasoning_effort": "low",
    "max_tokens": 5000,
    "temperature": 1,
    "stop": ["x"],
}
QUIRKS = {
    "needs_reasoning": True,
    "system_turns": False,
    "billing_block": False,
    "efforts": ("low",),
    "thinking": "budget",
}


@settings(max_examples=400)
@given(callers, kinds, st.data())
def test_a_damaged_request_is_sent_or_refused_in_a_known_way(format, kind, data):
    closed = {"type": "json_schema", "json_schema": {"schema": {"properties": {"a": {"type": "string"}}}}}
    body = RICH if format == "openai" else translated("openai", format, RICH | {"response_format": closed})
    body = data.draw(damaged(body))
    try:
        assert json.loads(prepare(inbound(format, body), target(kind, **QUIRKS)).body)
    except (Refusal, Unfit) as refusal:
        assert str(refusal)


@settings(max_examples=400)
@given(callers, kinds, st.booleans(), st.booleans(), st.data())
def test_a_damaged_reply_is_relayed_or_refused_in_a_known_way(format, kind, provider_streams, stream, data):
    frames = RENDER[kind](Says("Hi", [("a", "f", {"x": 1})], "Hmm"), provider_streams)
    parts = data.draw(
        damaged([json.loads(frame.rpartition(b"data: ")[2]) for frame in frames if b"[DONE]" not in frame])
    )
    pieces = [event(part) if provider_streams else json.dumps(part).encode() for part in parts]
    assert isinstance(read_error_body(b"".join(pieces)).message, str)
    try:
        assert relayed(format, kind, pieces, stream=stream)[0]
    except BadReply as bad:
        assert isinstance(bad.message, str)
