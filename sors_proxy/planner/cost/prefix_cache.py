"""The model of an engine's prefix cache. Every cost and every estimate of reuse comes from here."""

import sys
from collections.abc import Hashable, Sequence

# A stretch of a prompt: what stands for it, and its size. If that is its text, a beginning of it can be reused too.
Piece = tuple[Hashable, int]

BLOCK = 64  # characters, about 16 tokens
_OPENING = 12  # pieces, in which another conversation may differ: system texts, tools and the first message
_NEWEST = 4  # and those in which the next request of this one may


class RecentSet:
    """Holds between `capacity` and about twice as many of the most recently used items."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._new: set[int] = set()
        self._old: set[int] = set()

    def __contains__(self, item: int) -> bool:
        return item in self._new or item in self._old

    def add(self, items: Sequence[int]) -> int:
        """How many of them, from the first on, were there already."""
        new, old, known = self._new, self._old, 0
        for item in items:
            if item not in new and item not in old:
                break
            known += 1
        if len(new) >= self._capacity:
            self._new, self._old = set(), new
        self._new.update(items)
        return known


class PrefixCache:
    def __init__(self, capacity: int = sys.maxsize) -> None:
        self._held = RecentSet(capacity)

    def compute(self, pieces: Sequence[Piece]) -> int:
        """How much of a prompt is not in the cache. Afterwards all of it is."""
        link = 0
        links = [link := hash((link, name)) for name, _ in pieces]  # each stands for all up to it
        missed = self._held.add(links)
        cost = sum([size for _, size in pieces[missed:]])
        # Only the texts in which a later prompt is likely to part ways are cut into blocks.
        if cost and isinstance(text := pieces[missed][0], str):
            cost -= BLOCK * self._add_blocks(links[missed - 1] if missed else 0, text)
        for index in range(missed + 1, len(pieces)):
            if not _OPENING <= index < len(pieces) - _NEWEST and isinstance(text := pieces[index][0], str):
                self._add_blocks(links[index - 1], text)
        return cost

    def _add_blocks(self, link: int, text: str) -> int:
        starts = range(0, len(text) - BLOCK + 1, BLOCK)
        return self._held.add([link := hash((link, text[at : at + BLOCK], 0)) for at in starts])
