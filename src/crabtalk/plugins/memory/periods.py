"""The past days that a query names in English, such as "last Tuesday" or "in March".

Date libraries give an instant where a search needs a span, and in free text they take words such as
"we", "may" and "8080" for dates.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

Days = tuple[date, date]
"""The first and the last."""
MAX_QUERY_CHARACTERS = 2000
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
SHORT_MONTHS = [name[:3] for name in MONTHS]
MONTH = rf"(?P<month>{'|'.join([*MONTHS, 'sept', *SHORT_MONTHS])})"
DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
YEAR = r"(?P<year>(?:19|20)[0-9]{2})"
UNIT = r"(?P<unit>day|week|month|year)"
COUNT = rf"(?P<count>[0-9]{{1,3}}|an?|{'|'.join(NUMBERS)})"
DAYS_PER_UNIT = {"day": 1, "week": 7, "month": 31, "year": 366}


class Period(NamedTuple):
    """Days that a query names."""

    first: date
    last: date
    phrase: str
    """The words that name them."""
    rest: str
    """The query without those words."""


def period_in(query: str, today: date) -> Period | None:
    text = " ".join(query[:MAX_QUERY_CHARACTERS].lower().split())
    for pattern, read in FORMS:
        whole = rf"\b(?:(?P<side>since|after|before) )?(?P<phrase>{pattern})\b"
        if found := re.search(whole, text):
            with suppress(ValueError, OverflowError):  # Such as 31 February.
                first, last = read(found, today)
                if found["side"] == "since":
                    last = today
                elif found["side"] == "after":
                    first, last = last + timedelta(1), today
                elif found["side"] == "before":
                    first, last = date.min, first - timedelta(1)
                rest = f"{text[: found.start()]} {text[found.end() :]}"
                return Period(first, last, found["phrase"], rest)
    return None


def _calendar_unit(unit: str, ago: int, today: date) -> Days:
    """A week begins on Monday."""
    if unit == "day":
        day = today - timedelta(ago)
        return day, day
    if unit == "week":
        monday = today - timedelta(today.weekday(), weeks=ago)
        return monday, monday + timedelta(6)
    if unit == "month":
        year, month = divmod(today.year * 12 + today.month - 1 - ago, 12)
        first = date(year, month + 1, 1)
        return first, (first + timedelta(31)).replace(day=1) - timedelta(1)
    return date(today.year - ago, 1, 1), date(today.year - ago, 12, 31)


def _count(written: str | None) -> int:
    if written in NUMBERS:
        return NUMBERS.index(written) + 1
    return int(written) if written and written.isdecimal() else 1


def _iso_day(found: re.Match[str], today: date) -> Days:
    day = date.fromisoformat(found["iso"])
    return day, day


def _day_of_month(found: re.Match[str], today: date) -> Days:
    month = SHORT_MONTHS.index(found["month"][:3]) + 1
    number = int(found["day"])
    latest_year = today.year if (month, number) <= (today.month, today.day) else today.year - 1
    day = date(int(found["year"] or latest_year), month, number)
    return day, day


def _month(found: re.Match[str], today: date) -> Days:
    month = SHORT_MONTHS.index(found["month"][:3]) + 1
    if found["year"]:
        return _calendar_unit("month", 0, date(int(found["year"]), month, 1))
    ago = (today.month - month) % 12
    if ago == 0 and found["phrase"].startswith("last"):
        ago = 12
    return _calendar_unit("month", ago, today)


def _year(found: re.Match[str], today: date) -> Days:
    return _calendar_unit("year", today.year - int(found["year"]), today)


def _weekday(found: re.Match[str], today: date) -> Days:
    weekday = WEEKDAYS.index(found["weekday"])
    ago = (today.weekday() - weekday) % 7
    if "week" in found["phrase"]:
        ago = today.weekday() + 7 - weekday
    elif ago == 0 and found["phrase"].startswith("last"):
        ago = 7
    return _calendar_unit("day", ago, today)


def _weekend(found: re.Match[str], today: date) -> Days:
    monday, _ = _calendar_unit("week", 0, today)
    return monday - timedelta(2), monday - timedelta(1)


def _ago(found: re.Match[str], today: date) -> Days:
    return _calendar_unit(found["unit"], _count(found["count"]), today)


def _until_today(found: re.Match[str], today: date) -> Days:
    count = _count(found.groupdict().get("count"))
    return today - timedelta(count * DAYS_PER_UNIT[found["unit"]]), today


def _this_or_last(found: re.Match[str], today: date) -> Days:
    return _calendar_unit(found["unit"], 1 if found["which"] == "last" else 0, today)


AFTER_SIDE = r"(?<=since )|(?<=after )|(?<=before )"
WEEKDAY = rf"(?P<weekday>{'|'.join(WEEKDAYS)})"
FORMS: tuple[tuple[str, Callable[[re.Match[str], date], Days]], ...] = (
    (r"(?P<iso>[0-9]{4}-[0-9]{2}-[0-9]{2})", _iso_day),
    (rf"{MONTH} {DAY}(?:,? {YEAR})?", _day_of_month),
    (rf"{DAY} (?:of )?{MONTH}(?:,? {YEAR})?", _day_of_month),
    (rf"{MONTH},? (?:of )?{YEAR}", _month),
    # Alone, "may" and "march" are ordinary words, and "April" is a name.
    (rf"(?:(?:in|during|last|this) |{AFTER_SIDE}){MONTH}(?: {YEAR})?", _month),
    (rf"(?:(?:in|during) |{AFTER_SIDE}){YEAR}", _year),
    (rf"(?<!next )(?:last |this )?{WEEKDAY}(?: (?:of )?last week)?", _weekday),
    (r"last weekend", _weekend),
    (rf"{COUNT} {UNIT}s? ago", _ago),
    (rf"(?:the )?(?:last|past) {COUNT} {UNIT}s?", _until_today),
    (rf"(?:the last|(?:the )?past) {UNIT}", _until_today),
    (r"(?P<which>this|last) (?P<unit>week|month|year)", _this_or_last),
    (r"(?:the )?day before yesterday", lambda _, today: _calendar_unit("day", 2, today)),
    (r"yesterday|last night", lambda _, today: _calendar_unit("day", 1, today)),
    (r"today|this (?:morning|afternoon|evening)", lambda _, today: (today, today)),
)
"""The first that matches is used, so a longer form stands before any that is a part of it."""
