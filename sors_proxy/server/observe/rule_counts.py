"""Counts each rule's hits and misses, and says when one has stopped matching."""

import logging
from collections.abc import Iterable

from sors_proxy.server.observe.metrics import Figures

log = logging.getLogger("sors")

_MISSES_IN_A_ROW = 20


class _Count:
    __slots__ = ("hits", "in_a_row", "misses")

    def __init__(self) -> None:
        self.hits = self.misses = self.in_a_row = 0


class RuleCounts:
    def __init__(self) -> None:
        self._counts: dict[str, _Count] = {}

    def start(self, names: Iterable[str]) -> None:
        """A rule that has been loaded again keeps its totals, and gets a new chance."""
        self._counts = {name: self._counts.get(name) or _Count() for name in names}
        for count in self._counts.values():
            count.in_a_row = 0

    def add(self, tried: Iterable[tuple[str, bool]]) -> None:
        for name, fired in tried:
            if (count := self._counts.get(name)) is None:
                continue
            if fired:
                count.hits, count.in_a_row = count.hits + 1, 0
                continue
            count.misses, count.in_a_row = count.misses + 1, count.in_a_row + 1
            if count.in_a_row == _MISSES_IN_A_ROW:
                log.warning(
                    "the rule %a has missed %d requests in a row: if its client has changed, run sors tune again",
                    name,
                    _MISSES_IN_A_ROW,
                )

    def figures(self) -> Figures:
        return {
            name: {"hits": count.hits, "misses": count.misses, "stopped": int(count.in_a_row >= _MISSES_IN_A_ROW)}
            for name, count in self._counts.items()
        }
