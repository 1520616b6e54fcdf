"""CSV cells that a spreadsheet cannot take for formulas."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*[.,]?|\.\d+)([eE][-+]?\d+| ?%)?")
# Where the separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
_INNER_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=\"?[-=+@])")


def inert(text: str) -> str:
    """An apostrophe marks a cell as text."""
    if _NUMBER.fullmatch(text):
        return text
    return "'" * bool(_FORMULA.match(text)) + _INNER_FORMULA.sub("'", text)
