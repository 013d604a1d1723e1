"""What is done to a text, as values. They hold offsets in escaped bytes and fingerprints, so they can be kept."""

import msgspec

from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span


class Home(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The message that holds a value which left the system text."""

    index: int
    identity: bytes
    tail: int  # bytes of its text that stay behind the value; -1 for all


class Move(msgspec.Struct, frozen=True, array_like=True, gc=False):
    start: int
    end: int
    to: Destination
    landing: int  # where it goes if it stays in its message
    value: bytes = b""  # a fingerprint of its slot and content
    home: Home | None = None


class Reorder(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Blocks that change places with each other."""

    blocks: tuple[Span, ...]  # in their new order
    subject: str  # what the order annotation calls them


class Edits(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The offsets of each hold once those ahead of it are done."""

    reorders: tuple[Reorder, ...] = ()
    moves: tuple[Move, ...] = ()  # in the order in which they land


UNEDITED = Edits()
