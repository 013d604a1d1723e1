"""A model of an engine's prefix cache, in characters. Every estimate of reuse comes from here."""

from collections.abc import Sequence
from typing import NamedTuple

from sors_proxy.insight.rendering import Rendered, Segment

BLOCK = 64  # characters, about 16 tokens
MESSAGE_OVERHEAD = 24  # what a template prints around a message
_NEWEST = 2  # messages, in which the next request of a conversation may differ


class Reuse(NamedTuple):
    size: int
    reused: int
    segment: int  # where reuse ends
    offset: int


class RecentSet:
    """Holds between `capacity` and about twice as many of the most recently used items."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._new: set[int] = set()
        self._old: set[int] = set()

    def __contains__(self, item: int) -> bool:
        return item in self._new or item in self._old

    def add(self, items: Sequence[int]) -> None:
        if len(self._new) >= self._capacity:
            self._new, self._old = set(), self._new
        self._new.update(items)

    def see(self, item: int) -> bool:
        """Whether it was there already."""
        known = item in self
        self.add((item,))
        return known

    def see_chain(self, links: Sequence[int]) -> int:
        """How many were there already. Each link stands for all before it, so the known ones come first."""
        low, high = 0, len(links)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if links[middle] in self else (low, middle)
        is_fresh = low and links[low - 1] in self._new and len(self._new) < self._capacity
        self.add(links[low:] if is_fresh else links)
        return low


class Hashes:
    """The fingerprints of one request's layouts, which are mostly alike and so are worked out once."""

    def __init__(self) -> None:
        self._chains: dict[int, tuple[Rendered, list[int], list[int]]] = {}
        self._blocks: dict[int, list[int]] = {}

    def of_segments(self, prompt: Rendered) -> tuple[list[int], list[int]]:
        """A link for the scope and for each segment, and the size of the prompt up to each link."""
        if id(prompt) not in self._chains:
            link, size = hash(prompt.scope), 0
            links = [link, *[link := hash((link, segment)) for segment in prompt.segments]]
            sizes = [0, *[size := size + len(text) + MESSAGE_OVERHEAD for _, text in prompt.segments]]
            self._chains[id(prompt)] = prompt, links, sizes
        return self._chains[id(prompt)][1:]

    def of_blocks(self, before: int, after: int, segment: Segment) -> list[int]:
        if after not in self._blocks:
            link, text = hash((before, segment.role)), segment.text
            starts = range(0, len(text) - BLOCK + 1, BLOCK)
            self._blocks[after] = [link := hash((link, text[at : at + BLOCK])) for at in starts]
        return self._blocks[after]


class PrefixCache:
    def __init__(self, blocks: int) -> None:
        self._held = RecentSet(blocks)

    def admit(self, prompt: Rendered, hashes: Hashes | None = None) -> Reuse:
        """A message costs one hash. Only those in which a later prompt is likely to part ways are cut into blocks."""
        hashes, segments = hashes or Hashes(), prompt.segments
        links, sizes = hashes.of_segments(prompt)
        missed = self._held.see_chain(links[1:])
        if missed == len(segments):
            return Reuse(sizes[-1], sizes[-1], missed, 0)
        offset = BLOCK * self._held.see_chain(hashes.of_blocks(links[missed], links[missed + 1], segments[missed]))
        for index in range(max(missed + 1, len(segments) - _NEWEST), len(segments)):
            self._held.add(hashes.of_blocks(links[index], links[index + 1], segments[index]))
        return Reuse(sizes[-1], sizes[missed] + offset, missed, offset)
