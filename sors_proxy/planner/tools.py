"""Forwards a set of tools in the order in which it was first seen."""

from collections.abc import Callable

import msgspec

from sors_proxy.planner.tables import Table, fingerprint

ToolOrder = tuple[bytes, ...]

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class ToolOrders:
    def __init__(self, capacity: int) -> None:
        self.on_first_seen: Callable[[ToolOrder], None] | None = None
        self._first: Table[ToolOrder] = Table(capacity)
        self._known: Table[tuple[bytes, ToolOrder]] = Table(capacity)

    def identify(self, tools: bytes) -> tuple[bytes, ToolOrder]:
        """A fingerprint of the set, whatever its order, and one of each tool as sent."""
        key = fingerprint(tools)
        found = self._known.get(key)
        if found is None:
            order = tuple(_name(bytes(tool)) for tool in _split(tools))
            found = (_name_of_set(order), order)
            self._known.put(key, found)
        return found

    def first_order(self, name: bytes, order: ToolOrder) -> ToolOrder:
        first = self._first.get(name)
        if first is None:
            self._first.put(name, order)
            if self.on_first_seen is not None:
                self.on_first_seen(order)
        return first or order

    def adopt(self, order: ToolOrder) -> None:
        """Take note of an order that another replica saw first."""
        name = _name_of_set(order)
        self._first.put(name, self._first.get(name) or order)


def _name_of_set(order: ToolOrder) -> bytes:
    return fingerprint(b"".join(sorted(order)))


def _name(tool: bytes) -> bytes:
    # Anthropic clients put `cache_control` on whichever tool comes last.
    if not tool.startswith(b"{"):
        return fingerprint(tool)
    return fingerprint(
        b"\0".join([key.encode() + value for key, value in _fields(tool).items() if key != "cache_control"])
    )
