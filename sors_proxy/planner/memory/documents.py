"""Knows which runs of documents have been sent, and orders retrieved ones so that they repeat the longest."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import msgspec

from sors_proxy.planner.memory.tables import Table
from sors_proxy.planner.text.strings import fingerprint

_SEARCH_STEPS = 2000
_PAIRS_AMONG = 8
_EDGE = b"edge"


class Retrieval(msgspec.Struct, frozen=True, array_like=True, gc=False):
    scope: bytes
    retrieved: tuple[bytes, ...]
    sent: tuple[bytes, ...]
    bare: bool  # paragraphs, of which several may be one document


class DocumentOrders:
    def __init__(self, most_bytes: int) -> None:
        self._runs = Table(bool, most_bytes // 2)  # a trie, and pairs in the order retrieved
        self._documents = Table(tuple[int, bytes, bytes], most_bytes // 2)  # uses, and constant neighbours

    def order(self, scope: bytes, names: Sequence[bytes], sizes: Sequence[int], bare: bool) -> list[int]:
        """The longest run already sent, then the most used."""
        if len(set(names)) < len(names) or (bare and not self._are_independent(scope, names)):
            return list(range(len(names)))
        groups = self._groups(scope, names) if bare else [[index] for index in range(len(names))]
        groups.sort(key=lambda group: -(self._documents.get(scope + names[group[0]]) or (0,))[0])
        best: tuple[int, list[list[int]]] = (0, [])
        paths: list[tuple[bytes, int, list[list[int]]]] = [(scope, 0, [])]
        for _ in range(_SEARCH_STEPS // len(names)):
            if not paths:
                break
            node, size, run = paths.pop()
            best = (size, run) if size > best[0] else best
            for group in (group for group in reversed(groups) if group not in run):
                child = node
                for index in group:
                    child = fingerprint(child + names[index])
                if self._runs.get(child):
                    paths.append((child, size + sum(sizes[index] for index in group), [*run, group]))
        return [index for group in (*best[1], *(group for group in groups if group not in best[1])) for index in group]

    def learn(self, caller: bytes, retrieval: Retrieval) -> None:
        node = scope = retrieval.scope
        for name in retrieval.sent:
            node = fingerprint(node + name)
            self._runs.put(caller, node, True)
        names = (_EDGE, *retrieval.retrieved, _EDGE)
        for before, name, after in zip(names, names[1:], names[2:], strict=False):
            uses, *known = self._documents.get(scope + name) or (0, before, after)
            self._documents.put(
                caller, scope + name, (uses + 1, before * (known[0] == before), after * (known[1] == after))
            )
        if retrieval.bare and self._are_independent(scope, retrieval.retrieved):
            self._runs.put(caller, scope, True)
        elif retrieval.bare:
            for one, other in combinations(retrieval.retrieved[:_PAIRS_AMONG], 2):
                self._runs.put(caller, scope + one + other, True)

    def _are_independent(self, scope: bytes, names: Sequence[bytes]) -> bool:
        """Bare paragraphs could all be one document, until the client itself has sent two of them both ways round."""
        swapped = (self._runs.get(scope + other + one) for one, other in combinations(names[:_PAIRS_AMONG], 2))
        return bool(self._runs.get(scope)) or any(swapped)

    def _groups(self, scope: bytes, names: Sequence[bytes]) -> list[list[int]]:
        """Two paragraphs are one document until one of them has been seen without the other."""
        groups = [[0]]
        for index, (one, other) in enumerate(pairwise(names), 1):
            follower = (self._documents.get(scope + one) or (0, b"", other))[2]
            leader = (self._documents.get(scope + other) or (0, one, b""))[1]
            if follower == other and leader == one:
                groups[-1].append(index)
            else:
                groups.append([index])
        return groups
