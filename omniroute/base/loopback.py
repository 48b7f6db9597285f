"""Which hosts are this machine."""

from functools import lru_cache
from ipaddress import ip_address


@lru_cache(maxsize=256)
def is_loopback(host: str | None) -> bool:
    """`host` is a name or a bare address, with no port or brackets."""
    try:
        return host is not None and ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"
