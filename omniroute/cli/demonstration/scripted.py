"""Providers that speak OpenAI's Chat format on loopback, with no model behind them."""

import json
import random
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Part(NamedTuple):
    """What one provider plays. Prices are for a million tokens."""

    provider: str
    model: str
    input_usd: float
    output_usd: float
    latency_s: float

    @property
    def target(self) -> str:
        return f"{self.provider}/{self.model}"


FLAKY = Part("scripted-flaky", "small", 0.25, 2, 0.03)
STEADY = Part("scripted-steady", "large", 3, 15, 0.09)
THRIFTY = Part("scripted-thrifty", "medium", 0.6, 2.5, 0.06)
LOCAL = Part("scripted-local", "tiny", 0, 0, 0.14)
CAST = {part.provider: part for part in (FLAKY, STEADY, THRIFTY, LOCAL)}
ESSAY = "Write an essay"
ESSAY_TOKENS = 2000


class ScriptedProviders(ThreadingHTTPServer):
    """Each provider has a path of its own. `outage` is the share of calls that the flaky one fails."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.outage = 1.0
        self.chance = random.Random(0)

    def url_of(self, part: Part) -> str:
        return f"http://127.0.0.1:{self.server_port}/{part.provider}/v1"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # The daemon is killed on purpose.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedProviders

    def do_GET(self) -> None:
        if part := self._part():
            self._send(200, json.dumps({"data": [{"id": part.model}]}))

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not (part := self._part()):
            return
        chance, request = self.server.chance, json.loads(raw)
        time.sleep(part.latency_s * chance.uniform(0.6, 1.6))
        if part is FLAKY and chance.random() < self.server.outage:
            self._send(503, json.dumps({"error": {"message": "A scripted outage"}}))
            return
        if not request.get("messages"):
            self._send(400, json.dumps({"error": {"message": "A scripted provider only chats"}}))
            return
        is_essay = request["messages"][-1].get("content") == ESSAY
        wanted = ESSAY_TOKENS if is_essay else chance.randint(20, 300)
        written = min(wanted, request.get("max_tokens") or request.get("max_completion_tokens") or wanted)
        text = f"[A scripted {'essay' if is_essay else 'answer'} of {written} tokens, from {part.provider}]"
        finish = "stop" if written == wanted else "length"
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "delta" if request.get("stream") else "message": message, "finish_reason": finish}
        read = sum(len(str(each.get("content") or "")) // 4 + 1 for each in request["messages"])
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        reply = json.dumps({"id": "scripted", "model": part.model, "choices": [choice], "usage": usage})
        if request.get("stream"):
            self._send(200, f"data: {reply}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self._send(200, reply)

    def _part(self) -> Part | None:
        if (part := CAST.get(self.path.lstrip("/").partition("/")[0])) is None:
            self.send_error(404)
        return part

    def _send(self, status: int, body: str, content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *arguments: Any) -> None:
        """The terminal belongs to the story."""
