"""Matching the names that users type, and listing names in messages."""

import difflib
import unicodedata
from collections.abc import Sequence
from typing import Any

# East Asian keyboards type these for ASCII's characters.
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def evened(text: str) -> str:
    """One form for texts that differ only in spacing or encoding."""
    return " ".join(unicodedata.normalize("NFC", text.translate(FULL_WIDTH)).split())


def folded(text: str) -> str:
    """One form for names and categories that differ only in case, spacing or encoding."""
    return evened(text).casefold()


def suggestion(wanted: str, names: Sequence[str]) -> str:
    by_form = {folded(name): name for name in names}
    nearest = difflib.get_close_matches(folded(wanted), by_form, n=1)
    return f" Did you mean {by_form[nearest[0]]!r}?" if nearest else ""


def listed(items: Sequence[Any], most: int = 30) -> str:
    shown = items if len(items) <= most else [*items[: most - 2], "…", items[-1]]
    return ", ".join(map(str, shown))
