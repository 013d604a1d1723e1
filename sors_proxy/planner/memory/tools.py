"""The order in which each set of tools is forwarded: the first seen, until its author changes it and keeps to that."""

import msgspec

from sors_proxy.planner.memory.tables import Table
from sors_proxy.planner.text.strings import fingerprint

_KEPT_FOR_GOOD = 6  # times in a row that a new order must come
_SHUFFLING = 2  # changes of order, after which a client is known to shuffle


class ToolOrder(msgspec.Struct, frozen=True, array_like=True, gc=False):
    forwarded: bytes
    last_sent: bytes  # a fingerprint
    in_a_row: int = 1
    changes: int = 0

    @property
    def is_shuffled(self) -> bool:
        return self.changes >= _SHUFFLING


class ToolOrders:
    def __init__(self, most_bytes: int) -> None:
        self._orders = Table(ToolOrder, most_bytes)
        self.get = self._orders.get

    def learn(self, caller: bytes, key: bytes, sent: bytes) -> None:
        name = fingerprint(sent)
        if (known := self.get(key)) is None:
            order = ToolOrder(sent, name)
        elif known.last_sent != name:
            order = ToolOrder(known.forwarded, name, 1, known.changes + 1)
        elif known.in_a_row + 1 < _KEPT_FOR_GOOD:
            order = ToolOrder(known.forwarded, name, known.in_a_row + 1, known.changes)
        else:
            order = ToolOrder(sent, name, _KEPT_FOR_GOOD)
        self._orders.put((caller, known is None), key, order)
