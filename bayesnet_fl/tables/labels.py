"""Which cells of a column of words name the same category."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayesnet_fl.names import evened, folded
from bayesnet_fl.tables.spellings import ERROR, is_gap_among_words, is_number

_STRAIGHT = str.maketrans("‘’“”‐‑–—", "''\"\"----")


def categories_of(cells: np.ndarray, *, literal: bool = False) -> tuple[str, ...]:
    """In order, each as it is first spelt. If `literal`, case counts and only "" is a gap."""
    spellings: dict[str, str] = {}
    for text in pd.unique(cells):
        if text and not (ERROR.fullmatch(text) if literal else is_gap_among_words(text)):
            spellings.setdefault(spelling(text) if literal else _key(text), text)
    return tuple(text.replace("\u00a0", " ") for text in sorted(spellings.values(), key=_order))


def codes_of(texts: Iterable[str], categories: Sequence[str]) -> np.ndarray:
    """Each text's category: the one spelt alike, or else the only one in another case, or NaN."""
    exact, loose = {}, defaultdict(list)
    for code, category in enumerate(categories):
        exact[spelling(category)] = code
        loose[_key(category)].append(code)
    only = {key: codes[0] for key, codes in loose.items() if len(codes) == 1}
    return np.array(
        [
            exact.get(spelling(text), np.nan if is_gap_among_words(text) else only.get(_key(text)))
            for text in texts
        ],
        dtype=float,
    )


def spelling(text: str) -> str:
    """A spreadsheet may write the category 3 as 3.0."""
    return evened(text.removesuffix(".0") if is_number(text) else text)


def _key(text: str) -> str:
    """A person may end a word with a stop, and a word processor curls quotes."""
    text = text.translate(_STRAIGHT)
    return folded(text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else spelling(text))


def _order(text: str) -> tuple[float, str, str]:
    key = _key(text)
    try:
        return (float(key) if is_number(key) else np.inf), key, text
    except ValueError:
        return np.inf, key, text
