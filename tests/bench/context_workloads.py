"""Workloads on memory and the corpus, through the daemon. The text is Python's standard library."""

import json
import random
import re
import statistics
import sysconfig
import tempfile
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import trio

from omniroute.context import memory
from omniroute.context.database import TextDatabase
from tests.support.daemon import Daemon

from .results import Result, expect

PARTS = ("median", "95th percentile")
RANKINGS = ("words", "hybrid")
QUERIES = 300


def library_lines():
    files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    texts = (each.read_text(errors="replace") for each in files if "site-packages" not in each.parts)
    return [line.strip() for text in texts for line in text.split("\n") if len(line.split()) > 3 and "\0" not in line]


@asynccontextmanager
async def running(folder):
    async with trio.open_nursery() as nursery:
        daemon = await Daemon(nursery, Path(folder, "data")).start()
        await daemon.api("PATCH", "/settings/semantic", {"enabled": False})
        yield daemon
        await daemon.stop()


async def timed(daemon, tool, lines):
    """One to five words in a row, common ones too. The time includes the HTTP call and its audit row."""
    chance, times, found = random.Random(1), [], 0
    for line in chance.sample(lines, QUERIES):
        query, began = " ".join(re.findall(r"\w+", line)[: chance.randint(1, 5)])[:400] or "x", time.perf_counter()
        result = await daemon.tool(tool, query=query)
        times.append((time.perf_counter() - began) * 1000)
        found += bool(result.get("results") or result.get("data", {}).get("count"))
    expect(found > QUERIES * 0.9, "little was found")
    return [Result(statistics.median(times)), Result(statistics.quantiles(times, n=20)[-1])]


def memories(_):
    lines = random.Random(0).sample(library_lines(), 200_000)

    def fill(connection):
        for n in range(100_000):
            content = " ".join(lines[2 * n : 2 * n + 2])
            memory.put(connection, memory.Memory(0, f"m{n}", "owner", "", "factual", f"k{n}", content, "", 0, 0), {})

    async def run(folder):
        async with running(folder) as daemon:
            with closing(TextDatabase(daemon.folder.memories, memory.MIGRATIONS)) as database:
                await database.write(fill)
            return await timed(daemon, "memory_search", lines)

    with tempfile.TemporaryDirectory() as folder:
        return trio.run(run, folder)


def corpus(_):
    lines = library_lines()

    async def run(folder):
        for n in range(10_000):
            (path := Path(folder, f"docs/{n % 100}/{n}.md")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(lines[(start := n * (len(lines) - 100) // 10_000) : start + 100]))
        async with running(folder) as daemon:
            began = time.perf_counter()
            await daemon.api("POST", "/settings/local-corpus", {"rootPath": f"{folder}/docs"})
            while (await daemon.tool("local_corpus_status"))["indexedFiles"] < 10_000:
                await trio.sleep(0.1)
            indexed = time.perf_counter()
            await daemon.tool("local_corpus_search", query="x", refresh=True)
            others = [Result((time.perf_counter() - indexed) * 1000), Result((indexed - began) * 1000)]
            return [*await timed(daemon, "local_corpus_search", lines), *others]

    with tempfile.TemporaryDirectory() as folder:
        return trio.run(run, folder)


def relevance(_):
    """The share of queries whose memory is among the first three. It needs the semantic extra."""
    labelled = json.loads((Path(__file__).parents[1] / "data/memory_queries.json").read_text())["memories"]

    async def share(daemon):
        hits = 0
        for number, (_, query) in enumerate(labelled):
            found = (await daemon.tool("memory_search", query=query, limit=3))["data"]["memories"]
            hits += f"m{number}" in [each["key"] for each in found]
        return Result(100 * hits / len(labelled))

    async def run(folder):
        async with running(folder) as daemon:
            for number, (content, _) in enumerate(labelled):
                await daemon.tool("memory_add", type="factual", key=f"m{number}", content=content)
            by_words = await share(daemon)
            state = await daemon.api("PATCH", "/settings/semantic", {"enabled": True})
            while not state["loaded"]:
                expect(state["installed"] and not state["problem"], "the embedding model is not there")
                await trio.sleep(0.5)
                state = await daemon.api("GET", "/settings/semantic")
            await trio.sleep(3)
            return [by_words, await share(daemon)]

    with tempfile.TemporaryDirectory() as folder:
        return trio.run(run, folder)
