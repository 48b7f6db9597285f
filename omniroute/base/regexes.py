"""Users' regexes. RE2 takes linear time, and so has no lookaround and no backreferences."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=2048)
def linear_regex(pattern: str) -> Any:
    """Raises `ValueError`."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"is not an RE2 regex: {error.args[0].decode(errors='replace')}") from None
