"""Checks the URLs and keys that the owner gives for a provider."""

import re
from urllib.parse import urlsplit

from omniroute.base.errors import invalid
from omniroute.base.folder import OWN_KEY_PREFIXES
from omniroute.base.loopback import is_loopback
from omniroute.providers.tunnel import Unreachable, parse_proxy
from omniroute.wire.kinds import Kind

_PRINTABLE_ASCII = re.compile(r"[!-~]{1,4096}")
_ENDPOINT = re.compile(r"/(chat/completions|responses|messages)$")


def checked_url(url: str, own_port: int) -> str:
    url, mark, query = url.strip().partition("?")
    url = _ENDPOINT.sub("", url.rstrip("/")) + mark + query
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise invalid("baseUrl", "is not a URL") from None
    if parts.scheme not in ("http", "https") or not parts.hostname or not _PRINTABLE_ASCII.fullmatch(url):
        raise invalid("baseUrl", "must be an http:// or https:// URL in ASCII, such as https://host/v1")
    if "@" in parts.netloc or "#" in url or not re.fullmatch(r"(\?api-version=[\w.-]+)?", mark + query):
        raise invalid(
            "baseUrl", "must have no user name, fragment, or query but api-version; a key is given separately"
        )
    if port == own_port and is_loopback(parts.hostname):
        raise invalid("baseUrl", "points at this daemon itself")
    return url


def kind_at(base_url: str, usual: Kind) -> Kind:
    """Vendors put their imitations of another's format under its name."""
    path = urlsplit(base_url).path.removesuffix("/v1")
    return "anthropic" if path.endswith("/anthropic") else "openai" if path.endswith("/openai") else usual


def as_root(base_url: str, kind: Kind, preset_name: str | None) -> str:
    """From the URL as the vendor's SDK takes it, to the one that our paths are added to."""
    base, mark, query = base_url.partition("?")
    if kind == "anthropic":
        base = base.removesuffix("/v1")
    elif kind == "gemini" and not re.search(r"/v1\w*$", base):
        base += "/v1beta"
    elif preset_name == "azure" and urlsplit(base).path in ("", "/openai"):
        base = base.removesuffix("/openai") + "/openai/v1"
    return base + mark + query


def checked_key(key: str, field: str = "apiKey") -> str:
    key = key.strip()
    if not _PRINTABLE_ASCII.fullmatch(key):
        raise invalid(field, "must be printable ASCII with no spaces; check what was pasted")
    if key.startswith(OWN_KEY_PREFIXES):
        raise invalid(field, "is one of OmniRoute's own keys, not a provider's")
    return key


def checked_proxy(url: str, base_url: str) -> str:
    if not base_url.startswith("https:"):
        raise invalid("proxy", "needs an https:// provider, or the proxy could read the key and the prompts")
    try:
        parse_proxy(url.strip())
    except Unreachable as error:
        raise invalid("proxy", str(error)) from None
    return url.strip()
