"""The targets for what comes over the wire."""

import json
import re
from contextlib import suppress
from random import Random

from attrs import evolve

from omniroute.base import clock, jsonio
from omniroute.base.errors import Refusal
from omniroute.gateway.guardrails.replies import ReplyMask
from omniroute.wire.formats import prepare, relay_for, tidied
from omniroute.wire.inbound import FIELDS, Inbound
from omniroute.wire.provider_errors import LONGEST_HINT_MS, read_error_body, retry_after_ms
from omniroute.wire.quota import read_quotas
from omniroute.wire.remedies import remedy
from omniroute.wire.reply import BadReply, Usage
from omniroute.wire.sse import SseParser, encode_frames
from omniroute.wire.target import Draft, Unfit
from tests.support.codecs import CALLERS, KINDS, cut, inbound, relayed, target

NOW_MS = 1_800_000_000_000
_ODD_QUIRKS = {"call_ids": "[a-zA-Z0-9]{9}", "needs_reasoning": True, "no_user_after_tool": True, "signatures": False}
_ODD_QUIRKS |= {"thinking": "adaptive", "system_turns": False, "billing_block": False, "cache_markers": True}
_MADE_UP_ID = re.compile(rb"call_[0-9a-f]{24}")


def pieces_of(data, random):
    return cut(data, [random.randrange(len(data) + 1) for _ in range(random.choice((1, 4, 30)))])


def frames_of(pieces):
    parser = SseParser()
    return [frame for piece in pieces for frame in parser.feed(piece)] + parser.close(), parser.stray


def sse(text):
    data = text.encode()
    frames, _ = whole = frames_of([data])
    assert frames_of(pieces_of(data, Random(data))) == whole
    assert frames_of([encode_frames(frames)])[0] == [(name or None, each.replace(b"\n", b" ")) for name, each in frames]


def request(format, body):
    with suppress(Refusal):
        asked = Inbound.of(format, jsonio.decode(FIELDS, json.dumps(body).encode()))
        asked.opening_words(), asked.prefix(), asked.marks_cache(), asked.choices(), asked.thinking_tokens()
        assert asked.estimate_prompt_tokens() >= 0 and asked.fewest_prompt_tokens() >= 0
        for kind in KINDS:
            odd = evolve(target(kind, **_ODD_QUIRKS), max_output_tokens=2000, needs_limit=True)
            for each in filter(None, (target(kind), odd, tidied(asked, odd))):
                with suppress(Unfit):
                    assert isinstance(json.loads(prepare(asked, each).body), dict)


def _outcome(format, kind, pieces, stream):
    try:
        return _MADE_UP_ID.sub(b"call_", relayed(format, kind, pieces, stream=stream)[0])
    except BadReply as bad:
        return bad.fault


def reply(kind, said):
    """In a list, a string is sent as it is, and anything else as an event."""
    events = said if isinstance(said, list) else [json.dumps(said)]
    text = "".join(each if isinstance(each, str) else f"data: {json.dumps(each)}\n\n" for each in events)
    data = text.encode(errors="replace")
    pieces = pieces_of(data, Random(data))
    for format in CALLERS:
        for stream in (True, False):
            sent = _outcome(format, kind, [data], stream)
            assert _outcome(format, kind, pieces, stream) == sent
            if isinstance(sent, bytes):
                mask = ReplyMask(format, signed_thoughts=False)
                for each in (sent, mask.stream(sent) if stream else mask.whole(sent)):
                    frames, stray = frames_of([each]) if stream else ([(None, each)], b"")
                    assert frames and not stray
                    assert all(data == b"[DONE]" or isinstance(json.loads(data), dict) for _, data in frames)


def vectors(said):
    for kind in ("openai", "gemini"):
        for encoding in ("float", "base64"):
            asked = inbound("embeddings", {"input": "a", "encoding_format": encoding})
            relay = relay_for(asked, target(kind), {}, "req_1", 0)
            with suppress(BadReply):
                relay.feed(json.dumps(said).encode())
                relay.complete()
                json.loads(relay.finish(Usage(), estimated=False))


def error(headers, body):
    found = read_error_body((body if isinstance(body, str) else json.dumps(body)).encode(errors="replace"))
    found.message.encode()
    for hint in (found.retry_after_ms, retry_after_ms(headers, NOW_MS)):
        assert hint is None or 0 <= hint <= LONGEST_HINT_MS
    for quota in read_quotas(headers, NOW_MS):
        assert 0 <= quota.left <= 1 and clock.iso(quota.until_ms)
    for kind in KINDS:
        remedy(found.message, target(kind), Draft({"max_tokens": 32000, "seed": 1}, output_limit=32000))
