"""An operator's rules, and where they apply in a text. Anchors are literal."""

import re
from collections.abc import Container
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span, trimmed

Message = Literal["system", "user"]

_CLOSING_TAG = re.compile(r"</([\w.:-]+)>")
_FENCE = re.compile(r"```+")
_HAS_WORDS = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class Anchors:
    start: str
    holds_start: bool
    end: str = ""  # with none, the end of the message
    holds_end: bool = False

    def locate(self, text: str) -> Span | None:
        """The block, without white space at its ends. None if it is not there, or if its extent is in doubt."""
        if (start := only_place(text, self.start)) is None:
            return None
        inside, end = start + len(self.start), len(text)
        if self.end:
            end = text.find(self.end, inside)
            if end < 0 or self._may_be_torn(text, start, end):
                return None
            end += len(self.end) * self.holds_end
        start = start if self.holds_start else inside
        return None if len(_FENCE.findall(text, start, end)) % 2 else trimmed(text, start, end)

    def _may_be_torn(self, text: str, start: int, end: int) -> bool:
        """A value may hold the end anchor. Bare punctuation is meant to match often; words are not."""
        if not _HAS_WORDS.search(self.end) or not (later := text.count(self.end, end + 1)):
            return False
        if (closing := _CLOSING_TAG.fullmatch(self.end.strip())) is None:
            return True
        # Each later closing tag must close an element that opens behind the block.
        openings = re.compile(rf"<{re.escape(closing[1])}[>\s]").findall
        return len(openings(text, start, end)) > 1 or len(openings(text, end)) < later


@dataclass(frozen=True)
class MoveRule:
    name: str
    anchors: Anchors
    to: Destination = Destination.SYSTEM
    message: Message = "system"
    before: str = ""  # an anchor in the same message, ahead of which the block lands
    permissions_stay: bool = False  # a value that says who may do what keeps the system role


@dataclass(frozen=True)
class DocumentsRule:
    name: str
    anchors: Anchors
    kind: str  # how its documents are set apart
    divider: str
    message: Message = "system"


Rule = MoveRule | DocumentsRule


@dataclass(frozen=True)
class ApplicationRules:
    name: str
    match: str
    model: str = ""
    tools: tuple[str, ...] = ()
    moves: tuple[MoveRule, ...] = ()
    documents: tuple[DocumentsRule, ...] = ()

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.moves, *self.documents)

    def admits(self, model: str, tools: Container[str]) -> bool:
        named = not self.model or fnmatchcase(model.lower(), self.model.lower().replace("[", "[[]"))
        return named and all(name in tools for name in self.tools)


def only_place(text: str, anchor: str) -> int | None:
    first = text.find(anchor)
    return first if first >= 0 and text.find(anchor, first + 1) < 0 else None
