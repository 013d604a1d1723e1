"""Compares the line fingerprints of an application's texts. A place whose lines differ is a slot."""

import sys
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from itertools import chain, groupby, pairwise

import msgspec

from sors_proxy.planner.text.strings import WALL, without_digits

_OPENING = 48
_LONG_LINE = 400
_MOST_RECURRING = 2000  # bytes of recurring lines that still count as the value of a slot
_WALL = sha256(WALL.encode()).digest()[:8]


class Sample(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """All that is kept of one text."""

    text: bytes
    lines: tuple[bytes, ...]


class HashedLines:
    """A text's lines that are not blank. One that is much of the text counts by its sentences."""

    __slots__ = ("_by_size", "kept", "line_count", "numbers", "prints", "sizes")

    def __init__(self, text: str, most_kept: int = sys.maxsize) -> None:
        data = text.encode()
        lines = data.split(b"\n")
        self.line_count = len(lines)
        self.numbers = [number for number, line in enumerate(lines) if line and not line.isspace()]
        pieces = [lines[number] for number in self.numbers]
        self.sizes = list(map(len, pieces))
        long = max(_LONG_LINE, len(data) // 4)
        if max(self.sizes, default=0) > long:
            cut = [_sentences(piece) if len(piece) > long else [piece] for piece in pieces]
            self.numbers = [number for number, parts in zip(self.numbers, cut, strict=True) for _ in parts]
            pieces = list(chain.from_iterable(cut))
            self.sizes = list(map(len, pieces))
        self._by_size = sorted(range(len(pieces)), key=self.sizes.__getitem__)
        self.prints = [sha256(piece).digest()[:8] for piece in pieces]
        self.kept = self._merge_middle(most_kept) if len(pieces) > max(2, most_kept) else tuple(self.prints)

    def _merge_middle(self, most: int) -> tuple[bytes, ...]:
        """Values stand near the ends of a very long text, so all its middle lines get one fingerprint."""
        prints, end = self.prints, max(1, most // 2)
        # The edges are chosen by content, so they stay where they are when a slot outside gains or loses lines.
        first = min(range(end // 2, end), key=prints.__getitem__)
        last = min(range(len(prints) - end, len(prints) - end // 2), key=prints.__getitem__)
        prints[first : last + 1] = [sha256(b"".join(prints[first : last + 1])).digest()[:8]] * (last + 1 - first)
        return (*prints[:first], *prints[last:])

    def longest(self, count: int) -> list[bytes]:
        return [self.prints[index] for index in self._by_size[-count:]]

    def share_in(self, known: frozenset[bytes]) -> float:
        common = sum([size for size, line in zip(self.sizes, self.prints, strict=True) if line in known])
        return common / max(1, sum(self.sizes))


def _sentences(line: bytes) -> list[bytes]:
    return line.replace("。".encode(), b". ").split(b". ", 2000)


def opening_of(text: str) -> bytes:
    """The first words, as far as a label or a tag's name goes, whatever their digits."""
    opening = text[: 10 * _OPENING].lstrip()[:_OPENING].partition("\n")[0].partition(": ")[0]
    return without_digits(opening.replace(">", " ").partition(" ")[0] if opening.startswith("<") else opening)


def changing_lines(text: HashedLines, earlier: Sequence[Sample], least_hits: int, least_share: float) -> list[bool]:
    """For each line of the text, whether it lies in a slot."""
    held = [frozenset(sample.lines) for sample in earlier]
    hits = Counter(chain.from_iterable(held))
    needed = max(least_hits, least_share * (len(earlier) + 1)) - 1
    prints, changing = text.prints, [False] * text.line_count
    neighbours: list[set[tuple[bytes, bytes]]] = []
    fixed = [hits[line] == len(earlier) >= needed or line == _WALL for line in prints]
    for is_fixed, group in groupby(range(len(prints)), fixed.__getitem__):
        if is_fixed:
            continue
        run = list(group)
        rare = [index for index in run if hits[prints[index]] < needed]
        if sum(text.sizes[index] for index in run if hits[prints[index]] >= needed) > _MOST_RECURRING:
            run = rare
        elif not rare:
            # Lines that most texts have are an optional part, unless another text has something else in their place.
            neighbours = neighbours or [set(pairwise((b"", *sample.lines, b""))) for sample in earlier]
            around = (prints[run[0] - 1] if run[0] else b"", prints[run[-1] + 1] if run[-1] + 1 < len(prints) else b"")
            own = {prints[index] for index in run}
            if all(own <= lines or around in pairs for lines, pairs in zip(held, neighbours, strict=True)):
                continue
        for index in run:
            changing[text.numbers[index]] = True
    return changing
