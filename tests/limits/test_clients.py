"""Slow, stalled and numerous clients, on real sockets."""

import json
import resource
import sys

import pytest
import trio

from omniroute.gateway import attempt
from omniroute.web import asgi, connection, listener
from omniroute.web.api import sockets
from tests.support.daemon import MESSAGES, Daemon, until
from tests.support.provider import HANG, Reply, ending, text, whole

UPGRADE = (
    "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\nsec-websocket-key: "
    + "A" * 22
    + "==\r\n"
)
HEALTH = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"


def head(line, key="", length=0, more=""):
    headers = f"host: localhost\r\nauthorization: Bearer {key}\r\ncontent-length: {length}\r\n{more}"
    return f"{line} HTTP/1.1\r\n{headers}\r\n".encode()


@pytest.fixture
async def connect():
    streams = []

    async def connect(port, data=b""):
        streams.append(await trio.open_tcp_stream("127.0.0.1", port))
        await streams[-1].send_all(data)
        return streams[-1]

    yield connect
    for stream in streams:
        stream.socket.close()


async def until_closed(stream, *, trickle=b""):
    heard = b""
    with trio.fail_after(10):
        try:
            while True:
                with trio.move_on_after(0.02):
                    if not (data := await stream.receive_some()):
                        return heard
                    heard += data
                await stream.send_all(trickle)
        except trio.BrokenResourceError:
            return heard


@pytest.mark.parametrize(("first", "trickle"), [(b"", b""), (b"GET /", b"a"), (HEALTH + b"GET /", b"a")])
async def test_a_head_that_never_comes_whole_loses_its_connection(daemon, connect, monkeypatch, first, trickle):
    monkeypatch.setattr(connection, "HEAD_WITHIN_S", 0.1)
    heard = await until_closed(await connect(daemon.port, first), trickle=trickle)
    assert heard.count(b"HTTP/1.1") == first.count(HEALTH)


async def test_only_an_idle_connection_times_out(daemon, connect, monkeypatch):
    await daemon.pair(Reply([0.5, *whole().parts]))
    monkeypatch.setattr(connection, "HEAD_WITHIN_S", 0.3)
    monkeypatch.setattr(connection, "KEEP_ALIVE_S", 0.05)
    body = json.dumps({"model": "c", "messages": MESSAGES}).encode()
    stream = await connect(daemon.port, HEALTH + head("POST /v1/chat/completions", daemon.token, len(body)) + body)
    assert (await until_closed(stream)).count(b"HTTP/1.1 200") == 2


@pytest.mark.parametrize(
    ("path", "keyed", "status"),
    [("/v1/messages", True, 408), ("/api/combos", True, 408), ("/dashboard", False, 408), ("/v1/messages", False, 401)],
)
async def test_a_body_that_trickles_is_given_up(daemon, connect, monkeypatch, path, keyed, status):
    monkeypatch.setattr(asgi, "BODY_PAUSE_S", 0.1)
    monkeypatch.setattr(asgi, "LINGER_S", 0.1)
    stream = await connect(daemon.port, head(f"POST {path}", daemon.token * keyed, 100_000))
    assert (await until_closed(stream, trickle=b" ")).startswith(b"HTTP/1.1 %d" % status)


async def test_a_websocket_that_says_no_hello_is_closed(daemon, connect, monkeypatch):
    monkeypatch.setattr(sockets, "HELLO_WITHIN_S", 0.1)
    heard = await until_closed(await connect(daemon.port, head("GET /api/mcp/attach", more=UPGRADE)))
    assert b"did not introduce itself" in heard


async def test_a_websocket_with_an_endless_hello_is_closed(daemon, connect):
    stream = await connect(daemon.port, head("GET /api/mcp/attach", more=UPGRADE))
    assert (await stream.receive_some()).startswith(b"HTTP/1.1 101")
    with pytest.raises(trio.BrokenResourceError):
        await stream.send_all(b"\x82\xff" + (60 << 20).to_bytes(8) + bytes(30 << 20))


async def test_a_pipelining_client_that_never_reads_leaves_nothing_behind(daemon, connect, monkeypatch):
    def served():
        nurseries = trio.lowlevel.current_root_task().child_nurseries
        for nursery in nurseries:
            nurseries += [child for task in nursery.child_tasks for child in task.child_nurseries]
        return [task for nursery in nurseries for task in nursery.child_tasks if task.name.endswith("Listener._serve")]

    monkeypatch.setattr(connection, "STALLED_SEND_S", 0.1)
    await daemon.pair(Reply([text("x" * 1_000_000)] * 60 + [ending()]))
    body = json.dumps({"model": "c", "stream": True, "messages": MESSAGES}).encode()
    await until(lambda: not served())
    await connect(daemon.port, head("POST /v1/chat/completions", daemon.token, len(body)) + body + HEALTH * 1000)
    await until(served)
    await until(lambda: not served())


async def test_an_offer_of_http2_is_answered_over_http1(daemon, connect):
    offer = "connection: upgrade, http2-settings, close\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
    reply = await until_closed(await connect(daemon.port, head("GET /healthz", more=offer)))
    assert reply.startswith(b"HTTP/1.1 200") and b'"ok"' in reply


async def test_a_body_that_nobody_takes_is_left_with_its_sender(daemon, connect):
    await daemon.provider("a", Reply([HANG]))
    stream = await connect(daemon.port, head("GET /v1/models", daemon.token, 60 << 20))
    with trio.move_on_after(0.5) as held_back:
        await stream.send_all(bytes(60 << 20))
    assert held_back.cancelled_caught


async def test_large_bodies_share_a_total_and_small_ones_still_pass(daemon, monkeypatch):
    async def undeclared():
        yield b" " * 600_000

    monkeypatch.setattr(asgi, "MAX_HELD_BYTES", 1 << 20)
    go_on, large = trio.Event(), [{"role": "user", "content": "x" * 600_000}]
    await daemon.pair(Reply([text("Hel"), go_on, ending()]))
    await daemon.enable_mcp()
    async with daemon.open_chat(messages=large) as running:
        for path, key in (("/v1/messages", "type"), ("/api/combos", "error"), ("/mcp", "jsonrpc")):
            for content in (b" " * 600_000, undeclared()):
                refused = await daemon.http.post(path, content=content)
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
                assert key in refused.json() and "limit of 1 MiB" in refused.text
        assert (await daemon.chat()).status_code == 200
        go_on.set()
        await running.aread()
    assert (await daemon.chat(messages=large)).status_code == 200


async def test_past_the_limit_on_connections_only_health_answers(tmp_path, nursery, connect, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    monkeypatch.setattr(listener, "YIELDS_AFTER_S", 1000)
    daemon = await Daemon(nursery, tmp_path / "data").start()
    oldest, *_ = [await connect(daemon.port) for _ in range(3)]
    refused = await daemon.chat()
    assert (refused.status_code, refused.headers["retry-after"], refused.headers["connection"]) == (503, "1", "close")
    assert (await daemon.http.get("/healthz")).status_code == 200
    monkeypatch.setattr(listener, "YIELDS_AFTER_S", 0)
    assert (await daemon.http.get("/v1/models")).status_code == 200
    assert await until_closed(oldest) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_the_daemon_outlives_running_out_of_descriptors(shell, connect):
    async with shell.spawn("serve") as talk:
        await until(lambda: (shell.daemon or {}).get("port"))
        port, pid = shell.daemon["port"], talk.process.pid
        assert b" 200 " in await (await connect(port, HEALTH)).receive_some()
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        waiting = await connect(port, HEALTH)
        with trio.move_on_after(0.2) as unanswered:
            await waiting.receive_some()
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
        assert unanswered.cancelled_caught and b" 200 " in await waiting.receive_some()


async def test_a_reply_too_large_to_keep_is_served_and_not_cached(daemon, monkeypatch):
    monkeypatch.setattr(attempt, "MAX_RECORDED_BYTES", 100)
    first, _ = await daemon.pair()
    for _ in range(2):
        response = await daemon.chat(temperature=0, headers={"idempotency-key": "k"})
        assert response.json()["choices"][0]["message"]["content"] == "Hello"
    assert len(first.received) == 2
