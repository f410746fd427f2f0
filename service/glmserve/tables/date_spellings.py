"""The ways in which dates are written, as regular expressions with a named group for each field."""

import re

from glmserve.core.errors import RefusalError, quote

_ZONE = r"(?P<zone>Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)"
_TIME = (
    r"(?:(?:T|:|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    rf" ?{_ZONE}?)?$"
)
_START = r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY, _NAME, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4}|\d\d)"

# Three numbers, whose groups are named as if the day came first.
ANY_ORDER = rf"{_START}(?:(?P<day>\d{{1,2}})[-/.] ?(?P<month>\d{{1,2}})[-/.] ?{_YEAR}){_TIME}"
DAY_THEN_NAME = rf"{_START}{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_TIME}"
YEAR_FIRST = rf"{_START}(?P<year>\d{{4}})[-/.](?P<month>\d{{1,2}})[-/.](?P<day>\d{{1,2}}){_TIME}"
USUAL = (YEAR_FIRST, DAY_THEN_NAME, rf"{_START}{_NAME}[- ]{_DAY},?[- ]{_YEAR}{_TIME}", ANY_ORDER)

# Months and quarters could as well be labels, and eight digits a code. They count only in a column declared as dates.
PERIODS = (
    r"(?i)^(?P<year>\d{4})[-/m](?P<month>\d{1,2})$",
    r"^(?P<month>\d{1,2})[-/](?P<year>\d{4})$",
    rf"(?i)^{_NAME}[- ](?P<year>\d{{4}})$",
    r"(?i)^(?P<year>\d{4})[-/ ]?q(?P<quarter>[1-4])$",
    r"(?i)^q(?P<quarter>[1-4])[-/ ]?(?P<year>\d{4})$",
)
DECLARED = (rf"^(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_TIME}", *PERIODS)

_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"}
_NUMBERS = {"d": "day", "e": "day", "m": "month", "H": "hour", "I": "hour", "M": "minute", "S": "second"}
_FIELDS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d\d)",
    "j": r"(?P<yday>\d{1,3})",
    "f": r"(?P<fraction>\d{1,9})",
    "p": r"(?P<half>[ap]m)",
    **dict.fromkeys("bBh", _NAME.removesuffix(r"\.?")),
    **dict.fromkeys("aA", "[a-z]{3,9}"),
    **dict.fromkeys("zZ", _ZONE),
    "%": "%",
}


def from_pattern(date_format: str) -> str:
    """A `strptime` pattern. Arrow's own reader of these takes 31 February for a date, and knows no %f."""
    pieces = re.findall(r"%.?|\s+|[^%\s]", re.sub("%.", lambda m: _SHORTHANDS.get(m[0], m[0]), date_format), re.S)
    # With nothing between two numbers, only their widths tell where each ends.
    touches = re.search(r"%[dmHIMSYyj]%[dmHIMSYyj]", date_format) is not None
    spelling = "(?i)^"
    for piece in pieces:
        if piece[0] != "%":
            spelling += r"\s+" if piece.isspace() else piece if piece.isalnum() else rf"\x{{{ord(piece):x}}}"
        elif piece[1:] in _NUMBERS:
            spelling += rf"(?P<{_NUMBERS[piece[1:]]}>\d{{{'2' if touches else '1,2'}}})"
        elif piece[1:] in _FIELDS:
            spelling += _FIELDS[piece[1:]]
        else:
            known = " ".join(sorted([*(f"%{letter}" for letter in (*_NUMBERS, *_FIELDS)), *_SHORTHANDS]))
            raise RefusalError("invalid_request", f"`date_format` holds {quote(piece)}. It may hold {known}.")
    names = re.findall(r"\(\?P<(\w+)>", spelling)
    if "year" not in names or len({*names}) < len(names):
        raise RefusalError("invalid_request", "`date_format` needs a year, %Y or %y, and each field at most once.")
    return spelling + "$"
