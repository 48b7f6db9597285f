"""Fetches an address that a caller names. Only public hosts are reached, at the very address that was checked."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import trio
from attrs import frozen

from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.context.options import FetchOptions
from omniroute.context.outside import Outside, Reply, Request
from omniroute.context.sources import Sources
from omniroute.providers.tunnel import Peer

Resolver = Callable[[str], Awaitable[Sequence[str]]]
MAX_URL_CHARS = 8000
MAX_REDIRECTS = 10
MOST_ADDRESSES_TRIED = 3
DEADLINE_S = 30
_REDIRECTS = (301, 302, 303, 307, 308)
_URL_SIGNS = "!$%&'()*+,/:;=?@[]~"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNICAST_6 = ipaddress.ip_network("2000::/3")
_ACCEPT = {"accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}


class Place(NamedTuple):
    url: str
    """In ASCII, with no fragment."""
    addresses: Sequence[str]
    is_public: bool


async def system_resolver(host: str) -> list[str]:
    return [str(found[4][0]) for found in await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def is_public(text: str) -> bool:
    """An IPv6 address may wrap an IPv4 one, which then decides."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        return address in _UNICAST_6 and address.is_global
    return address.is_global and not address.is_multicast and not text.startswith(("192.0.0.", "168.63.129.16"))


@frozen
class Direct:
    _sources: Sources
    _outside: Outside
    _resolve: Resolver
    _own_port: int

    async def locate(self, url: str) -> Place:
        url, host, port = _parse(url)
        try:
            addresses = list(dict.fromkeys(await self._resolve(host)))
        except OSError as error:
            message = f"{quoted(host)} cannot be found: {error.strerror}."
            raise Refusal(502, "unreachable", message, details={"final": True}) from None
        if all(map(is_public, addresses)):
            return Place(url, addresses, True)
        allowed = {each.lower() for each in self._sources.require("fetch", FetchOptions).options.allowed_hosts}
        if port == self._own_port:
            raise Refusal(403, "address_refused", "That is this daemon's own port.", details={"final": True})
        if allowed.isdisjoint((host, f"{host}:{port}")):
            cure = "The owner can allow it: `omniroute sources set fetch allowedHosts=HOST:PORT,…`"
            message = f"{quoted(host)} is a private, loopback or link-local address. {cure}."
            raise Refusal(403, "address_refused", message, details={"final": True})
        return Place(url, addresses, False)

    async def get(
        self, place: Place, headers: Mapping[str, str] = _ACCEPT, method: str = "GET", body: bytes | None = None
    ) -> tuple[str, Reply]:
        """Follows redirects, each of which is checked as the first address was. Gives the last address too."""
        deadline = trio.current_time() + DEADLINE_S
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self.send(place, Request(method, place.url, headers, body=body), deadline)
            if reply.status not in _REDIRECTS or not (location := reply.headers.get("location")):
                return place.url, reply
            place = await self.locate(_joined(place.url, quote(location, _URL_SIGNS + "#", encoding="latin-1")))
            headers, method, body = _ACCEPT, "GET", None
        raise Refusal(502, "too_many_redirects", f"The page redirects more than {MAX_REDIRECTS} times.")

    async def send(self, place: Place, request: Request, deadline: float) -> Reply:
        """A redirect is a reply like any other."""
        *earlier, last = place.addresses[:MOST_ADDRESSES_TRIED]

        async def send_to(address: str) -> Reply:
            host, within_s = urlsplit(place.url).netloc, deadline - trio.current_time()
            return await self._outside.send(host, request._replace(peer=Peer(address)), within_s=within_s)

        for address in earlier:
            try:
                return await send_to(address)
            except Refusal as refusal:
                if refusal.code != "unreachable":
                    raise
        return await send_to(last)


def _joined(base: str, location: str) -> str:
    try:
        return urljoin(base, location)
    except ValueError:
        return location


def _parse(url: str) -> tuple[str, str, int]:
    if len(url := url.strip()) > MAX_URL_CHARS:
        raise invalid("url", f"is longer than the limit of {MAX_URL_CHARS} characters")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        if parts.scheme not in ("http", "https") or not host or quote(host, ":") != host or "@" in parts.netloc:
            raise ValueError
    except ValueError:
        raise invalid("url", f"{quoted(url)} is not an http:// or https:// URL without a user name") from None
    netloc = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    target = quote((parts.path or "/") + "?" * bool(parts.query) + parts.query, _URL_SIGNS)
    return f"{parts.scheme}://{netloc}{target}", host, port or (443 if parts.scheme == "https" else 80)
