"""Raw JSON-RPC clients for MCP. An SDK client would cost more than the server that is being measured."""

import contextlib
import json
import os
import select
import subprocess

from .http_client import parse_json
from .processes import end
from .results import NotServedError, WrongReplyError, expect

PROTOCOL_VERSION = "2025-06-18"
HELLO = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


class Client:
    """Subclasses supply `exchange`: send one message and return the messages that follow it."""

    last_id = 0

    def initialize(self):
        self.request("initialize", HELLO)
        self.exchange(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')

    def request(self, method, params):
        self.last_id += 1
        sent = json.dumps({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).encode()
        for message in self.exchange(sent):
            if message.get("id") == self.last_id and "method" not in message:
                expect("result" in message, f"{method} gave {message.get('error')}")
                return message["result"]
        raise WrongReplyError(f"no reply to {method}")

    def tool_names(self):
        return [tool["name"] for tool in self.request("tools/list", {})["tools"]]

    def call(self, tool, arguments):
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        expect(not result.get("isError"), f"{tool} gave {result!s:.300}")
        return result


def payload(result):
    return result.get("structuredContent") or parse_json(result["content"][0]["text"].encode())


class StdioClient(Client):
    def __init__(self, contender):
        if not contender.mcp_command:
            raise NotServedError
        self.scratch, self.unread = contender.scratch, b""
        self.process = self.scratch.spawn(*contender.mcp_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def exchange(self, message):
        self.process.stdin.write(message + b"\n")
        self.process.stdin.flush()
        return self.messages()

    def messages(self):
        while True:
            while b"\n" not in self.unread:
                expect(select.select([self.process.stdout], [], [], 60)[0], "no reply over stdio in 60 s")
                if not (data := os.read(self.process.stdout.fileno(), 1 << 20)):
                    raise WrongReplyError(f"the MCP server closed stdout: {self.scratch.last_output()}")
                self.unread += data
            line, _, self.unread = self.unread.partition(b"\n")
            if line.startswith(b"{"):  # The original also logs to stdout.
                yield parse_json(line)

    def close(self):
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        end(self.process)


class HttpClient(Client):
    """One Streamable HTTP session. Many can share a connection."""

    def __init__(self, connection, headers):
        self.connection = connection
        self.headers = headers | {"Accept": "application/json, text/event-stream"}

    def initialize(self):
        super().initialize()
        expect("Mcp-Session-Id" in self.headers, "initialize opened no session")

    def exchange(self, message):
        reply = self.connection.request("POST", "/api/mcp/stream", message, self.headers)
        in_session = "Mcp-Session-Id" in self.headers
        expect(not (in_session and reply.status == 404), "the session was forgotten")
        reply.require(200, 202)
        if not in_session and (session := reply.headers.get("mcp-session-id")):
            self.headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": PROTOCOL_VERSION}
        if reply.headers.get("content-type", "").startswith("text/event-stream"):
            return [parse_json(data) for data in reply.event_data() if data]
        return [reply.json()] if reply.status == 200 else []
