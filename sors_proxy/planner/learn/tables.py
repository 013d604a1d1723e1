"""Bounded tables."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Table(Generic[Value]):
    """Drops the longest idle entry once it is full."""

    __slots__ = ("_capacity", "_entries")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        value = self._entries.get(key)
        if value is not None:
            self._entries.move_to_end(key)
        return value

    def put(self, key: Hashable, value: Value) -> None:
        entries = self._entries
        entries[key] = value
        entries.move_to_end(key)
        if len(entries) > self._capacity:
            entries.popitem(last=False)


class _Share:
    __slots__ = ("load", "name", "weights")

    def __init__(self, name: Hashable) -> None:
        self.name, self.load = name, 0
        self.weights: OrderedDict[bytes, int] = OrderedDict()


class FairTable(Generic[Value]):
    """Each entry belongs to a share. Only a share that holds its equal part or more loses entries, oldest first.

    Reading changes nothing, so a thread may read while the event loop writes.
    """

    __slots__ = ("_capacity", "_share_of", "_shares", "entries", "get", "load")

    def __init__(self, capacity: int) -> None:
        self._capacity, self.load = capacity, 0
        self._shares: OrderedDict[Hashable, _Share] = OrderedDict()
        self._share_of: dict[bytes, _Share] = {}
        self.entries: dict[bytes, Value] = {}
        self.get = self.entries.get

    def put(self, name: Hashable, key: bytes, value: Value, weight: int = 1) -> None:
        if (old := self._share_of.get(key)) is not None:
            self._release(old, old.weights.pop(key))
        share = self._shares.get(name)
        if share is None:
            share = self._shares[name] = _Share(name)
        self.entries[key], self._share_of[key], share.weights[key] = value, share, weight
        share.load += weight
        self.load += weight
        while self.load > self._capacity:
            loser = share if share.load * len(self._shares) >= self.load and len(share.weights) > 1 else self._large()
            oldest, weight = loser.weights.popitem(last=False)
            del self.entries[oldest], self._share_of[oldest]
            self._release(loser, weight)

    def _large(self) -> _Share:
        while (share := next(iter(self._shares.values()))).load * len(self._shares) < self.load:
            self._shares.move_to_end(share.name)
        return share

    def _release(self, share: _Share, weight: int) -> None:
        share.load -= weight
        self.load -= weight
        if not share.weights:
            del self._shares[share.name]
