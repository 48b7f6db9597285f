"""Workloads on /v1. They share one running contender, so its memory afterwards shows all of them."""

import secrets
from collections.abc import Callable
from functools import partial

from attrs import frozen

from . import bodies, provider
from .http_client import fetch, parse_json
from .load import apply_load
from .processes import cpu_s, let_settle, rss_mb
from .results import Row, WrongReplyError, attempt, expect


def plain_text(reply):
    return reply.json()["choices"][0]["message"]["content"]


def chat_stream_text(reply):
    *events, last = reply.event_data()
    expect(last == b"[DONE]", f"the stream ended with {bytes(last[:300])}")
    choices = [choice for event in events for choice in parse_json(event)["choices"]]
    expect(any(choice.get("finish_reason") == "stop" for choice in choices), "the stream has no finish reason")
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def messages_stream_text(reply):
    events = [parse_json(data) for data in reply.event_data() if data != b"[DONE]"]
    expect(events[-1]["type"] == "message_stop", f"the stream ended with {events[-1]}")
    return "".join(event["delta"]["text"] for event in events if event["type"] == "content_block_delta")


def median_ms(contender, workload, seconds):
    return timed_load(contender, workload, seconds).median_ms


def requests_per_s(contender, workload, seconds):
    load = timed_load(contender, workload, seconds)
    return load.replies / load.duration_s


def timed_load(contender, workload, seconds):
    warm_up = apply_load(contender, workload, max(1, seconds // 3))
    let_settle(contender.pid)
    # Requests in flight at the deadline are not counted, so a short run would wrong a slow contender.
    ten_rounds_s = 10 * workload.connections * warm_up.duration_s / max(1, warm_up.replies)
    seconds = min(max(seconds, round(ten_rounds_s)), 10 * seconds)
    load = apply_load(contender, workload, seconds)
    expect(load.replies, f"no reply came in {seconds} s; raise --seconds")
    return load


def cpu_ms_per_stream(contender, workload, seconds):
    # Whole streams only: those cut off by a deadline would cost CPU and not be counted.
    rounds = max(1, round(seconds / (len(provider.WORDS) * provider.PACE_S)))
    apply_load(contender, workload, 30, limit=workload.connections)
    let_settle(contender.pid)
    before_s = cpu_s(contender.pid)
    load = apply_load(contender, workload, 30 * rounds, limit=rounds * workload.connections)
    let_settle(contender.pid)
    return (cpu_s(contender.pid) - before_s) * 1e3 / load.replies


UNITS = {median_ms: "median ms", requests_per_s: "requests/s", cpu_ms_per_stream: "CPU ms/stream"}
LAST_WORD = provider.WORDS[-1].strip()


@frozen
class Workload:
    measure: Callable
    connections: int
    build: Callable
    model: str = provider.QUICK_MODEL
    path: str = "/v1/chat/completions"
    read_text: Callable = chat_stream_text
    text: str = provider.STREAMED_TEXT
    marks: tuple = (LAST_WORD, "[DONE]")  # All that is looked for under load, where parsing would cost too much.

    def body(self, contender):
        return self.build(contender.model(self.model))

    def headers(self, contender):
        return contender.headers | ({"anthropic-version": "2023-06-01"} if self.path == "/v1/messages" else {})


PLAIN = {"read_text": plain_text, "text": provider.PLAIN_TEXT, "marks": (provider.PLAIN_TEXT,)}
MESSAGES = {"path": "/v1/messages", "read_text": messages_stream_text, "marks": (LAST_WORD, "message_stop")}
WORKLOADS = {
    "serial": Workload(median_ms, 1, bodies.small_chat, **PLAIN),
    "small": Workload(requests_per_s, 32, bodies.small_chat, **PLAIN),
    "agent": Workload(requests_per_s, 8, bodies.agent_chat),
    "translated": Workload(requests_per_s, 8, bodies.agent_messages, **MESSAGES),
    "paced": Workload(cpu_ms_per_stream, 16, partial(bodies.small_chat, stream=True), provider.PACED_MODEL),
    "agent-large": Workload(requests_per_s, 8, partial(bodies.agent_chat, exchanges=450)),
}
MEMORY_IDLE, MEMORY_AFTER = Row("memory: idle", "MB"), Row("memory: after the workloads", "MB")


def rows(names):
    return [*(Row(name, UNITS[WORKLOADS[name].measure]) for name in names), MEMORY_IDLE, MEMORY_AFTER]


def check(contender, workload):
    """Send one request, read its reply in full, and return the request's size."""
    body = workload.body(contender).replace(bodies.SLOT, secrets.token_hex(4).encode())
    reply = fetch(contender.port, "POST", workload.path, body, workload.headers(contender)).require(200)
    try:
        text = workload.read_text(reply)
    except (LookupError, TypeError, ValueError):
        raise WrongReplyError(f"a reply of the wrong shape: {bytes(reply.body[:300])}") from None
    expect(text == workload.text, f"a reply with the wrong text: {text!r:.300}")
    return len(body)


def run_workload(contender, workload, seconds, provider_port):
    let_settle(contender.pid)
    sent = check(contender, workload)
    # A gateway that trims the conversation is not doing the same job. The allowance covers a renamed model.
    arrived = fetch(provider_port, "GET", "/last-size").json()
    expect(arrived > 0.9 * sent - 50, f"only {arrived} of {sent} bytes reached the provider")
    return workload.measure(contender, workload, seconds)


def warm_up_runtime(contender, seconds):
    check(contender, WORKLOADS["small"])  # A flood of failures would open a breaker and hide their cause.
    apply_load(contender, WORKLOADS["small"], 2 * seconds)  # Node's compiler needs about 10 s of load.


def run(contender, names, seconds, provider_port):
    """One result for each of `rows(names)`."""
    let_settle(contender.pid)
    idle = attempt(rss_mb, contender.pid)
    attempt(warm_up_runtime, contender, seconds)
    results = [attempt(run_workload, contender, WORKLOADS[name], seconds, provider_port) for name in names]
    return [*results, idle, attempt(lambda: rss_mb(contender.pid))]
