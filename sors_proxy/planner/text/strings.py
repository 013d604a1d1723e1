"""The strings of a request. Every offset in the planner counts characters, so how JSON is spelled changes nothing."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Protocol

import msgspec
import orjson

Span = tuple[int, int]

BLANK_LINE = "\n\n"
WALL = "\x01"  # a line of its own, which stands for the end of a message
MESSAGE_BREAK = f"\n\n{WALL}\n\n"

_MOST_CHARS, _MOST_LINES = 16 << 20, 250_000  # or tags
_decode = msgspec.json.Decoder(str).decode
_ZEROES = bytes.maketrans(b"123456789", b"0" * 9)


def fingerprint(data: bytes | str) -> bytes:
    return sha256(data.encode() if isinstance(data, str) else data).digest()[:16]


def without_digits(text: str) -> bytes:
    return text.encode().translate(_ZEROES)


def unescape(raw: bytes) -> str:
    return _decode(b'"%b"' % raw)


def escape(text: str) -> bytes:
    return orjson.dumps(text)[1:-1]


class Part(Protocol):
    raw: bytes  # one JSON string of the request, without its quotes


class Text:
    """Neighbouring parts, read as one text with a blank line between them. It is decoded only if it is read."""

    __slots__ = ("_chars", "parts", "raw")

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.raw = parts[0].raw if len(parts) == 1 else rb"\n\n".join([part.raw for part in parts])
        self._chars: str | None = None

    @property
    def chars(self) -> str:
        if self._chars is None:
            self._chars = unescape(self.raw)
        return self._chars


def is_too_large(text: str) -> bool:
    if len(text) < _MOST_LINES:
        return False
    return len(text) > _MOST_CHARS or max(text.count("\n"), text.count("<")) > _MOST_LINES


def skip_space(text: str, start: int, end: int) -> int:
    while start < end and text[start].isspace():
        start += 1
    return start


def space_before(text: str, start: int, end: int) -> int:
    while end > start and text[end - 1].isspace():
        end -= 1
    return end


def trimmed(text: str, start: int, end: int) -> Span:
    start = skip_space(text, start, end)
    return start, space_before(text, start, end)
