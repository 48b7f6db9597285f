"""The codecs without a daemon."""

import json
from itertools import pairwise

from omniroute.gateway.reasoning import ReasoningMemory
from omniroute.wire.formats import decoded, prepare, relay_for
from omniroute.wire.inbound import FIELDS, Inbound
from omniroute.wire.reply import Usage
from omniroute.wire.target import Quirks, Target

CALLERS = ("openai", "responses", "anthropic")
KINDS = (*CALLERS, "gemini")


def target(kind, **quirks):
    return Target(kind, "m", Quirks(**quirks), ReasoningMemory().of("caller", kind))


def inbound(format, body):
    return Inbound.of(format, FIELDS.decode(json.dumps({"model": "c", **body})))


def translated(format, kind, body, **quirks):
    return json.loads(prepare(inbound(format, body), target(kind, **quirks)).body)


def new_relay(format, kind, *, stream):
    history = {"input" if format == "responses" else "messages": [{"role": "user", "content": "Hi"}]}
    request = inbound(format, {**history, "stream": stream, "stream_options": {"include_usage": True}})
    decoded(request)
    return relay_for(request, target(kind), {}, "req_1", 0)


def relayed(format, kind, pieces, *, stream):
    """What the caller gets, and the reply as it was read."""
    relay, sent = new_relay(format, kind, stream=stream), b""
    for piece in pieces:
        sent += relay.feed(piece)
        if relay.failure:
            raise relay.failure
    relay.complete()
    return sent + relay.finish(relay.reader.reply.usage or Usage(), estimated=False), relay.reader.reply


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]
