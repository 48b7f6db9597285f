"""Scripted providers behind the real HTTP client. They keep their own account of what they are owed."""

import json
import re
from collections import deque

import trio
from attrs import define

from omniroute.providers.tunnel import Unreachable
from tests.support.provider import ending, error, opening, text, whole

PRICES = {"a": (10, 100), "b": (3, 50), "c": (1, 20)}
"""Dollars for a million tokens, in and out."""
PROMPT_TOKENS = 3
WORD = "word"
"""One token."""
FAULTS = ("unreachable", "hang", "cut", "stall", "garbage", 400, 401, 429, 500)
PAUSES_S = (0, 0, 0.01, 0.2, 1)


@define
class Served:
    job: int
    """The number in the client's prompt."""
    delivered: int = 0
    """Billionths of a dollar, for the tokens that the gateway has read."""
    worked: int = 0
    """A whole reply is billed in full even if nobody waits for it."""


class Network:
    """Stands where the HTTP client has its `Dialler`."""

    def __init__(self, chance, fault_rate, machine, served, on_request):
        self.chance, self.fault_rate, self.machine, self.served = chance, fault_rate, machine, served
        self.on_request = on_request
        self.open = 0

    async def connect(self, origin, proxy, timeout_s, peer=None):
        await trio.sleep(self.chance.choice(PAUSES_S[:3]))
        if self.machine.dead or self.chance.random() < self.fault_rate / len(FAULTS):
            raise Unreachable("connection refused")
        self.open += 1
        return _Connection(self, origin.host.decode().partition(".")[0])


class _Connection:
    def __init__(self, network, provider):
        self._network = network
        self._prompt_price, self._word_price = (1000 * usd for usd in PRICES[provider])
        self._parts = deque()
        """Bytes, and what they cost. When none is left the provider hangs."""
        self._closed = False

    async def write(self, data):
        await trio.lowlevel.checkpoint_if_cancelled()
        network, chance = self._network, self._network.chance
        if network.machine.dead:
            return
        head, _, body = data.partition(b"\r\n\r\n")
        self._served = Served(0)
        if head.startswith(b"GET"):
            self._parts.append((_http(404, b"{}"), 0))
            return
        self._served.job, request = int(re.search(rb"job (\d+)", body)[1]), json.loads(body)
        network.served.append(self._served)
        network.on_request(self._served.job)
        fault = chance.choice(FAULTS[1:]) if chance.random() < network.fault_rate else None
        words = min(chance.randint(1, 100), request.get("max_tokens", 100))
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": words}
        prompt = PROMPT_TOKENS * self._prompt_price
        if isinstance(fault, int):
            self._parts.append((_http(fault, error(fault).parts[0], b"retry-after: 2\r\n"), 0))
        elif fault in ("hang", "garbage"):
            self._parts += [(b"Not HTTP", 0)] * (fault == "garbage")
        elif request.get("stream"):
            head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            parts = [(head + _chunk(opening()), prompt)]
            parts += [(_chunk(text(WORD * n)), n * self._word_price) for n in (words // 2, words - words // 2) if n]
            parts.append((_chunk(ending(usage=usage)) + _chunk(b""), 0))
            self._parts += parts[: chance.randrange(len(parts))] if fault else parts
        else:
            self._served.worked = prompt + words * self._word_price
            reply = _http(200, whole(WORD * words, usage).parts[0])
            self._parts.append((reply[:-20], 0) if fault else (reply, self._served.worked))
        if fault == "cut":
            self._parts.append((b"", 0))

    async def read(self, max_bytes):
        await trio.sleep(self._network.chance.choice(PAUSES_S))
        if not self._parts or self._network.machine.dead:
            await trio.sleep_forever()
        data, price = self._parts.popleft()
        self._served.delivered += price
        self._served.worked = max(self._served.worked, self._served.delivered)
        return data

    def get_extra_info(self, name):
        return False

    async def aclose(self):
        self._network.open -= not self._closed
        self._closed = True


def _http(status, body, headers=b""):
    head = b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\ncontent-length: %d\r\n" % (status, len(body))
    return head + headers + b"\r\n" + body


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)
