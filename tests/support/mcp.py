"""MCP clients over HTTP, and the contract that tools answer to."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.processes import initialize, tool_call

CONTRACT = {
    tool["name"]: tool for tool in json.loads((Path(__file__).parents[1] / "data/tool_contract.json").read_text())
}
"""The names, scopes, inputs and result shapes that clients of the TypeScript OmniRoute rely on."""
# Its install only ever plans. Ours writes the files, and says so.
CONTRACT["omniroute_github_skills_install"]["output"]["results"][0]["action"] += "|installed"


@asynccontextmanager
async def official_client(daemon, key=None, path="/mcp", mode="legacy"):
    key = key or daemon.token
    async with daemon.client(key) as http:
        transport = streamable_http_client(daemon.url + path, http_client=http)
        if mode == "sse":
            transport, mode = sse_client(f"{daemon.url}/api/mcp/sse", {"authorization": f"Bearer {key}"}), "legacy"
        async with Client(transport, mode=mode) as client:
            yield client


class Session:
    """Streamable HTTP by hand, for what an SDK would hide."""

    def __init__(self, http, path="/mcp"):
        self.http, self.path, self.headers = http, path, {}

    async def open(self, version="2025-06-18"):
        opened = await self.post(initialize(version))
        assert opened.json()["result"]["protocolVersion"] == version
        self.headers = {"mcp-session-id": opened.headers["mcp-session-id"]}
        return self

    async def post(self, message, **headers):
        return await self.http.post(self.path, json=message, headers=self.headers | headers)

    async def call(self, name, /, **arguments):
        return (await self.post(tool_call(name, **arguments))).json()["result"]

    def listen(self):
        return self.http.stream("GET", self.path, headers=self.headers)


def misfit(value, shape, path="result"):
    """Where a value departs from a shape of the contract, if anywhere. Unknown may always be null."""
    match shape:
        case {"$oneOf": choices}:
            misfits = [misfit(value, choice, path) for choice in choices]
            return all(misfits) and " or ".join(misfits)
        case _ if value is None:
            return None
        case {"$relay": _}:
            return None
        case dict() if isinstance(value, dict):
            if "*" in shape:
                shape = dict.fromkeys(value, shape["*"])
            fields = {name.rstrip("?"): part for name, part in shape.items() if name != "..."}
            if absent := [name for name in fields if name in shape and name not in value]:
                return f"{path} lacks {absent}"
            return next(
                filter(None, (misfit(value.get(name), fields[name], f"{path}.{name}") for name in fields)), None
            )
        case list() if isinstance(value, list):
            return next(filter(None, (misfit(item, shape[0], f"{path}[]") for item in value if shape)), None)
        case str() if _fits(value, shape):
            return None
    return f"{path} is {value!r}, not {shape}"


def _fits(value, shape):
    if shape.startswith("enum:"):
        return value in shape[5:].split("|")
    kinds = {"string": str, "number": int | float, "epoch_ms": int, "boolean": bool, "object": dict, "null": type(None)}
    literals = {"true": True, "false": False}
    return any(
        value is literals[name] if name in literals else isinstance(value, kinds.get(name, object))
        for name in shape.split("|")
    )


async def checked(client, name, /, **arguments):
    """Calls a tool, and holds its result against the contract."""
    name = name if name in CONTRACT else f"omniroute_{name}"
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result.content[0].text
    assert not (problem := misfit(result.structured_content, CONTRACT[name]["output"])), problem
    return result.structured_content
