"""Knows a set of tools whatever the order of the tools and of their keys, and the order in which it first came."""

from typing import Any, NamedTuple

import msgspec

from sors_proxy.planner.learn.alignment import without_digits
from sors_proxy.planner.learn.tables import FairTable
from sors_proxy.planner.text.strings import fingerprint

# For each tool, its fingerprint, and for each object in it the places of its keys among the sorted ones.
ToolOrder = tuple[tuple[bytes, tuple[int, ...]], ...]

_SHUFFLING = 3  # orders, after which a client is known to shuffle
_canonical = msgspec.json.Encoder(order="sorted").encode


class ToolSet(NamedTuple):
    id: bytes  # the same for the same tools in any order
    names: bytes  # the same for one application's tools, even if details in them differ
    order: ToolOrder
    listed: frozenset[str] = frozenset()  # their names, for rules to match


NO_TOOLS = ToolSet(b"", b"", ())


def identify(tools: bytes) -> ToolSet:
    # Anthropic clients put `cache_control` on whichever tool comes last.
    listed = [_without(tool, "cache_control") for tool in msgspec.json.decode(tools)]
    order = tuple((fingerprint(_canonical(tool)), tuple(_key_places(tool, []))) for tool in listed)
    functions = [tool.get("function", tool) for tool in listed if _is_tool(tool)]
    names = sorted(str(function.get("name")) for function in functions)
    # Clients write paths and dates into descriptions, but hardly into the opening of the shortest.
    shortest = min((repr(function.get("description")) for function in functions), key=lambda d: (len(d), d), default="")
    return ToolSet(
        set_id(order),
        fingerprint(repr(names).encode() + without_digits(shortest[:24].encode())),
        order,
        frozenset(names),
    )


def set_id(order: ToolOrder) -> bytes:
    return fingerprint(b"".join(sorted([name for name, _ in order])))


def _is_tool(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("function", tool), dict)


def _without(tool: Any, key: str) -> Any:
    return {k: v for k, v in tool.items() if k != key} if isinstance(tool, dict) else tool


def _key_places(value: Any, places: list[int]) -> list[int]:
    if type(value) is dict:
        keys = sorted(value)
        rank = {key: place for place, key in enumerate(keys)}
        places += [rank[key] for key in value]
        value = [value[key] for key in keys]
    for item in value if type(value) is list else ():
        if type(item) in (dict, list):
            _key_places(item, places)
    return places


class ToolOrders:
    def __init__(self, capacity: int) -> None:
        self._sets: FairTable[tuple[ToolOrder, int]] = FairTable(capacity)

    def first_order(self, scope: bytes, tools: ToolSet) -> tuple[ToolOrder | None, bool]:
        """With whether the client shuffles them."""
        order, others = self._sets.get(scope + tools.id, (None, 0))
        return order, others + 1 >= _SHUFFLING

    def learn(self, owner: bytes, scope: bytes, order: ToolOrder) -> None:
        key = scope + set_id(order)
        first, others = self._sets.get(key, (order, 0))
        self._sets.put(owner, key, (first, others + (first != order)))
