"""Finds token counts without parsing an answer. Quotes inside JSON strings are escaped, so output never matches."""

import re

_KEY = b'"usage"'
_SPAN = 600  # bytes of a usage object that are read
_COUNT = re.compile(rb'"(\w+)":\s*(\d{1,15})')
# A tool's schema or arguments may have a member named usage too, but not with these counts in it.
_USAGE = re.compile(rb'(?s)"usage"\s*:\s*\{.{0,%d}?"(?:prompt|input|output)_tokens":\s*\d' % _SPAN)


def token_counts(data: bytes, start: int) -> dict[bytes, bytes]:
    """The counts of the object at `start`."""
    return dict(_COUNT.findall(data, start, start + _SPAN)) if start >= 0 else {}


def last_usage(data: bytes | bytearray, end: int | None = None) -> int:
    """Where the last usage object starts, or -1."""
    start = data.rfind(_KEY, 0, end)
    while start >= 0 and not _USAGE.match(data, start):
        start = data.rfind(_KEY, 0, start)
    return start


def shorten(tail: bytearray, keep: int) -> None:
    """Keep the last `keep` bytes, and the last usage ahead of them: tools or token ids of any length may follow it."""
    cut = len(tail) - keep
    start = last_usage(tail, cut + len(_KEY))
    tail[:cut] = tail[start : start + _SPAN] if start >= 0 else b""
