"""The strings of a request, and how a new layout is written into them.

Text stays JSON-escaped, as the client sent it, until a rule needs to read it. A known prompt is then rearranged
without being decoded, and everything that is not moved keeps its bytes.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import accumulate, pairwise

import msgspec

Span = tuple[int, int]
Piece = Span | bytes

BLANK_LINE = rb"\n\n"
WALL = "\x01"  # a line of its own, which stands for the end of a message
MESSAGE_BREAK = rb"\n\n\u0001\n\n"

_decode_string = msgspec.json.Decoder(str).decode
# Runs whose characters all take the same number of bytes, and runs of UTF-8.
_WIDE_RUN = re.compile(
    rb"(?=[\\\x80-\xff])(?:((?:\\[^u])+)|((?:\\u(?![dD][89abAB])....)+)|((?:\\u[dD][89abAB].{8})+)|[\x80-\xff]+)"
)
_RUN_WIDTH = {1: 2, 2: 6, 3: 12}
_SPACES = (b" ", rb"\n", rb"\r", rb"\t")
_ANY_ESCAPE, _ASCII_ESCAPE = re.compile(rb"\\[u/]"), re.compile(rb"\\(?:u00[0-7]|/)")
_SPACE = re.compile(rb"(?:\\[nrt]| )*+")
_MOST_BYTES, _MOST_LINES = 16 << 20, 250_000  # or tags


def fingerprint(data: bytes | memoryview) -> bytes:
    return sha256(data).digest()[:16]


def unescape(raw: bytes) -> str:
    return _decode_string(b'"%b"' % raw)


def escape(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _escape_to_ascii(text: str) -> bytes:
    return json.dumps(text).encode()[1:-1]


class Part:
    """One JSON string of the request, without its quotes."""

    __slots__ = ("raw", "source")

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        # The part whose text this one now holds, and whose other keys (`cache_control`) should follow.
        self.source: Part | None = None


class Text:
    """Neighbouring parts, read as one text with a blank line between them."""

    __slots__ = ("_chars", "changed", "edits", "parts", "pieces", "raw", "tagged")

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.raw = parts[0].raw if len(parts) == 1 else BLANK_LINE.join([part.raw for part in parts])
        self.changed = False
        self.edits = 0  # how often its bytes have changed
        self.pieces: Sequence[Piece] | None = None  # that it became last
        self.tagged: Tagged | None = None
        self._chars: str | None = None

    @property
    def chars(self) -> str:
        if self._chars is None:
            self._chars = unescape(self.raw)
        return self._chars

    def stretch(self, start: int, end: int) -> "Text":
        return Text([Part(self.raw[start:end])])

    def plainly_spelled(self, beyond_ascii: bool = True) -> bytes:
        """As `escape` writes it, at least in ASCII. Clients differ in which characters they escape."""
        escaped = _ANY_ESCAPE if beyond_ascii else _ASCII_ESCAPE
        return escape(self.chars) if escaped.search(self.raw) else self.raw

    def respell(self, beyond_ascii: bool = True) -> bool:
        """The new spelling is forwarded only if the text is edited too."""
        if (plain := self.plainly_spelled(beyond_ascii)) is self.raw:
            return False
        self.raw, self.edits = plain, self.edits + 1
        for part in self.parts:
            part.raw = escape(unescape(part.raw)) if len(self.parts) > 1 else plain
        return True

    def byte_offsets(self, offsets: Iterable[int]) -> dict[int, int]:
        """Where each of these character offsets lies in `raw`."""
        wanted = sorted(set(offsets))
        # Nearly every client spells a text in one of two ways, and to spell it again is far quicker than to scan it.
        spell = _escape_to_ascii if self.raw.isascii() and not self.chars.isascii() else escape
        found, at = {}, 0
        for start, end in pairwise((0, *wanted)):
            if not self.raw.startswith(spelled := spell(self.chars[start:end]), at):
                return self._scan_for(wanted[::-1])
            found[end] = at = at + len(spelled)
        return found

    def _scan_for(self, wanted: list[int]) -> dict[int, int]:
        found: dict[int, int] = {}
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

    def apply(self, pieces: Sequence[Piece]) -> None:
        """Become these pieces: spans of `raw`, and escaped additions."""
        if len(self.parts) > 1:
            self._spread(pieces)
            self.raw = BLANK_LINE.join([part.raw for part in self.parts])
        else:
            raw = self.raw
            self.raw = self.parts[0].raw = b"".join([raw[p[0] : p[1]] if isinstance(p, tuple) else p for p in pieces])
        self._chars, self.pieces, self.changed = None, pieces, True
        self.edits += 1

    def _spread(self, pieces: Sequence[Piece]) -> None:
        """Deal the pieces out to the parts: a part's first piece opens a new one, so none is left empty."""
        joint, sizes = len(BLANK_LINE), [len(part.raw) for part in self.parts]
        starts = [0, *accumulate(size + joint for size in sizes)]
        groups: dict[int, list[bytes]] = {}
        current: list[bytes] = []
        pending: list[bytes] = []
        last_index, last_end, last_cut = -1, -joint, b" "
        for piece in pieces:
            if isinstance(piece, bytes):
                pending.append(piece)
                continue
            for index in range(bisect_right(starts, piece[0]) - 1, min(bisect_right(starts, piece[1]), len(sizes))):
                start, end = max(piece[0], starts[index]), min(piece[1], starts[index] + sizes[index])
                if start >= end:
                    continue
                cut = self.raw[start:end]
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


def joined(messages: Sequence[Text]) -> Text:
    """Neighbouring messages as one text to read, with a wall between each two."""
    return messages[0] if len(messages) == 1 else Text([Part(MESSAGE_BREAK.join([text.raw for text in messages]))])


def cuts_an_escape(raw: bytes, offset: int) -> bool:
    """Whether an odd number of backslashes comes just before the offset."""
    start = offset
    while start and raw[start - 1] == 0x5C:
        start -= 1
    return (offset - start) % 2 == 1


def is_too_large(raw: bytes) -> bool:
    if len(raw) < _MOST_LINES:
        return False
    return len(raw) > _MOST_BYTES or max(raw.count(rb"\n"), raw.count(b"<") + raw.count(rb"\u003")) > _MOST_LINES


def skip_space(raw: bytes, start: int, end: int) -> int:
    space = _SPACE.match(raw, start, end)
    return space.end() if space else start


def space_before(raw: bytes, least: int, at: int) -> int:
    while at > least:
        if raw[at - 1] == 0x20:
            at -= 1
        elif raw[at - 2 : at] in _SPACES and not cuts_an_escape(raw, at - 2):
            at -= 2
        else:
            break
    return at


def trimmed(raw: bytes, start: int, end: int) -> Span:
    start = skip_space(raw, start, end)
    return start, space_before(raw, start, end)
