"""Putting counts, lists and users' own text into messages."""

import math
import unicodedata
from collections.abc import Iterable


def printable(text: str, limit: int | None = None) -> str:
    """Return `text` on one line with control characters spelled out, cut to `limit` characters."""
    shown = "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )
    return shown if limit is None or len(shown) <= limit else shown[: limit - 3] + "..."


def quoted(text: str) -> str:
    return f"'{printable(text, 60)}'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], limit: int = 12) -> str:
    """Join the first `limit` items and count the rest."""
    items = list(items)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def rounded(values: Iterable[float], spread: float) -> list[str]:
    """Write numbers with the digits that matter beside differences of size `spread`."""
    values = list(values)
    decimals = 2 - math.floor(math.log10(spread)) if spread > 0 else 2
    largest = max(map(abs, values))
    if decimals <= 8 and largest < 1e12:
        return [f"{value:z.{max(decimals, 0)}f}" for value in values]
    digits = min(max(decimals + math.floor(math.log10(largest or 1)), 2), 15)
    return [f"{value:.{digits}e}" for value in values]
