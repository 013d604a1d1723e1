"""An operator's rules, and where they apply in a text. Anchors are literal, and are looked for in the escaped text."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal

from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span, cuts_an_escape, escape, trimmed

Message = Literal["system", "user"]

_CLOSING_TAG = re.compile(r"</([\w.:-]+)>")
_FENCE = re.compile(rb"```+")
_HAS_WORDS = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class Anchors:
    start: str
    holds_start: bool
    end: str = ""  # with none, the end of the message
    holds_end: bool = False
    _escaped: tuple[bytes, bytes, bytes] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        closing = _CLOSING_TAG.fullmatch(self.end.strip())
        opening = escape(f"<{closing[1]}") if closing else b""
        object.__setattr__(self, "_escaped", (escape(self.start), escape(self.end), opening))

    def opens_in(self, raw: bytes) -> bool:
        return self._escaped[0] in raw

    def locate(self, raw: bytes) -> Span | None:
        """The block, without white space at its ends. None if it is not there, or if its extent is in doubt."""
        first, last, opening = self._escaped
        if (start := only_place(raw, first)) is None:
            return None
        inside, end = start + len(first), len(raw)
        if last:
            ends = list(islice(places(raw, last, inside), 64))
            if not ends or (len(ends) > 1 and self._may_be_torn(raw, start, ends, opening)):
                return None
            end = ends[0] + len(last) * self.holds_end
        start = start if self.holds_start else inside
        return None if len(_FENCE.findall(raw, start, end)) % 2 else trimmed(raw, start, end)

    def _may_be_torn(self, raw: bytes, start: int, ends: list[int], opening: bytes) -> bool:
        """A value may hold the end anchor. Bare punctuation is meant to match often; words are not."""
        if not opening:
            return _HAS_WORDS.search(self.end) is not None
        openings = [at for at in places(raw, opening, start) if raw[at + len(opening) :][:1] in b"> \\"]
        # Each later closing tag must close an element that opens behind the block.
        later = [at for at in openings if at > ends[0]]
        return len(openings) - len(later) > 1 or len(later) < len(ends) - 1


@dataclass(frozen=True)
class MoveRule:
    name: str
    anchors: Anchors
    to: Destination = Destination.SYSTEM
    message: Message = "system"
    before: str = ""  # an anchor in the same message, ahead of which the block lands


@dataclass(frozen=True)
class DocumentsRule:
    name: str
    anchors: Anchors
    kind: str  # how its documents are set apart
    divider: str
    message: Message = "system"


@dataclass(frozen=True)
class ApplicationRules:
    name: str
    match: str
    model: str = ""
    tools: tuple[str, ...] = ()
    moves: tuple[MoveRule, ...] = ()
    documents: tuple[DocumentsRule, ...] = ()
    escaped_match: bytes = field(init=False, repr=False, compare=False)
    beyond_ascii: bool = field(init=False, repr=False, compare=False)  # of its anchors
    has_digits: bool = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "escaped_match", escape(self.match))
        anchors = [text for rule in self.rules for text in (rule.anchors.start, rule.anchors.end)]
        words = "".join([self.match, *anchors, *(rule.before for rule in self.moves)])
        object.__setattr__(self, "beyond_ascii", not words.isascii())
        object.__setattr__(self, "has_digits", any(map(str.isdigit, words)))

    @property
    def rules(self) -> tuple[MoveRule | DocumentsRule, ...]:
        return (*self.moves, *self.documents)

    def admits(self, model: str, tools: Collection[str]) -> bool:
        named = not self.model or fnmatchcase(model.lower(), self.model.lower().replace("[", "[[]"))
        return named and all(name in tools for name in self.tools)


def places(raw: bytes, anchor: bytes, start: int = 0) -> Iterator[int]:
    while (start := raw.find(anchor, start)) >= 0:
        if not cuts_an_escape(raw, start):
            yield start
        start += 1


def only_place(raw: bytes, anchor: bytes) -> int | None:
    found = list(islice(places(raw, anchor), 2))
    return found[0] if len(found) == 1 else None
