"""What the daemon holds: under many slow streams at once, and over a long run of mixed requests.

A slow stream is a Chat request through a combo, under a budget, whose provider sends one word a second. Its client
reads each word as it comes. The streams open over 10 s and then all run for 15 s.
`/healthz` is asked every 10 ms, on a new connection each time, from the first stream on.
"""

import os
import resource
import selectors
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from . import bodies, provider
from .http_client import Connection, fetch, request_head
from .processes import let_settle, rss_mb
from .results import Result, expect

STREAMS = 1000
OPEN_OVER_S, HOLD_S = 10, 15
CHAT = "/v1/chat/completions"
PROMPTS = {
    "small": partial(bodies.small_chat, stream=True),
    "50kb": partial(bodies.agent_chat, exchanges=2),
    "290kb": bodies.agent_chat,
}
SLOW_PARTS = ("MB before", "MB at the peak", "/healthz median ms", "/healthz p99 ms", "/healthz worst ms")

REQUESTS = int(os.environ.get("BENCH_REQUESTS", "500000"))
CLIENTS = 8
FLAT_PARTS = tuple(f"after {REQUESTS * tenth // 10:,}" for tenth in range(11))


def add_models(product):
    for model in provider.UNLISTED_MODELS:
        product.cli("models", "set", f"standin/{model}", "--input-price", "1", "--output-price", "2")
        product.cli("combos", "create", product.model(model), f"standin/{model}")


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def health_times_ms(port, until):
    times = []
    while (began := time.monotonic()) < until:
        fetch(port, "GET", "/healthz").require(200)
        times.append((time.monotonic() - began) * 1000)
        time.sleep(0.01)
    return times


def slow_streams(size, product):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    add_models(product)
    template, pid = PROMPTS[size](product.model(provider.SLOW_MODEL)), product.pid
    head = request_head("POST", CHAT, product.port, product.headers)
    let_settle(pid)
    before_mb, began, heard = rss_mb(pid), time.monotonic(), []
    until = began + OPEN_OVER_S + HOLD_S
    with ExitStack() as held, ThreadPoolExecutor(1) as prober, selectors.DefaultSelector() as selector:
        probing = prober.submit(health_times_ms, product.port, until)
        while (now := time.monotonic()) < until:
            if len(heard) < STREAMS * min(1, (now - began) / OPEN_OVER_S):
                client = held.enter_context(closing(Connection(product.port))).socket
                body = template.replace(bodies.SLOT, b"%d" % len(heard))
                client.sendall(head + b"%d\r\n\r\n" % len(body) + body)
                heard.append(bytearray())
                selector.register(client, selectors.EVENT_READ, heard[-1])
            for key, _ in selector.select(0.002):
                key.data.extend(data := key.fileobj.recv(1 << 16))
                expect(data, f"a stream was closed: {bytes(key.data[-300:])}")
        times = probing.result()
    worst = min(heard, key=lambda stream: stream.count(b"word"))
    expect(len(heard) == STREAMS and worst.count(b"word") >= HOLD_S - 5, f"a stream fell behind: {bytes(worst[-300:])}")
    p99_ms = statistics.quantiles(times, n=100)[-1]
    return [Result(value) for value in (before_mb, peak_mb(pid), statistics.median(times), p99_ms, max(times))]


def mixed_request(product, number):
    """The path, the body and the right status. Each opens a conversation of its own."""
    text = f"Conversation {number}. " + "Say hello. " * 50
    messages, quick = [{"role": "user", "content": text}], product.model(provider.QUICK_MODEL)
    tools = [{"name": "tool_0", "input_schema": {"type": "object"}}]
    match number % 10:
        case 0:
            return CHAT, {"model": product.model(provider.BROKEN_MODEL), "messages": messages}, 400
        case 1:
            return CHAT, {"model": f"standin/made-up-{number}", "messages": messages}, 402
        case 2 | 3:
            return "/v1/responses", {"model": quick, "input": text}, 200
        case 4:
            model = product.model(provider.TOOL_MODEL)
            return "/v1/messages", {"model": model, "max_tokens": 500, "tools": tools, "messages": messages}, 200
        case 5:
            return "/api/tools/omniroute_list_combos", {}, 200
        case 6:
            return CHAT, {"model": quick, "messages": messages, "stream": True}, 200
        case 7:
            return CHAT, {"model": quick, "messages": messages, "temperature": 0}, 200
    return CHAT, {"model": quick, "messages": messages}, 200


def send_mixed(product, numbers):
    with closing(Connection(product.port)) as connection:
        for number in numbers:
            path, fields, status = mixed_request(product, number)
            reply = connection.request("POST", path, bodies.encode(**fields), product.headers)
            expect(reply.status == status, f"request {number} got {reply.status}: {bytes(reply.body[:300])}")


def flat_memory(product):
    """Resident memory at each tenth of `BENCH_REQUESTS` requests."""
    add_models(product)
    figures = [rss_mb(product.pid)]
    with ThreadPoolExecutor(CLIENTS) as clients:
        for tenth in range(10):
            numbers = range(REQUESTS * tenth // 10, REQUESTS * (tenth + 1) // 10)
            list(clients.map(partial(send_mixed, product), [numbers[each::CLIENTS] for each in range(CLIENTS)]))
            figures.append(rss_mb(product.pid))
    return [Result(figure) for figure in figures]
