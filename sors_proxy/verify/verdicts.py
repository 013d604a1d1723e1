"""Paired accuracy, its confidence interval, and what may be concluded from it."""

from collections import defaultdict
from collections.abc import Hashable
from math import sqrt
from typing import NamedTuple

MARGIN = 0.05  # the loss that the interval must rule out
LEAST_QUESTIONS = 100
LEAST_ACCURACY = 0.2  # below it, the model has too little to lose for the test to show anything
SAFE, LOSES, UNDECIDED = "safe", "loses accuracy", "not enough evidence"
_Z = 1.96


class Pair(NamedTuple):
    passage: Hashable  # or whatever else several pairs have in common
    as_sent: bool
    laid_out: bool


class Result(NamedTuple):
    questions: int
    as_sent: float
    laid_out: float
    low: float  # the 95% interval of the difference
    high: float
    verdict: str


def in_points(difference: float, low: float, high: float) -> str:
    return f"{100 * difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def judge(pairs: list[Pair]) -> Result:
    count = len(pairs)
    if not count:
        return Result(0, 0.0, 0.0, -1.0, 1.0, UNDECIDED)
    lost = sum(pair.as_sent and not pair.laid_out for pair in pairs)
    won = sum(pair.laid_out and not pair.as_sent for pair in pairs)
    difference = (won - lost) / count
    # Agresti and Min's interval, which is not zero wide when no pair disagrees.
    independent = (won + lost + 1 - (won - lost) ** 2 / (count + 2)) / (count + 2) ** 2
    # Questions on one passage rise and fall together, so they count for less.
    residuals: defaultdict[Hashable, float] = defaultdict(float)
    for pair in pairs:
        residuals[pair.passage] += pair.laid_out - pair.as_sent - difference
    clustered = sum(r * r for r in residuals.values()) / count**2 * len(residuals) / max(1, len(residuals) - 1)
    reach = _Z * sqrt(max(independent, clustered))
    low, high = max(-1.0, difference - reach), min(1.0, difference + reach)
    as_sent = sum(pair.as_sent for pair in pairs) / count
    verdict = UNDECIDED
    if high < 0 and lost >= 6:
        verdict = LOSES
    elif low > -MARGIN and count >= LEAST_QUESTIONS and as_sent >= LEAST_ACCURACY:
        verdict = SAFE
    return Result(count, as_sent, as_sent + difference, low, high, verdict)
