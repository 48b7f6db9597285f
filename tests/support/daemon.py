"""The real daemon in the test's own event loop, reached over its socket."""

import json
import os
import socket
from contextlib import asynccontextmanager

import anthropic
import httpx2
import openai
import trio

from omniroute import daemon
from omniroute.base.clock import system_clock
from omniroute.base.folder import Folder
from tests.support.provider import Provider

MESSAGES = [{"role": "user", "content": "Say hello"}]


class Clock:
    """Wall time that a test can move forward."""

    def __init__(self):
        self.ahead_ms = 0

    def __call__(self):
        return system_clock() + self.ahead_ms

    def advance(self, seconds):
        self.ahead_ms += round(seconds * 1000)


class Daemon:
    def __init__(self, nursery, root):
        self.nursery = nursery
        self.folder = Folder(root)
        self.clock = Clock()
        self.port = 0

    async def start(self, environ=None, **options):
        self.folder.create()
        bound = socket.create_server(("127.0.0.1", self.port), backlog=512)
        self.port = bound.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        identity = {"pid": os.getpid(), "host": "127.0.0.1", "port": self.port, "url": self.url, "startedBy": "user"}
        self.folder.daemon_file.write_text(json.dumps(identity))
        self.stopped = trio.Event()

        async def run(*, task_status):
            with bound:
                settings = daemon.Options(self.folder, bound, identity, environ or {}, clock=self.clock, **options)
                await daemon.run(settings, task_status=task_status)
            self.stopped.set()

        self.running = await self.nursery.start(run)
        self.token = self.folder.read_owner_token()
        self.http = self.client(self.token)
        return self

    def client(self, key=None, **headers):
        headers = {**({"authorization": f"Bearer {key}"} if key else {}), **headers}
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx2.AsyncClient(
            base_url=self.url, headers=headers, timeout=20, limits=limits, verify=False, trust_env=False
        )

    def openai(self, key=None):
        return openai.AsyncOpenAI(
            base_url=f"{self.url}/v1", api_key=key or self.token, max_retries=0, http_client=self.client()
        )

    def anthropic(self):
        return anthropic.AsyncAnthropic(base_url=self.url, api_key=self.token, max_retries=0, http_client=self.client())

    async def stop(self):
        self.running.stop()
        await self.stopped.wait()

    async def restart(self, **options):
        await self.stop()
        await self.start(**options)

    async def api(self, method, path, body=None):
        response = await self.http.request(method, f"/api{path}", json=body)
        assert response.is_success, response.text
        return response.json()

    async def tool(self, name, /, **arguments):
        return await self.api("POST", f"/tools/{name}", arguments)

    async def key(self, *scopes, **fields):
        return (await self.api("POST", "/keys", {"name": "test", "scopes": scopes, **fields}))["key"]

    async def enable_mcp(self, transport="streamable-http"):
        await self.api("PATCH", "/settings", {"mcpEnabled": True, "mcpTransport": transport})

    async def audit(self, **filters):
        return (await self.http.get("/api/mcp/audit", params=filters)).json()["entries"]

    async def provider(self, name, *script, prices=(1, 2), **spec):
        """A stand-in provider with one model, `m`."""
        provider = await self.nursery.start(Provider().serve)
        provider.script += script
        await self.api(
            "POST", "/providers", {"name": name, "baseUrl": provider.url, "apiKey": f"sk-secret-of-{name}", **spec}
        )
        if prices:
            await self.api(
                "PATCH", "/models", {"model": f"{name}/m", "inputPrice": prices[0], "outputPrice": prices[1]}
            )
        return provider

    async def dead_provider(self, name):
        await self.api("POST", "/providers", {"name": name, "baseUrl": f"http://127.0.0.1:{closed_port()}/v1"})

    async def combo(self, name, *members, **fields):
        return await self.api("POST", "/combos", {"name": name, "models": members, **fields})

    async def pair(self, *first_script, **spec):
        """The combo `c` of two stand-ins, `a` and `b`."""
        first, second = await self.provider("a", *first_script, **spec), await self.provider("b")
        await self.combo("c", "a/m", "b/m")
        return first, second

    async def three(self, strategy, **config):
        """The combo `c` of three stand-ins: `a` is the dearest and `c` the cheapest."""
        providers = [
            await self.provider(name, prices=(price, price)) for name, price in zip("abc", (30, 20, 10), strict=True)
        ]
        await self.combo("c", "a/m", "b/m", "c/m", strategy=strategy, config=config)
        return providers

    async def who(self, count=1, model="c", **options):
        """The providers that answer so many requests in a row, as one string."""
        return "".join([(await self.chat(model, **options)).headers["x-omniroute-provider"] for _ in range(count)])

    async def chat(self, model="c", headers=None, key=None, **fields):
        headers = {**(headers or {}), **({"authorization": f"Bearer {key}"} if key else {})}
        return await self.http.post(
            "/v1/chat/completions", json={"model": model, "messages": MESSAGES, **fields}, headers=headers
        )

    def open_chat(self, model="c", **fields):
        return self.http.stream(
            "POST", "/v1/chat/completions", json={"model": model, "messages": MESSAGES, "stream": True, **fields}
        )

    async def explain(self, response=None):
        return await self.api("GET", f"/requests/{response.headers['x-request-id'] if response else 'latest'}")

    async def breaker(self, provider):
        return next(each for each in (await self.tool("get_health"))["circuitBreakers"] if each["provider"] == provider)

    def stored_bytes(self):
        return b"".join(file.read_bytes() for file in self.folder.root.rglob("*") if file.is_file())


_held_ports = []


def closed_port():
    """Bound but not listening, so it refuses connections and no other test can take it."""
    _held_ports.append(held := socket.socket())
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


def events_of(response):
    """The data of each server-sent event."""
    lines = [line.removeprefix("data: ") for line in response.text.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def text_of(response):
    if response.headers["content-type"] == "application/json":
        return response.json()["choices"][0]["message"]["content"]
    chunks = [each for each in events_of(response) if isinstance(each, dict)]
    return "".join(choice["delta"].get("content") or "" for each in chunks for choice in each.get("choices", ()))


async def until(condition):
    with trio.fail_after(15):
        while not (found := await result if hasattr(result := condition(), "__await__") else result):
            await trio.sleep(0.01)
    return found


async def at_once(count, function):
    results = []

    async def run():
        results.append(await function())

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(run)
    return results


@asynccontextmanager
async def background(function, *arguments):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(function, *arguments)
        yield nursery
