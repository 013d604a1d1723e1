"""Writes a list of tools in another order of its tools and their keys. Every value keeps its spelling."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Raw

_items = msgspec.json.Decoder(list[Raw]).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_Order = Sequence[tuple[bytes, tuple[int, ...]]]


def rewrite_tools(tools: bytes, sent: _Order, wanted: _Order) -> bytes:
    """Both orders name each tool, with the places of its keys among the sorted ones, object by object."""
    by_name = {name: (bytes(tool), places) for (name, places), tool in zip(sent, _items(tools), strict=True)}
    written = []
    for name, places in wanted:
        tool, as_sent = by_name[name]
        written.append(tool if as_sent == places else _with_keys(tool, iter(places), "cache_control"))
    return b"[%b]" % b",".join(written)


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
