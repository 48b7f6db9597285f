"""A stand-in OpenAI Chat provider. Nearly every reply is built once, so that it costs far less than a gateway."""

import contextlib
import sys

import httptools
import msgspec
import trio

QUICK_MODEL, PACED_MODEL = MODELS = ("bench-quick", "bench-paced")
KEY = "sk-made-up-for-the-benchmark"
WORDS = [f"word{number} " for number in range(200)]
STREAMED_TEXT = "".join(WORDS)
PLAIN_TEXT = "Hello from the stand-in."
PACE_S = 0.01
SLOW_MODEL, TOOL_MODEL, BROKEN_MODEL = UNLISTED_MODELS = ("bench-slow", "bench-tool", "bench-broken")
SLOW_PACE_S = 1


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def json_reply(value, status=b"200 OK"):
    body = msgspec.json.encode(value)
    return b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body)


def completion(kind, model, choices, output_tokens=None):
    value = {"id": "chatcmpl-bench", "object": kind, "created": 1700000000, "model": model, "choices": choices}
    if output_tokens:
        value["usage"] = {"prompt_tokens": 20, "completion_tokens": output_tokens, "total_tokens": 20 + output_tokens}
    return value


def plain_reply(model):
    choice = {"index": 0, "message": {"role": "assistant", "content": PLAIN_TEXT}, "finish_reason": "stop"}
    return json_reply(completion("chat.completion", model, [choice], 6))


def tool_reply(number):
    """With reasoning, which a gateway must remember by the call's id."""
    call = {"id": f"call_{number}", "type": "function", "function": {"name": "tool_0", "arguments": '{"path":"a"}'}}
    message = {"role": "assistant", "content": None, "reasoning_content": STREAMED_TEXT, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return json_reply(completion("chat.completion", TOOL_MODEL, [choice], 200))


def stream_writes(model):
    """One write a word. The head goes with the first, and the ending with the last."""

    def event(choices, output_tokens=None):
        value = completion("chat.completion.chunk", model, choices, output_tokens)
        return chunk(b"data: %s\n\n" % msgspec.json.encode(value))

    def delta(fields, finish_reason=None):
        return event([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    writes = [delta({"content": word}) for word in WORDS]
    writes[0] = head + delta({"role": "assistant", "content": WORDS[0]})
    writes[-1] += delta({}, "stop") + event([], len(WORDS)) + chunk(b"data: [DONE]\n\n") + chunk(b"")
    return writes


class Chat(msgspec.Struct, frozen=True):
    model: str
    stream: bool = False


REPLIES = {
    **{Chat(model): [plain_reply(model)] for model in MODELS},
    Chat(QUICK_MODEL, stream=True): [b"".join(stream_writes(QUICK_MODEL))],
    Chat(PACED_MODEL, stream=True): stream_writes(PACED_MODEL),
}
SLOW_WRITES = REPLIES[Chat(SLOW_MODEL, stream=True)] = stream_writes(SLOW_MODEL)
REPLIES[Chat(BROKEN_MODEL)] = [json_reply({"error": {"message": "The stand-in objects."}}, b"400 Bad Request")]
MODEL_LIST = [json_reply({"object": "list", "data": [{"id": model, "object": "model"} for model in MODELS]})]
NOT_FOUND = [json_reply({"error": {"message": "No such route or model."}}, b"404 Not Found")]
decode_chat = msgspec.json.Decoder(Chat).decode


class Requests:
    """Collects httptools' callbacks into whole requests."""

    def __init__(self):
        self.whole = []

    def on_message_begin(self):
        self.path, self.parts = b"", []

    def on_url(self, part):
        self.path += part

    def on_body(self, part):
        self.parts.append(part)

    def on_message_complete(self):
        self.whole.append((self.path, b"".join(self.parts)))


class Provider:
    last_size = 0
    tool_calls = 0

    def answer(self, path, body):
        match path:
            case b"/v1/chat/completions":
                self.last_size = len(body)
                if (chat := decode_chat(body)).model == TOOL_MODEL:
                    self.tool_calls += 1
                    return [tool_reply(self.tool_calls)]
                return REPLIES.get(chat, NOT_FOUND)
            case b"/v1/models":
                return MODEL_LIST
            case b"/last-size":
                return [json_reply(self.last_size)]
        return NOT_FOUND

    async def converse(self, stream):
        requests = Requests()
        parser = httptools.HttpRequestParser(requests)
        # A contender that hangs up or sends nonsense loses its connection; the next one still needs the provider.
        with contextlib.suppress(trio.BrokenResourceError, httptools.HttpParserError, msgspec.DecodeError):
            while data := await stream.receive_some(1 << 18):
                parser.feed_data(data)
                while requests.whole:
                    await send_paced(stream, self.answer(*requests.whole.pop(0)))


async def send_paced(stream, writes):
    start, pace_s = trio.current_time(), SLOW_PACE_S if writes is SLOW_WRITES else PACE_S
    for number, write in enumerate(writes):
        if number:
            await trio.sleep_until(start + number * pace_s)
        await stream.send_all(write)


async def serve(port):
    await trio.serve_tcp(Provider().converse, port, host="127.0.0.1")


if __name__ == "__main__":
    trio.run(serve, int(sys.argv[1]))
