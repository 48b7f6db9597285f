"""The one way to call an outside source: with a deadline, retries that are safe, a bounded reply and a clear error."""

import zlib
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import trio
from attrs import frozen

from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal, too_large
from omniroute.providers.http import Disconnected, HttpClient
from omniroute.providers.tunnel import Peer, Unreachable
from omniroute.wire.provider_errors import retry_after_ms

T = TypeVar("T")
MAX_REPLY_BYTES = 16 << 20
CONNECT_TIMEOUT_S = 5
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 10
_ANY = msgspec.json.Decoder()
_TURNED_AWAY = (429, 529)
"""The request was not acted on, so any may be repeated."""


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    query: Mapping[str, object] | None = None
    body: object = None
    """Bytes, or what is to be sent as JSON."""
    only_reads: bool = False
    """Though it is no GET."""
    peer: Peer | None = None


class Reply(NamedTuple):
    source: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self, type: Any = Any) -> Any:
        try:
            return jsonio.convert(jsonio.decode(_ANY, self.body), type)
        except Refusal as refusal:
            message = f"{self.source} gave a reply that cannot be read: {refusal.message}"
            raise Refusal(502, "invalid_reply", message) from None

    def read(self, reader: Callable[[Any], T], type: Any = Any) -> T:
        """The reader may take the JSON's shape for granted."""
        try:
            return reader(self.json(type))
        except (LookupError, TypeError, AttributeError):
            raise Refusal(502, "invalid_reply", f"{self.source} gave a reply of an unknown shape.") from None


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@frozen
class Outside:
    _http: HttpClient
    _vault: Vault
    _clock: Clock

    async def call(self, source: str, request: Request, *, tries: int = 3, within_s: float = 30) -> Reply:
        """Anything but a 2xx is a `Refusal`, whose `details` hold the source's own status."""
        repeatable = request.only_reads or request.method == "GET"
        deadline = min(trio.current_effective_deadline(), own_deadline := trio.current_time() + within_s)
        for number in range(1, tries + 1):
            try:
                reply = await self.send(source, request, within_s=own_deadline - trio.current_time())
                if 200 <= reply.status < 300:
                    return reply
                raise self._refusal(reply)
            except Refusal as refusal:
                unclear = refusal.code in ("source_failed", "timeout") and refusal.details.get("status") != 529
                if unclear and not repeatable:
                    refusal.message += " The change may have been made: check before you repeat it."
                    raise
                pause_s = refusal.retry_after_s or FIRST_PAUSE_S * number
                may_pass = unclear or refusal.code == "unreachable" or refusal.details.get("status") in _TURNED_AWAY
                if number == tries or not may_pass or pause_s > min(LONGEST_PAUSE_S, deadline - trio.current_time()):
                    raise
            await trio.sleep(pause_s)
        raise AssertionError("the last try returns or raises")

    async def send(self, source: str, request: Request, *, within_s: float) -> Reply:
        """One try. Any status is a reply."""
        headers, body = dict(request.headers), request.body
        if not isinstance(body, bytes | None):
            headers, body = {"content-type": "application/json", **headers}, jsonio.encode(body)
        url = f"{request.url}?{urlencode(present(request.query), quote_via=quote)}" if request.query else request.url
        try:
            with trio.fail_after(max(within_s, 0)):
                async with self._http.request(
                    request.method, url, headers, body or b"", connect_timeout_s=CONNECT_TIMEOUT_S, peer=request.peer
                ) as reply:
                    content = await reply.read_up_to(MAX_REPLY_BYTES + 1)
            if reply.headers.get("content-encoding") == "gzip":  # Some servers cannot send anything else.
                content = zlib.decompressobj(wbits=31).decompress(content, MAX_REPLY_BYTES + 1)
        except Unreachable as error:
            raise Refusal(502, "unreachable", f"{source} cannot be reached: {error}.") from None
        except (Disconnected, zlib.error) as error:
            raise Refusal(502, "source_failed", f"{source} broke off its reply: {error}.") from None
        except trio.TooSlowError:
            raise Refusal(504, "timeout", f"{source} did not answer within {within_s:.0f} s.") from None
        if len(content) > MAX_REPLY_BYTES:
            raise too_large(f"The reply of {source}", MAX_REPLY_BYTES)
        return Reply(source, reply.status, reply.headers, content)

    def safe(self, said: object) -> str:
        """A source's words, short and with no secret."""
        return self._vault.scrub(str(said))[:500]

    def _refusal(self, reply: Reply) -> Refusal:
        said, status = self.safe(_complaint(reply.body)), reply.status
        if status in (401, 402, 403, 432, 433) or "SUBSCRIPTION_TOKEN_INVALID" in said or "Not enough credits" in said:
            ours, code = 502, "source_refused_key"
        elif status == 429:
            ours, code = 429, "rate_limited"
        elif status >= 500 or status == 424:
            ours, code = 502, "source_failed"
        else:
            ours, code = {404: (404, "not_found"), 409: (409, "conflict")}.get(status, (400, "source_refused"))
        wait_ms = retry_after_ms(reply.headers, self._clock())
        wait_s = None if wait_ms is None else ceil(wait_ms / 1000)
        message = f"{reply.source} answered HTTP {status}{': ' * bool(said)}{said.rstrip('.')}."
        message += f" Try again in {wait_s} s." if wait_s else ""
        return Refusal(ours, code, message, retry_after_s=wait_s, details={"status": status})


def _complaint(body: bytes) -> str:
    """Each service nests its code and message in its own way."""

    def texts(found: object, depth: int) -> list[str]:
        if isinstance(found, dict) and depth < 3:
            parts = (found.get(name) for name in ("code", "tag", "error", "detail", "message"))
            return [text for part in parts for text in texts(part, depth + 1)]
        return [found] if isinstance(found, str) else []

    try:
        return ": ".join(texts(jsonio.decode(_ANY, body), 0))
    except Refusal:
        return "" if body.lstrip().startswith(b"<") else body[:5000].decode(errors="replace").strip()
