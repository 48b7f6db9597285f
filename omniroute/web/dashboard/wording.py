"""Figures as pages show them. What is not known is a dash, never a zero."""

import re
from decimal import Decimal

from markupsafe import Markup

UNKNOWN = "–"


def usd(amount: float | None) -> str:
    """Cents, or three digits that matter."""
    if amount is None:
        return UNKNOWN
    if amount >= 1 or amount == round(amount, 2):
        return f"${amount:,.2f}"
    return f"${Decimal(f'{amount:.3g}'):f}".ljust(5, "0")


def count(number: float | None) -> str:
    return UNKNOWN if number is None else f"{round(number):,}"


def span(duration_ms: float | None) -> str:
    if duration_ms is None:
        return UNKNOWN
    return f"{duration_ms:,.0f} ms" if duration_ms < 1000 else f"{duration_ms / 1000:,.1f} s"


def percent(share_pct: float | None) -> str:
    return UNKNOWN if share_pct is None else f"{round(share_pct, 1):g}%"


def when(moment: str | None) -> str:
    """In UTC. The page's script turns it into local time."""
    if moment is None:
        return UNKNOWN
    day, clock = moment[:10], moment[11:19]
    return Markup('<time datetime="{0}T{1}Z">{0} {1} UTC</time>').format(day, clock)


def label(name: str) -> str:
    """`baseUrl` as "Base URL"."""
    words = re.sub("(?=[A-Z])", " ", name).capitalize()
    return re.sub(r"\b(url|usd|id|sha256)\b", lambda word: word[0].upper(), words)


def with_code(text: str) -> str:
    """Messages put commands between backticks."""
    parts = text.split("`")
    return Markup().join(Markup("<code>{}</code>").format(it) if odd % 2 else it for odd, it in enumerate(parts))


FILTERS = {each.__name__: each for each in (usd, count, span, percent, when, label, with_code)}
