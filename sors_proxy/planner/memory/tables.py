"""A table that is bounded in bytes, and shared fairly."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

import msgspec

Value = TypeVar("Value")

_OVERHEAD = 350  # bytes that Python spends on an entry, beside its value


class _Share:
    __slots__ = ("keys", "load", "name")

    def __init__(self, name: Hashable) -> None:
        self.name, self.load = name, 0
        self.keys: OrderedDict[bytes, None] = OrderedDict()


class Table(Generic[Value]):
    """Each entry belongs to a share. Only a share that holds its equal part or more loses entries, oldest first.

    Values are held packed, so their size is known. Reading changes nothing, so a thread may read while the event loop
    writes.
    """

    def __init__(self, kind: type[Value], most_bytes: int) -> None:
        self._pack, self._unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(kind).decode
        self._most_bytes, self._load = most_bytes, 0
        self._shares: OrderedDict[Hashable, _Share] = OrderedDict()
        self._entries: dict[bytes, tuple[bytes, _Share]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: bytes) -> Value | None:
        entry = self._entries.get(key)
        return None if entry is None else self._unpack(entry[0])

    def put(self, name: Hashable, key: bytes, value: Value) -> None:
        if (old := self._entries.get(key)) is not None:
            self._release(key, *old)
        if (share := self._shares.get(name)) is None:
            share = self._shares[name] = _Share(name)
        packed = bytes(memoryview(self._pack(value)))  # the encoder's own result has room to spare
        self._entries[key], share.keys[key] = (packed, share), None
        share.load += len(packed) + _OVERHEAD
        self._load += len(packed) + _OVERHEAD
        while self._load > self._most_bytes:
            loser = share if self._is_large(share) and len(share.keys) > 1 else self._large_share()
            oldest = next(iter(loser.keys))
            self._release(oldest, *self._entries.pop(oldest))

    def _is_large(self, share: _Share) -> bool:
        return share.load * len(self._shares) >= self._load

    def _large_share(self) -> _Share:
        while not self._is_large(share := next(iter(self._shares.values()))):
            self._shares.move_to_end(share.name)
        return share

    def _release(self, key: bytes, packed: bytes, share: _Share) -> None:
        del share.keys[key]
        share.load -= len(packed) + _OVERHEAD
        self._load -= len(packed) + _OVERHEAD
        if not share.keys:
            del self._shares[share.name]
