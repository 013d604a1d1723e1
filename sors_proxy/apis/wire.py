"""Edits JSON by splicing. What is not edited keeps its bytes: key order, number spelling, escapes and white space."""

import re
from collections.abc import Sequence
from functools import cache

import msgspec
import orjson
from msgspec import Raw

from sors_proxy.planner.text.edits import NewPart
from sors_proxy.planner.text.strings import Text, escape

Splice = tuple[int, int, bytes]
Chunks = list[bytes | memoryview]

split_array = msgspec.json.Decoder(list[Raw]).decode
_LARGE = 32 << 10
_BETWEEN_ITEMS = re.compile(rb"[\s,]*")


class CannotSplice(ValueError):
    """The place of a value in the body is not certain."""


@cache
def _key_pattern(key: bytes) -> re.Pattern[bytes]:
    return re.compile(rb'"%b"\s*:\s*' % key)


class Node:
    """A JSON value. Where it lies in the body is worked out only if it is edited."""

    __slots__ = ("_key", "_parent", "_start", "body", "raw")

    def __init__(
        self, body: bytes, raw: Raw | bytes, parent: "Node | Array | None" = None, key: bytes | int = 0
    ) -> None:
        self.body, self.raw, self._parent, self._key = body, raw, parent, key
        self._start = 0 if parent is None else -1

    def member(self, key: bytes, raw: Raw | bytes) -> "Node":
        return Node(self.body, raw, self, key)

    @property
    def start(self) -> int:
        if self._start < 0:
            parent, key = self._parent, self._key
            if isinstance(parent, Node) and isinstance(key, bytes):
                self._start = self._find_in_body(key) or parent.find_member(key, self.raw, len(self.raw))
            elif isinstance(parent, Array) and isinstance(key, int):
                self._start = parent.item_start(key)
        return self._start

    def _find_in_body(self, key: bytes) -> int:
        """A value that is most of the body cannot be in it twice, so its parents need not be found."""
        body, raw = self.body, self.raw
        hit = _key_pattern(key).search(body, 0, 1024) if 2 * len(raw) > len(body) else None
        return hit.end() if hit and body.startswith(raw, hit.end()) else 0

    def find_member(self, key: bytes, opening: Raw | bytes, least_size: int, in_array: bool = False) -> int:
        """Where the key is followed by `opening`. The true place is one such, so it is certain if there is no other."""
        body, search = self.body, _key_pattern(key).search
        at = self.start
        end, found = at + len(self.raw), -1
        while hit := search(body, at, end):
            at = hit.end()
            value = _skip_between(body, at + 1) if in_array and body[at] == 0x5B else at
            if body.startswith(opening, value):
                if found >= 0:
                    raise CannotSplice(key)
                found, at = value, value + least_size
        if found < 0:
            raise CannotSplice(key)
        return found


class Array:
    """The items of an object's member, already split."""

    __slots__ = ("_key", "_owner", "_starts", "items")

    def __init__(self, owner: Node, key: bytes, items: Sequence[Raw]) -> None:
        self._owner, self._key, self.items = owner, key, items
        self._starts: list[int] = []

    def node(self, index: int) -> Node:
        return Node(self._owner.body, self.items[index], self, index)

    def item_start(self, index: int) -> int:
        body, items, starts = self._owner.body, self.items, self._starts
        if not starts:
            starts.append(self._owner.find_member(self._key, items[0], sum(map(len, items)), in_array=True))
        if index > 16 and len(starts) <= index:
            # Nearly every client puts the same separator between all items.
            gap = self.item_start(1) - starts[0] - len(items[0])
            guess = starts[0] + sum(map(len, items[:index])) + gap * index
            if body.startswith(items[index], guess):
                return guess
        while len(starts) <= index:
            starts.append(_skip_between(body, starts[-1] + len(items[len(starts) - 1])))
        if index and not body.startswith(items[index], starts[index]):
            raise CannotSplice(self._key)
        return starts[index]


def _skip_between(body: bytes, at: int) -> int:
    gap = _BETWEEN_ITEMS.match(body, at)
    return gap.end() if gap else at


class StringPart:
    """A string of the body, or the stretch of it from `skip` for `size` bytes."""

    __slots__ = ("block", "node", "raw", "skip")

    def __init__(self, node: Node, block: Node | None = None, skip: int = 0, size: int | None = None) -> None:
        self.node, self.block, self.skip = node, block, skip
        self.raw = memoryview(node.raw)[1 + skip : -1 if size is None else 1 + skip + size].tobytes()


def size_as_text(raw: Raw | bytes) -> int:
    """The same however the JSON is spelled. What is very large is mostly an image, which costs few tokens."""
    return _LARGE if len(raw) > 6 * _LARGE else min(_LARGE, len(orjson.dumps(orjson.loads(bytes(raw)))))


def is_string(raw: Raw | bytes) -> bool:
    return len(raw) > 1 and memoryview(raw)[0] == 0x22


def is_array(raw: Raw | bytes) -> bool:
    return len(raw) > 1 and memoryview(raw)[0] == 0x5B


def splices_of(text: Text, new_parts: Sequence[NewPart]) -> list[Splice]:
    parts: Sequence[StringPart] = text.parts  # type: ignore[assignment]
    splices = []
    for part, (index, words) in zip(parts, new_parts, strict=True):
        source = parts[index]
        if source is not part and source.block and part.block and all(one.block for one in parts):
            body, start = memoryview(source.node.body), source.node.start + 1
            keys_before = body[source.block.start : start]
            keys_after = body[start + len(source.raw) : source.block.start + len(source.block.raw)]
            block = b"".join((keys_before, escape(words), keys_after))
            splices.append((part.block.start, part.block.start + len(part.block.raw), block))
        else:
            start = part.node.start + 1 + part.skip
            splices.append((start, start + len(part.raw), escape(words)))
    return splices


def splice(body: bytes, splices: list[Splice]) -> Chunks:
    view, at = memoryview(body), 0
    chunks: Chunks = []
    for start, end, replacement in sorted(splices):
        chunks += (view[at:start], replacement)
        at = end
    chunks.append(view[at:])
    return chunks
