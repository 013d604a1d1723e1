"""What planning returns: the new wording of each text that is to change. The prompt itself is only read."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import msgspec

from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import BLANK_LINE, MESSAGE_BREAK, Span, Text, fingerprint, unescape

Cutting = Span | str  # a span of a text, or an addition
NewPart = tuple[int, str]  # the part whose other keys, such as `cache_control`, go with it; and its words


class Arrival(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The message that takes a value from the system text."""

    index: int
    identity: bytes
    tail: int  # characters of its text that stay behind the value; -1 for all


class Move(msgspec.Struct, frozen=True, array_like=True, gc=False):
    start: int
    end: int
    to: Destination
    landing: int  # where it goes if it stays in its message
    value: bytes = b""  # a fingerprint of its content
    arrival: Arrival | None = None


class Reorder(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Blocks that change places with each other."""

    blocks: tuple[Span, ...]  # in their new order
    subject: str  # what the order annotation calls them


class Layout(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How one text is laid out. It holds no words, so it can be kept and repeated on the same text."""

    text: bytes = b""  # a fingerprint
    reorders: tuple[Reorder, ...] = ()  # the offsets of each step hold once those ahead of it are done
    moves: tuple[Move, ...] = ()  # in the order in which they land


class Tagged(msgspec.Struct, frozen=True, gc=False):
    """How a text ends once its tags are gone, in characters counted from its end."""

    dynamic: int  # where its dynamic blocks begin
    query: int  # where the text that stays last begins


class Edits:
    """Each step of planning reads a text as the steps before it have left it."""

    __slots__ = ("tagged", "texts", "tools")

    def __init__(self) -> None:
        self.texts: dict[Text, list[NewPart]] = {}
        self.tagged: dict[Text, Tagged] = {}
        self.tools = b""  # the JSON array, if its order changes

    def copy(self) -> "Edits":
        other = Edits()
        other.texts, other.tagged, other.tools = dict(self.texts), self.tagged, self.tools
        return other

    def read(self, text: Text) -> str:
        parts = self.texts.get(text)
        return text.chars if parts is None else BLANK_LINE.join([words for _, words in parts])

    def read_all(self, messages: Sequence[Text]) -> str:
        """Neighbouring messages as one text, with a wall between each two."""
        return MESSAGE_BREAK.join([self.read(text) for text in messages])

    def identify(self, messages: Sequence[Text]) -> bytes:
        """The same for messages that now have the same words in the same parts."""
        if self.texts and any(text in self.texts for text in messages):
            return fingerprint(b"\1" + msgspec.msgpack.encode([self.texts.get(text, text.raw) for text in messages]))
        return fingerprint(b"\n".join([b"\0".join([part.raw for part in text.parts]) for text in messages]))

    def rewrite(self, text: Text, cuttings: Sequence[Cutting]) -> None:
        chars = self.read(text)
        if len(text.parts) == 1:
            self.texts[text] = [(0, "".join([c if isinstance(c, str) else chars[c[0] : c[1]] for c in cuttings]))]
        else:
            parts = self.texts.get(text) or [(index, unescape(part.raw)) for index, part in enumerate(text.parts)]
            self.texts[text] = _deal_out(chars, parts, cuttings)


def _deal_out(chars: str, parts: list[NewPart], cuttings: Sequence[Cutting]) -> list[NewPart]:
    """A part's first cutting opens a new part, so that a text keeps its number of parts."""
    joint = len(BLANK_LINE)
    starts = [0, *accumulate(len(words) + joint for _, words in parts)]
    groups: dict[int, list[str]] = {}
    current: list[str] = []
    added: list[str] = []
    last_index, last_end, last_cut = -1, -joint, " "
    for cutting in cuttings:
        if isinstance(cutting, str):
            added.append(cutting)
            continue
        for index in range(bisect_right(starts, cutting[0]) - 1, min(bisect_right(starts, cutting[1]), len(parts))):
            start, end = max(cutting[0], starts[index]), min(cutting[1], starts[index + 1] - joint)
            if start >= end:
                continue
            cut, opens = chars[start:end], index not in groups
            # Some engines join parts with nothing, so new neighbours bring their own separator.
            were_neighbours = opens and start == last_end + joint
            is_spaced = added or last_cut[-1].isspace() or cut[0].isspace()
            if index != last_index and not were_neighbours and not is_spaced:
                added.append(BLANK_LINE)
            if opens:
                current = groups[index] = []
            current += [*added, cut]
            added, last_index, last_end, last_cut = [], index, end, cut
    if not groups:
        current = groups[0] = []
    current += added
    order = [*groups, *(index for index in range(len(parts)) if index not in groups)]
    return [(parts[index][0], "".join(groups.get(index, ()))) for index in order]
