import json
import sqlite3
from contextlib import closing

import pytest
import trio

from tests.support.daemon import MESSAGES

BAD_BODIES = [
    (b"", None),
    (b"{", None),
    (b"[]", None),
    (b'{"model": "\xff", "messages": [{"role": "user"}]}', None),
    (b'{"model": "c", "messages": [{"role": "user", "content": "\xe8as"}]}', None),
    (b'{"model": "c", "messages": ' + b"[" * 200_000, None),
    (b'{"model": "c", "x": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", None),
    ({"messages": MESSAGES}, "model"),
    ({"model": 5, "messages": MESSAGES}, "model"),
    ({"model": "x" * 1000, "messages": MESSAGES}, "model"),
    ({"model": "a/", "messages": MESSAGES}, "model"),
    ({"model": "a/m\r\nx-evil: 1", "messages": MESSAGES}, "model"),
    ({"model": "c"}, "messages"),
    ({"model": "c", "messages": []}, "messages"),
    ({"model": "c", "messages": "Hi"}, "messages"),
    ({"model": "c", "messages": [*MESSAGES, {"content": "Hi"}]}, "messages[1].role"),
    ({"model": "c", "messages": MESSAGES, "stream": "yes"}, "stream"),
]


async def test_a_bad_body_gets_an_openai_error_that_names_the_field(daemon):
    provider, _ = await daemon.pair()
    for body, field in BAD_BODIES:
        response = await daemon.http.post(
            "/v1/chat/completions", content=body if isinstance(body, bytes) else json.dumps(body)
        )
        found = response.json()["error"]
        assert (response.status_code, found["type"], found["param"]) == (400, "invalid_request_error", field), body
        assert response.headers["x-request-id"].startswith("req_")
    assert provider.received == []


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/combos"])
@pytest.mark.parametrize("declared", [True, False])
async def test_a_body_over_the_limit_is_refused(daemon, path, declared):
    async def megabytes():
        for _ in range(65):
            yield b" " * (1 << 20)

    headers = {"content-length": str(65 << 20)} if declared else {}
    assert (await daemon.http.post(path, content=megabytes(), headers=headers)).status_code == 413


async def test_names_that_lead_nowhere_say_what_would_work(daemon):
    await daemon.pair()
    await daemon.tool("switch_combo", comboId="c", active=False)
    for model, words in [("c", "switched off"), ("nope", "a, b"), ("nobody/m", "a, b")]:
        response = await daemon.chat(model)
        assert response.status_code == 404 and words in response.json()["error"]["message"]
    assert (await daemon.http.get("/v1/chat/completions")).status_code == 405
    assert (await daemon.client().get("/.well-known/oauth-authorization-server")).json()["error"]["code"] == "not_found"


async def test_garbage_on_one_connection_harms_no_other(daemon):
    for garbage in (
        b"\x00\xff" * 100,
        b"GET /\xff HTTP/1.1\r\nhost: x\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\xff" * 9,
    ):
        async with await trio.open_tcp_stream("127.0.0.1", daemon.port) as stream:
            await stream.send_all(garbage)
    assert (await daemon.client().get("/healthz")).json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"name": "a/b"}, "name"),
        ({"name": "combo"}, "name"),
        ({"baseUrl": None}, "baseUrl"),
        ({"baseUrl": "localhost:8000"}, "baseUrl"),
        ({"baseUrl": "http://localhost:99999"}, "baseUrl"),
        ({"baseUrl": "http://user:hunter2@localhost/v1"}, "baseUrl"),
        ({"baseUrl": "http://localhost/v1?key=hunter2"}, "baseUrl"),
        ({"apiKey": "hunter2\r\nx-evil: 1"}, "apiKey"),
        ({"apiKey": "sk-omni-hunter2"}, "apiKey"),
        ({"idleTimeout": -1}, "idleTimeout"),
    ],
)
async def test_a_bad_provider_is_refused_by_field(daemon, spec, field):
    response = await daemon.http.post("/api/providers", json={"name": "p", "baseUrl": "http://localhost:1/v1", **spec})
    assert (response.status_code, response.json()["error"]["details"][0]["field"]) == (400, field)
    assert "hunter2" not in response.text and (await daemon.api("GET", "/providers"))["total"] == 0


async def test_while_the_store_fails_nothing_is_changed_or_spent(daemon):
    provider, _ = await daemon.pair()
    with closing(sqlite3.connect(daemon.folder.store, isolation_level=None)) as store:
        store.execute("CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(FAIL, 'disk is full'); END")
        for response in (await daemon.chat(), await daemon.http.delete("/api/combos/c")):
            assert response.status_code == 503 and "disk is full" in response.text
        assert ((await daemon.client().get("/healthz")).json(), provider.received) == ({"status": "storage_fault"}, [])
        store.execute("DROP TRIGGER full")
    assert (await daemon.chat()).status_code == (await daemon.client().get("/healthz")).status_code == 200
