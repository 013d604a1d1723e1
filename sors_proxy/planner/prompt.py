"""A prompt as the planner sees it, whatever the API.

Text stays JSON-escaped, as the client sent it, until a rule needs to read it. A known prompt is then rearranged
without being decoded, and everything that is not moved keeps its bytes.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Literal, Protocol

import msgspec

from sors_proxy.planner.tables import fingerprint

Role = Literal["system", "user", "assistant", "tool"]
Span = tuple[int, int]
Piece = Span | bytes

BLANK_LINE = rb"\n\n"

_decode_string = msgspec.json.Decoder(str).decode
# Runs whose characters all take the same number of bytes, and runs of UTF-8.
_WIDE_RUN = re.compile(
    rb"(?=[\\\x80-\xff])(?:((?:\\[^u])+)|((?:\\u(?![dD][89abAB])....)+)|((?:\\u[dD][89abAB].{8})+)|[\x80-\xff]+)"
)
_RUN_WIDTH = {1: 2, 2: 6, 3: 12}
_SPACES = (b" ", rb"\n", rb"\r", rb"\t")


def unescape(raw: bytes) -> str:
    return _decode_string(b'"%b"' % raw)


def escape(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


class Layout(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A new order for a text: spans of the old one, and escaped additions."""

    pieces: tuple[Piece, ...]
    in_bytes: bool  # whether spans count escaped bytes, or characters


class Part:
    """One JSON string of the request, without its quotes."""

    __slots__ = ("raw", "source")

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        # The part whose text this one now holds, and whose other keys (`cache_control`) should follow.
        self.source: Part | None = None


class Text:
    """Neighbouring parts, read as one text with a blank line between them."""

    __slots__ = ("_chars", "changed", "parts", "raw", "tagged")

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.raw = parts[0].raw if len(parts) == 1 else BLANK_LINE.join([part.raw for part in parts])
        self.changed = False
        self.tagged: Tagged | None = None
        self._chars: str | None = None

    @property
    def chars(self) -> str:
        if self._chars is None:
            self._chars = unescape(self.raw)
        return self._chars

    def byte_offsets(self, offsets: Iterable[int]) -> dict[int, int]:
        """Where each of these character offsets lies in `raw`."""
        found: dict[int, int] = {}
        wanted = sorted(set(offsets), reverse=True)
        surplus = 0
        for run in _WIDE_RUN.finditer(self.raw):
            if not wanted:
                break
            start, size = run.start() - surplus, run.end() - run.start()
            width = _RUN_WIDTH.get(run.lastindex or 0)
            count = size // width if width else len(run[0].decode())
            while wanted and wanted[-1] < start + count:
                offset = wanted.pop()
                inside = max(offset - start, 0)
                used = inside * width if width else len(self.chars[start : start + inside].encode())
                found[offset] = offset + surplus + used - inside
            surplus += size - count
        return found | {offset: offset + surplus for offset in wanted}

    def apply(self, layout: Layout) -> None:
        if len(self.parts) > 1:
            self._spread(layout)
            self.raw = BLANK_LINE.join([part.raw for part in self.parts])
        else:
            cuts, cut, in_bytes = [], self._cut, layout.in_bytes
            for piece in layout.pieces:
                cuts.append(piece if isinstance(piece, bytes) else cut(piece[0], piece[1], in_bytes))
            self.raw = self.parts[0].raw = b"".join(cuts)
        self._chars = None
        self.changed = True

    def _cut(self, start: int, end: int, in_bytes: bool) -> bytes:
        return self.raw[start:end] if in_bytes else escape(self.chars[start:end])

    def _spread(self, layout: Layout) -> None:
        """Deal the pieces out to the parts: a part's first piece opens a new one, so none is left empty."""
        joint = len(BLANK_LINE) if layout.in_bytes else 2
        sizes = [len(part.raw if layout.in_bytes else unescape(part.raw)) for part in self.parts]
        starts = [0, *accumulate(size + joint for size in sizes)]
        groups: dict[int, list[bytes]] = {}
        current: list[bytes] = []
        pending: list[bytes] = []
        last_index, last_end, last_cut = -1, -joint, b" "
        for piece in layout.pieces:
            if isinstance(piece, bytes):
                pending.append(piece)
                continue
            for index in range(bisect_right(starts, piece[0]) - 1, min(bisect_right(starts, piece[1]), len(sizes))):
                start, end = max(piece[0], starts[index]), min(piece[1], starts[index] + sizes[index])
                if start >= end:
                    continue
                cut = self._cut(start, end, layout.in_bytes)
                opens = index not in groups
                # Some engines join parts with nothing, so new neighbours bring their own separator.
                were_neighbours = opens and start == last_end + joint
                spaced = pending or last_cut.endswith(_SPACES) or cut.startswith(_SPACES)
                if index != last_index and not were_neighbours and not spaced:
                    pending.append(BLANK_LINE)
                if opens:
                    current = groups[index] = []
                current += [*pending, cut]
                pending, last_index, last_end, last_cut = [], index, end, cut
        if not groups:
            current = groups[0] = []
        current += pending
        sources = [part.source or part for part in self.parts]
        order = [*groups, *(index for index in range(len(sizes)) if index not in groups)]
        for part, index in zip(self.parts, order, strict=True):
            part.raw, part.source = b"".join(groups.get(index, ())), sources[index]


class Tagged(msgspec.Struct, frozen=True, gc=False):
    """How a text ends once its tags are handled, in escaped bytes counted from its end."""

    dynamic: int  # where its dynamic blocks begin
    query: int  # where the text that stays last begins


class Turn:
    """One message behind the leading system text."""

    __slots__ = ("_identity", "result", "role", "texts")

    def __init__(self, role: Role, texts: Sequence[Text], result: Text | None = None) -> None:
        self.role = role
        self.texts = texts  # what its author wrote; images and the like stand between two texts
        self.result = result  # its last tool result
        self._identity = b""

    @property
    def identity(self) -> bytes:
        """Of the words alone, as they were when first asked: clients move `cache_control` from turn to turn."""
        if not self._identity:
            texts = self.texts if self.result is None else (self.result,)
            self._identity = fingerprint(texts[0].raw if len(texts) == 1 else b"\0".join([t.raw for t in texts]))
        return self._identity


class Prompt(Protocol):
    """The planner edits the texts in place, and sets `tool_order`."""

    scope: bytes  # a fingerprint of what else separates engine caches: API, model, `cache_salt`
    system: Text | None
    tools: bytes  # the JSON array, or nothing
    tool_order: Sequence[int] | None
    turn_count: int
    conversational: bool
    layout_matters: bool  # the answer echoes, cuts or continues the prompt by position

    def turn(self, index: int) -> Turn: ...

    def turns_matching(self, pattern: re.Pattern[bytes]) -> Iterable[Turn]:
        """The turns in whose JSON the pattern is found, without decoding the others."""

    def surroundings(self) -> str:
        """Text of a raw prompt that lies beyond its template tokens: to be read, never edited."""
