"""Knows a list of tools whatever the order of the tools and of their keys, and writes it in another order."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from sors_proxy.planner.text.strings import fingerprint, without_digits

_items = msgspec.json.Decoder(list[Raw]).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_canonical = msgspec.json.Encoder(order="sorted").encode
# For each tool, its fingerprint, and for each object in it the places of its keys among the sorted ones.
_unpack = msgspec.msgpack.Decoder(list[tuple[bytes, list[int]]]).decode


class ToolList(msgspec.Struct, frozen=True, array_like=True, gc=False):
    id: bytes = b""  # the same for the same tools in any order
    application: bytes = b""  # the same for one application's tools, even if details in them differ
    order: bytes = b""
    size: int = 0
    names: bytes = b""  # a fingerprint of each

    def __contains__(self, name: object) -> bool:
        return fingerprint(str(name))[:8] in self.names


NO_TOOLS = ToolList()


def identify_tools(tools: bytes) -> ToolList:
    # Anthropic clients put `cache_control` on whichever tool comes last.
    listed = [_without(tool, "cache_control") for tool in msgspec.json.decode(tools)]
    spelled = [_canonical(tool) for tool in listed]
    prints = [fingerprint(tool)[:8] for tool in spelled]
    functions = _functions(listed)
    names = b"".join(sorted(fingerprint(name)[:8] for name in tool_names(listed)))
    # Clients write paths and dates into descriptions, but hardly into the opening of the shortest.
    shortest = min((repr(function.get("description")) for function in functions), key=lambda d: (len(d), d), default="")
    return ToolList(
        fingerprint(b"".join(sorted(prints))),
        fingerprint(names + without_digits(shortest[:24])),
        msgspec.msgpack.encode([(name, _key_places(tool, [])) for name, tool in zip(prints, listed, strict=True)]),
        sum(map(len, spelled)),
        names,
    )


def rewrite_tools(tools: bytes, sent: bytes, wanted: bytes) -> bytes:
    """From one order to another. Every value keeps its spelling. Nothing, if a tool comes twice."""
    listed = _items(tools)
    by_name = {name: (bytes(tool), places) for (name, places), tool in zip(_unpack(sent), listed, strict=True)}
    if len(by_name) < len(listed):
        return b""
    written = []
    for name, places in _unpack(wanted):
        tool, as_sent = by_name[name]
        written.append(tool if as_sent == places else _with_keys(tool, iter(places), "cache_control"))
    return b"[%b]" % b",".join(written)


def tool_names(listed: list[Any]) -> list[str]:
    return [name for function in _functions(listed) if isinstance(name := function.get("name"), str) and name]


def _functions(listed: list[Any]) -> list[dict[str, Any]]:
    functions = (tool.get("function", tool) for tool in listed if isinstance(tool, dict))
    return [function for function in functions if isinstance(function, dict)]


def _without(tool: Any, key: str) -> Any:
    return {k: v for k, v in tool.items() if k != key} if isinstance(tool, dict) and key in tool else tool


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


def _with_keys(value: bytes, places: Iterator[int], last: str | None = None) -> bytes:
    if value.startswith(b"["):
        return b"[%b]" % b",".join([_with_keys(bytes(item), places) for item in _items(value)])
    if not value.startswith(b"{"):
        return value
    members = _members(value)
    keys = sorted(members.keys() - {last})
    order = [keys[next(places)] for _ in keys]
    written = {key: Raw(_with_keys(bytes(members[key]), places)) for key in keys}
    return msgspec.json.encode({key: written[key] for key in order} | {k: v for k, v in members.items() if k == last})
