"""Tells a clock from a deadline in any language: a clock keeps advancing, and a deadline jumps about."""

import re
from collections.abc import Sequence
from itertools import pairwise

Moment = tuple[int, ...]  # the second of the day, or -1; then the other numbers

_STAMP = re.compile(r"\d{4}\D{1,3}\d\d?\D{1,3}\d\d?|\d\d?\D{1,3}\d\d?\D{1,3}\d{4}")
_TIME = re.compile(
    r"(\d\d?)[:：h时時点시] ?(\d\d)(?:[:：分분] ?(\d\d)(?:[.,]\d+)?)?(?:\s?([ap])\.?m\b)?", re.IGNORECASE
)
_LATE = 120  # seconds by which requests may overtake each other
_MOST_DAYS = 3


def moment_in(text: str) -> Moment:
    time = _TIME.search(text)
    if time is None:
        return (-1, *(int(number) for number in re.findall(r"\d{1,13}", text)[:4]))
    hour = int(time[1]) % 12 + 12 * (time[4].lower() == "p") if time[4] else int(time[1])
    rest = f"{text[: time.start()]} {text[time.end() :]}"
    date = found[0] if (found := _STAMP.search(rest)) else " ".join(re.findall(r"\b\d{1,4}\b", rest)[:2])
    return (3600 * hour + 60 * int(time[2]) + int(time[3] or 0), *map(int, re.findall(r"\d+", date)))


def keeps_advancing(moments: Sequence[Moment]) -> bool:
    steps = [_follows(*pair) for pair in pairwise(moments)]
    return bool(steps) and sum(steps) >= 0.9 * len(steps)


def _follows(old: Moment, new: Moment) -> bool:
    if len(old) != len(new):
        return False
    differing = [(a, b) for a, b in zip(old[1:], new[1:], strict=True) if a != b]
    if not differing:
        return new[0] >= old[0] - _LATE or old[0] - new[0] > 20 * 3600
    return all(
        0 < b - a <= _MOST_DAYS or (b <= _MOST_DAYS and a in (12, *range(26, 32))) or b > a > 10**8
        for a, b in differing
    )
