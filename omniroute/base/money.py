"""Money is counted in whole billionths of a dollar. Floats appear only in what people read and type."""

from decimal import Decimal

NANO_PER_USD = 10**9
MAX_BUDGET_USD = 10**9


def to_nano_usd(usd: float | Decimal) -> int:
    return round(Decimal(str(usd)) * NANO_PER_USD)


def to_usd(nano_usd: int | None) -> float | None:
    return None if nano_usd is None else nano_usd / NANO_PER_USD


def dollars(nano_usd: int) -> str:
    return f"${(Decimal(nano_usd) / NANO_PER_USD).normalize():f}"
