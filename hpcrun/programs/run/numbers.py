"""Numbers as C, Python, Fortran, Julia and R print them."""

import math
import re

_WITH_POINT = r"(?:\d+\.\d*|\.\d+)"
# Fortran leaves out the E of an exponent that has three digits: 0.125-119. A range such as 0.5-100
# has fewer digits after its point.
_WITHOUT_E = r"\d?\.\d{2,}[-+][1-9]\d\d"
# Fortran marks an exponent with D or Q as well, and Julia with f.
_FINITE = rf"{_WITHOUT_E}|{_WITH_POINT}(?:[edqf][-+]?\d+)?|\d+(?:[ed][-+]?\d+)?"
# Julia adds the number of bits: NaN32.
_NOT_FINITE = r"(?:nan|inf)(?:16|32)?|infinity"
# Fortran fills a field with stars when its number does not fit.
_NOT_AVAILABLE = r"\*{2,}(?![*/])|NA|<NA>|N/A|n/a"
# What shows that the digits before it are only a part of something, as in these:
# 5s  0,25  1.2.3  1//3  1.#INF  1.5*10^3
_GOES_ON = r"\w|[.,:/-]\d|\.\w|//|\.?#[A-Z]|\*(?:10)?\^| ?\N{MULTIPLICATION SIGN} ?10"

NUMBER = rf"(?:(?i:[-+]?(?:{_FINITE}|{_NOT_FINITE}))|{_NOT_AVAILABLE})"
# A number of any kind, not only an integer, that is not just the start of something longer.
ENTIRE_NUMBER = rf"{NUMBER}(?!{_GOES_ON})"

_NUMBER = re.compile(NUMBER)
# Where Python needs an `e`: at another language's letter, or before an exponent that has none.
_EXPONENT_MARK = re.compile(r"(?<=[\d.])(?:[dqf]|(?=[-+]))")
_LONGEST_INTEGER = 18  # characters, so that it fits 64 bits


def parse_number(text: str) -> float | None:
    """The number that all of `text` spells, or None. Overflow stars and NA are NaN."""
    try:
        if len(text) <= _LONGEST_INTEGER and text.lstrip("+-").isdecimal():
            return int(text)
        return float(text)
    except ValueError:
        return _parse_foreign_spelling(text.strip())


def _parse_foreign_spelling(text: str) -> float | None:
    if not _NUMBER.fullmatch(text):
        return None
    if re.fullmatch(_NOT_AVAILABLE, text):
        return math.nan
    text = text.lower()
    if "n" in text:  # nan or inf
        return float(text.removesuffix("16").removesuffix("32"))
    return float(_EXPONENT_MARK.sub("e", text, count=1))
