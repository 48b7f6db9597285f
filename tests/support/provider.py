"""A scripted stand-in for a model provider, on a real socket."""

import json
from contextlib import suppress

import h11
import trio
from attrs import Factory, define

USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
HANG = object()
"""As a part of a body: send nothing more, and wait for the gateway to hang up."""
DROP = object()
"""As a part of a body: close the connection without ending the HTTP reply."""


@define
class Reply:
    """`parts` are bytes to send, seconds to wait, events to wait for, `HANG` or `DROP`."""

    parts: list
    status: int = 200
    headers: dict = Factory(dict)


@define
class Received:
    path: str
    headers: dict
    raw: bytes
    method: str = "POST"

    @property
    def body(self):
        return json.loads(self.raw) if self.raw else None


def event(data):
    return b"data: " + (data if isinstance(data, bytes) else json.dumps(data, ensure_ascii=False).encode()) + b"\n\n"


def chunk(delta=None, finish=None, **extra):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return event(
        {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, **extra}
    )


def opening():
    return chunk({"role": "assistant", "content": ""})


def text(content):
    return chunk({"content": content})


def ending(finish="stop", usage=USAGE):
    return chunk({}, finish) + (chunk(usage=usage) if usage else b"") + event(b"[DONE]")


def streamed(*words, usage=USAGE):
    return Reply([opening(), *map(text, words), ending(usage=usage)], headers={"content-type": "text/event-stream"})


def whole(content="Hello", usage=USAGE, finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}
    return json_reply(body)


def json_reply(body, status=200, headers=()):
    return Reply([json.dumps(body).encode()], status, {"content-type": "application/json", **dict(headers)})


def error(status, message="It failed", headers=(), **fields):
    return json_reply({"error": {"message": message, **fields}}, status, headers)


def hello(received):
    if received.path.endswith("/models"):
        return json_reply({"data": [{"id": "m"}, {"id": "org/other"}]})
    return streamed("Hel", "lo") if received.body.get("stream") else whole()


class Provider:
    """Plays the replies in `script` in turn, and then `default`. Either may be a function of the request."""

    def __init__(self):
        self.script = []
        self.default = hello
        self.received = []
        self.connections = 0
        self.hang_ups = 0

    async def serve(self, ssl_context=None, *, task_status):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listener.socket.getsockname()[1]
        self.origin = f"https://localhost:{self.port}" if ssl_context else f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"
        task_status.started(self)
        await trio.serve_listeners(self._talk, [trio.SSLListener(listener, ssl_context) if ssl_context else listener])

    async def _talk(self, stream):
        self.connections += 1
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while received := await self._read(stream, connection):
                self.received.append(received)
                reply = self.script.pop(0) if self.script else self.default
                if not await self._play(reply(received) if callable(reply) else reply, stream, connection):
                    return
                connection.start_next_cycle()

    async def _read(self, stream, connection):
        request, body = None, bytearray()
        while True:
            match found := connection.next_event():
                case h11.Request():
                    request = found
                case h11.Data():
                    body += found.data
                case h11.EndOfMessage():
                    headers = {name.decode(): value.decode() for name, value in request.headers}
                    return Received(request.target.decode(), headers, bytes(body), request.method.decode())
                case h11.ConnectionClosed():
                    return None
                case _:
                    connection.receive_data(await stream.receive_some())

    async def _play(self, reply, stream, connection):
        head = connection.send(h11.Response(status_code=reply.status, headers=list(reply.headers.items())))
        for part in reply.parts:
            if part is DROP:
                return False
            if part is HANG:
                with suppress(trio.BrokenResourceError):
                    await stream.receive_some()
                self.hang_ups += 1
                return False
            if isinstance(part, bytes):
                await stream.send_all(head + connection.send(h11.Data(data=part)))
                head = b""
            elif isinstance(part, trio.Event):
                await part.wait()
            else:
                await trio.sleep(part)
        await stream.send_all(head + connection.send(h11.EndOfMessage()))
        return True


def answer(headers=(), after_s=0, content="Hello", usage=USAGE):
    reply = whole(content, usage)
    return Reply([after_s, *reply.parts], headers=reply.headers | dict(headers))


def quota(left, reset="1m", limit=100):
    names = (f"x-ratelimit-{word}-requests" for word in ("limit", "remaining", "reset"))
    return answer(zip(names, (str(limit), str(left), reset), strict=True))
