"""What one client's environment asks for. It can narrow what the caller may do, never widen it."""

from collections.abc import Mapping

from attrs import frozen

from omniroute.base.errors import invalid


@frozen
class Profile:
    upstream_timeout_s: float = 60

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Profile":
        return cls(_positive(environ, "OMNIROUTE_MCP_UPSTREAM_TIMEOUT_MS", 60_000) / 1000)


def _positive(environ: Mapping[str, str], name: str, default: int) -> int:
    value = environ.get(name, "").strip() or str(default)
    if not (value.isascii() and value.isdigit() and len(value) < 10 and int(value) > 0):
        raise invalid(name, "must be a whole number above 0")
    return int(value)
