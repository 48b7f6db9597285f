"""A real daemon under a probe, with state and inputs of a given scale. Every outside service is a stand-in."""

import json
import resource
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

import httpx2
import trio
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from omniroute.providers.proxy_pool import PAGE
from tests.support.cloud import Cursor, Jules
from tests.support.daemon import Daemon
from tests.support.every_tool import set_the_stage
from tests.support.processes import Shell
from tests.support.provider import Reply, hello, json_reply
from tests.support.services import page, serve, set_up

from .history_workloads import grow
from .processes import answers, free_port, let_settle

PROVIDERS, COMBOS, KEYS, REQUESTS, MEMORIES, NOTES, LISTED, TEXT_BYTES = 10, 20, 20, 10_000, 100, 50, 300, 20_000
"""At a scale of 1."""
MODELS_EACH = 20
STRATEGIES = ("priority", "round-robin", "weighted", "cost-optimized", "auto")


class Timing(NamedTuple):
    cpu_ms: float
    hold_ms: float
    where: str


class Stage(Daemon):
    def __init__(self, nursery, home, scale):
        super().__init__(nursery, home / "data")
        self.home, self.scale, self.chance, self.port = home, scale, Random(scale), free_port()
        self.url, self.shell = f"http://127.0.0.1:{self.port}", Shell(home / "data")
        self.words = ["".join(self.chance.choices("etaoinshrdlucm", k=self.chance.randint(2, 9))) for _ in range(5000)]
        self.timings, self.signer = {}, Ed25519PrivateKey.generate()

    @asynccontextmanager
    async def serving(self):
        (notes := self.home / "holds").write_text("")
        command = [sys.executable, "-m", "tests.bench.sweep_probe", "serve", "--port", str(self.port)]
        options = {"env": self.shell.environ | {"HOLDS": str(notes)}, "cwd": Path(__file__).parents[2]}
        self.process = await trio.lowlevel.open_process(
            [*command, "--log-level", "error"], stdout=subprocess.DEVNULL, **options
        )
        try:
            with trio.fail_after(60):
                while not answers(self.port, "/healthz"):
                    await trio.sleep(0.1)
            await trio.to_thread.run_sync(let_settle, self.process.pid)
            self.token = self.folder.read_owner_token()
            headers = {"authorization": f"Bearer {self.token}"}
            async with httpx2.AsyncClient(
                base_url=self.url, headers=headers, timeout=300, trust_env=False
            ) as self.http:
                with notes.open() as self.holds:
                    yield
        finally:
            self.process.terminate()
            with trio.CancelScope(shield=True):
                await self.process.wait()

    def cpu_ms(self):
        """Of all the daemon's threads, and of the commands that have ended."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        daemon_clock = ~self.process.pid << 3 | 2  # What clock_getcpuclockid gives on Linux.
        return 1000 * (time.clock_gettime(daemon_clock) + ended.ru_utime + ended.ru_stime)

    async def time(self, name, action, times=1):
        """Keeps the least CPU time and the longest hold, so a first use shows in the hold alone."""
        self.holds.read()
        spent = []
        while len(spent) < times and sum(spent[1:]) < 500:
            before = self.cpu_ms()
            result = await action()
            await trio.sleep(0.003)
            spent.append(self.cpu_ms() - before)
        holds = [(float(ms), where) for ms, _, where in (line.rstrip().partition(" ") for line in self.holds)]
        self.timings[name] = Timing(min(spent), *max(holds, default=(0, "")))
        return result

    def text(self, size=None):
        size, lines = size or TEXT_BYTES * self.scale, range((size or TEXT_BYTES * self.scale) // 60 + 1)
        return "".join(f"{' '.join(self.chance.choices(self.words, k=10))} {line}.\n" for line in lines)[:size]

    def messages(self):
        turns = range(20 * self.scale + 1)
        return [{"role": ("user", "assistant")[turn % 2], "content": self.text(1000)} for turn in turns]

    def members(self, count):
        every = [f"p{p}/model-{m}" for p in range(PROVIDERS * self.scale) for m in range(MODELS_EACH)]
        return self.chance.sample(every, count)

    def proxies(self):
        return "\n".join(f"http://192.0.2.{n % 250 + 1}:{1000 + n}" for n in range(LISTED * self.scale))

    def radar(self, day):
        """A feed and its signature."""
        model = {"displayName": "M", "freeType": "recurring-daily", "provider": "p0"}
        model["budget"] = {"kind": "per_model", "tokensPerMonth": 5}
        model["capabilities"] = {"tools": True, "vision": False, "thinking": False}
        models = [model | {"modelId": f"model-{n}"} for n in range(LISTED * self.scale)]
        feed = {"feed": "omniroute-radar", "schemaVersion": 1, "version": f"2027.01.{day:02}.1", "models": models}
        return (body := json.dumps(feed).encode()), b64encode(self.signer.sign(body)).decode()

    async def fill(self):
        async with self.serving():
            await set_the_stage(self, self.home)
            await self._add_outside_lists()
            await self._add_set_up()
            for number in range(MEMORIES * self.scale):
                await self.tool("memory_add", type="factual", key=f"k{number}", content=self.text(400))
        for folder in ("documents", "vault"):
            for number in range(NOTES * self.scale):
                (self.home / folder / f"{number}.md").write_text(self.text(3000))
        await trio.to_thread.run_sync(trio.run, grow, self.folder.store, REQUESTS * self.scale)

    async def _add_outside_lists(self):
        await set_up(self, "jules", Jules())
        self.cursor = await set_up(self, "cursor-cloud", Cursor())
        self.peer = await serve(self, json_reply({"entries": [{"apiKeyId": "k", "score": 1}] * 10 * self.scale}))
        self.site = (await serve(self, page("<p>" + self.text().replace("\n", "</p><p>")))).origin
        await self.api("PATCH", "/settings/fetch", {"allowedHosts": [self.site.removeprefix("http://")]})
        price = {"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6}
        listed = range(LISTED * self.scale)
        prices = {f"p{n // 30}/model-{n % 30}": price | {"litellm_provider": f"p{n // 30}"} for n in listed}
        proxies = [{"url": url, "protocol": "http"} for url in self.proxies().split()]
        feed, signature = self.radar(2)
        settings = {
            "priceSource": (await serve(self, json_reply(prices))).url,
            "proxyFeedUrl": (await serve(self, json_reply({"total": PAGE, "proxies": proxies}))).origin,
            "radarUrl": (await serve(self, Reply([feed], headers={"x-omniroute-feed-signature": signature}))).origin,
            "radarPublicKey": self.signer.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
        }
        await self.api("PATCH", "/settings", settings | {"radarPublicKey": settings["radarPublicKey"].decode()})
        await self.api("POST", "/proxies/import", {"text": self.proxies()})
        feed, signature = self.radar(1)
        (await self.http.post("/api/radar/import", content=feed, params={"signature": signature})).raise_for_status()

    async def _add_set_up(self):
        """Every tenth provider has a preset, and so bundled prices. Each lists six models more than are declared."""
        listing = json_reply({"data": [{"id": f"model-{number}"} for number in range(MODELS_EACH + 6)]})
        vectors = json_reply({"data": [{"index": 0, "embedding": [0.5] * 1536}], "usage": {"prompt_tokens": 9}})
        replies = {"/v1/models": listing, "/v1/embeddings": vectors}
        self.upstream = (await serve(self, lambda received: replies.get(received.path) or hello(received))).url
        names, combos = [f"p{n}" for n in range(PROVIDERS * self.scale)], [f"c{n}" for n in range(COMBOS * self.scale)]
        document = {
            "providers": {
                name: {"baseUrl": self.upstream, "kind": "openai", "preset": "groq" if name[-1] == "0" else None}
                for name in names
            },
            "models": {
                target: {"inputPrice": self.chance.randint(1, 30), "outputPrice": 40}
                for target in self.members(len(names) * MODELS_EACH)
            },
            "combos": {
                name: {"models": self.members(5), "strategy": self.chance.choice(STRATEGIES)} for name in combos
            },
        }
        await self.api("POST", "/config", {"document": document})
        for number in range(KEYS * self.scale):
            key = await self.key("execute:completions", name=f"key{number}")
            (await self.chat(self.chance.choice(combos), key=key)).raise_for_status()
            await self.api("PATCH", f"/keys/key{number}", {"dailyUsageLimitUsd": 1000})
