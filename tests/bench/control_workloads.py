"""Workloads on the MCP server and the CLI. Each gets a fresh contender and returns one result a row."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.util import find_spec

from attrs import frozen

from . import (
    compression_workloads,
    context_workloads,
    dashboard_workloads,
    endurance_workloads,
    gateway_workloads,
    guardrail_workloads,
    history_workloads,
    plugin_workloads,
    storage_workloads,
    sweep,
)
from .http_client import Connection
from .mcp_client import HttpClient, StdioClient
from .processes import let_settle, rss_mb
from .results import Result, Row, attempt, expect
from .tool_calls import TOOLS, time_tools

LAUNCHES = 5
SESSIONS = 1000
COMMANDS = ("--help", "status", "combos list", "explain")


def median_of_launches(measure, *args):
    return statistics.median(measure(*args) for _ in range(LAUNCHES))


def attach_s(contender):
    start = time.perf_counter()
    with closing(StdioClient(contender)) as client:
        client.initialize()
        expect(client.tool_names(), "tools/list is empty")
        return time.perf_counter() - start


def cold_start_s(product):
    product.stop()
    return attach_s(product)


def command_s(product, command):
    start = time.perf_counter()
    expect(product.cli(*command.split()), f"`omniroute {command}` printed nothing")
    return time.perf_counter() - start


def connect_over_http(product):
    product.cli("mcp", "enable", "--transport", "streamable-http")
    return closing(Connection(product.port))


def stdio_call(contender):
    with closing(StdioClient(contender)) as client:
        return time_tools(client, contender)


def http_call(product):
    with connect_over_http(product) as connection:
        return time_tools(HttpClient(connection, product.headers), product)


def attach(contender):
    return [Result(median_of_launches(attach_s, contender))]


def cold_start(product):
    return [Result(median_of_launches(cold_start_s, product))]


def idle_memory(product):
    product.stop()  # Measure an everyday start, not the daemon that was just configured.
    with closing(StdioClient(product)) as client:
        client.initialize()
        client.tool_names()
        let_settle(product.pid)
        return [Result(rss_mb(product.pid))]


def sessions(product):
    with connect_over_http(product) as connection:
        first, *others = [HttpClient(connection, product.headers) for _ in range(1 + SESSIONS)]
        first.initialize()  # Whatever loads on first use is not a cost of each session.
        let_settle(product.pid)
        before_mb = rss_mb(product.pid)
        for client in others:
            client.initialize()
        added_mb = rss_mb(product.pid) - before_mb
        for client in others:  # Evicted sessions would look cheap.
            client.request("ping", {})
        return [Result(added_mb)]


def cli(product):
    gateway_workloads.check(product, gateway_workloads.WORKLOADS["serial"])  # Gives `explain` a request.
    return [attempt(median_of_launches, command_s, product, command) for command in COMMANDS]


@frozen
class Workload:
    run: Callable
    unit: str
    parts: tuple = ()
    peers: tuple = ()

    def rows(self, name):
        return [Row(f"{name}: {part}", self.unit) for part in self.parts] or [Row(name, self.unit)]


WORKLOADS = {
    "stdio-call": Workload(stdio_call, "median ms", TOOLS, peers=("original",)),
    "http-call": Workload(http_call, "median ms", TOOLS),
    "attach": Workload(attach, "s", peers=("original",)),
    "cold-start": Workload(cold_start, "s"),
    "idle-memory": Workload(idle_memory, "MB"),
    "sessions": Workload(sessions, f"MB/{SESSIONS}"),
    "cli": Workload(cli, "s", COMMANDS),
    "decision": Workload(history_workloads.decision, "median ms", history_workloads.DECISION_PARTS),
    "large-log": Workload(history_workloads.large_log, "ms", history_workloads.LOG_PARTS),
    **{
        f"slow-streams-{size}": Workload(
            partial(endurance_workloads.slow_streams, size), "MB or ms", endurance_workloads.SLOW_PARTS
        )
        for size in endurance_workloads.PROMPTS
    },
    "flat-memory": Workload(endurance_workloads.flat_memory, "MB", endurance_workloads.FLAT_PARTS),
    "dashboard": Workload(dashboard_workloads.pages, "median ms", dashboard_workloads.PARTS),
    "sweep": Workload(sweep.workload, "ms", sweep.PARTS),
    "disk": Workload(storage_workloads.disk, "bytes a request"),
    "huge-log": Workload(storage_workloads.huge_log, "", storage_workloads.HUGE_PARTS),
    "compress": Workload(compression_workloads.throughput, "MB/s", compression_workloads.SIZES),
    "compress-history": Workload(compression_workloads.history, "ms", compression_workloads.HISTORY_PARTS),
    "guardrails": Workload(guardrail_workloads.history, "ms", guardrail_workloads.PARTS),
    "guardrail-rates": Workload(guardrail_workloads.rates, "%", guardrail_workloads.RATES),
    "plugin-hook": Workload(plugin_workloads.hook, "median ms", plugin_workloads.PARTS),
    "memory": Workload(context_workloads.memories, "ms", context_workloads.PARTS),
    "corpus": Workload(context_workloads.corpus, "ms", (*context_workloads.PARTS, "rescan", "first index")),
}
if find_spec("onnxruntime"):
    WORKLOADS["relevance"] = Workload(context_workloads.relevance, "% in the first three", context_workloads.RANKINGS)
