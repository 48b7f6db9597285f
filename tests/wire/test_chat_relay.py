import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniroute.base import jsonio
from omniroute.wire.formats import prepare
from omniroute.wire.inbound import FIELDS, Inbound
from omniroute.wire.provider_errors import retry_after_ms
from omniroute.wire.reply import BadReply, Usage
from omniroute.wire.sse import SseParser
from tests.support.codecs import cut, new_relay, relayed, target
from tests.support.provider import chunk, ending, event, opening, text, whole


def relay(pieces, *, stream):
    return relayed("openai", "openai", pieces, stream=stream)


def sent_for(body):
    return prepare(Inbound.of("openai", jsonio.decode(FIELDS, body)), target("openai")).body


@given(
    words=st.lists(st.text(min_size=1), min_size=1, max_size=5),
    points=st.lists(st.integers(0, 5000)),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    space=st.sampled_from([b"data: ", b"data:"]),
)
def test_the_caller_gets_the_same_bytes_wherever_the_network_cut_them(words, points, newline, space):
    clean = opening() + b"".join(map(text, ["北", *words])) + ending()
    bent = b"\xef\xbb\xbf" + (b"\n: comment\n\n" + clean).replace(b"\ndata: ", b"\n" + space).replace(b"\n", newline)
    assert relay(cut(bent, points), stream=True)[0] == clean
    assembled = json.loads(relay(cut(bent, points), stream=False)[0])
    assert assembled["choices"][0]["message"]["content"] == "北" + "".join(words)


@given(st.lists(st.sampled_from([b"data:", b"event:", b" ", b"x", b"\r", b"\n", b":"])), st.lists(st.integers(0, 99)))
def test_any_cut_of_any_bytes_gives_the_same_frames(tokens, points):
    def frames(pieces):
        parser = SseParser()
        return [frame for piece in pieces for frame in parser.feed(piece)] + parser.close()

    assert frames(cut(b"".join(tokens), points)) == frames([b"".join(tokens)])


def test_a_whole_reply_survives_being_streamed_and_assembled():
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ("a", "b")]
    [body] = whole("Hi", finish="tool_calls", tool_calls=calls, reasoning_content="Hmm", vendor_field={"x": 1}).parts
    streamed, _ = relay([body], stream=True)
    assert json.loads(relay([streamed], stream=False)[0]) == json.loads(body)


def test_interleaved_tool_call_fragments_are_assembled_call_by_call():
    def call(index, arguments, **head):
        return chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments, "name": "f"}, **head}]})

    body, _ = relay(
        [call(0, '{"a"', id="x"), call(1, "{}", id="y"), call(0, ":1}"), ending("tool_calls")], stream=False
    )
    calls = json.loads(body)["choices"][0]["message"]["tool_calls"]
    assert [(each["id"], *each["function"].values()) for each in calls] == [("x", '{"a":1}', "f"), ("y", "{}", "f")]


def test_the_opening_and_the_ending_are_held():
    held = new_relay("openai", "openai", stream=True)
    assert held.feed(opening()) == b""
    assert held.feed(text("a")) == opening() + text("a")
    assert held.feed(ending()) == b""
    held.complete()
    assert held.finish(Usage(), estimated=False) == ending()


@pytest.mark.parametrize(
    ("pieces", "fault"),
    [
        ([text("a"), text("b")], "cut"),
        ([text("a"), text("b")[:20]], "cut"),
        ([opening(), event(b"[DONE]")], "cut"),
        ([], "cut"),
        ([text("a"), chunk({}, "error")], "error_in_reply"),
        ([chunk(error={"message": "no"})], "error_in_reply"),
        ([b'{"object": "error", "message": "no"}'], "error_in_reply"),
        ([b'{"choices": []}'], "invalid_reply"),
        ([b'{"choices": [7]}'], "invalid_reply"),
        ([b"<html>Sign in to the Wi-Fi</html>"], "invalid_reply"),
        ([event(b"nonsense")], "invalid_reply"),
    ],
)
def test_a_reply_that_is_not_complete_is_a_fault(pieces, fault):
    with pytest.raises(BadReply) as raised:
        relay(pieces, stream=True)
    assert raised.value.fault == fault


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        (
            {"prompt_tokens": 1000, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 900}},
            Usage(100, 5, 900),
        ),
        ({"prompt_tokens": 1000, "completion_tokens": 5, "prompt_cache_hit_tokens": 900}, Usage(100, 5, 900)),
        ({"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": 135}, Usage(32, 103, reasoning=94)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, None),
        ({"prompt_tokens": 5, "completion_tokens": -1}, None),
        ({"prompt_tokens": 10**30, "completion_tokens": 1}, None),
    ],
)
def test_usage_is_read_by_token_class(reported, usage):
    assert relay([text("a"), ending(usage=reported)], stream=True)[1].usage == usage


def test_unknown_fields_pass_through_byte_for_byte():
    body = (
        b'{"model":"c","messages":[{"role":"user","content":"\\u00e9"}],"seed":123456789012345678901234567890,"p":1.10}'
    )
    sent = sent_for(body)
    assert sent == body.replace(b'"c"', b'"m"')[:-1] + b',"stream":false}'


def test_half_an_emoji_is_mended_and_its_neighbours_are_not():
    body = rb'{"model":"c","messages":[{"role":"user","content":"\ud83d \ud83d\ude00 \\ud83d \ude00"}]}'
    sent = json.loads(sent_for(body))
    assert sent["messages"][0]["content"] == "\ufffd 😀 \\ud83d \ufffd"


def test_an_image_is_not_estimated_by_its_bytes():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    request = Inbound.chat(model="c", messages=[{"role": "user", "content": [image]}])
    assert 1000 < request.estimate_prompt_tokens() < 1100


@pytest.mark.parametrize(
    ("headers", "wait_ms"),
    [
        ({"retry-after": "135000"}, 135_000_000),
        ({"retry-after": "1.5"}, 1500),
        ({"retry-after": "2", "retry-after-ms": "250"}, 250),
        ({"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 59_000),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-4"}, None),
    ],
)
def test_retry_hints(headers, wait_ms):
    assert retry_after_ms(headers, now_ms=1000) == wait_ms
