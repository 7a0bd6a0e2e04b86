"""Costs, p-values and users' values as the report writes them."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TypeVar

from sim_core.analysis.naming import NONE, Writer

_Item = TypeVar("_Item")


def dollars(amount: float) -> str:
    """Return a cost, with enough digits to show a small one."""
    if amount >= 0.1 or not amount:
        return f"${amount:,.2f}"
    digits = f"{Decimal(f'{amount:.3g}'):f}"
    return f"${digits:0<4}"


def span(low: int, high: int) -> str:
    """Return "5", or "5 to 8"."""
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """Return up to `most` of `items`, evenly spaced from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(i * (len(items) - 1) / max(most - 1, 1))] for i in range(most)]


def rounded(value: float, digits: int) -> str:
    """Return a number to so many significant digits, with an exponent only if it is extreme."""
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e9 else f"{value:.{digits}g}"


def p_value(p: float | None) -> str:
    """Return "0.031" or "< 0.001"."""
    return NONE if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"


def p_clause(p: float) -> str:
    """Return "p = 0.031" or "p < 0.001", which no line break parts."""
    return f"p {'= ' * (p >= 0.001)}{p_value(p)}".replace(" ", "\N{NO-BREAK SPACE}")


def with_interval(
    write: Writer, value: float | None, low: float | None, high: float | None, signed: bool = False
) -> str:
    """Return "0.5 (0.4 to 0.6)"."""
    return write(value, signed) + (f" ({write(low)} to {write(high)})" if low is not None else "")


def share(part: int, whole: int) -> str:
    """Return "3 (1.5%)"."""
    if not part or not whole:
        return f"{part:,}"
    return f"{part:,} ({part / whole:.1%})" if part * 1000 >= whole else f"{part:,} (< 0.1%)"
