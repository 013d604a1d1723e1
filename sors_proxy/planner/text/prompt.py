"""A prompt as the planner sees it, whatever the API."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import Literal, Protocol

from sors_proxy.planner.text.strings import Text, fingerprint

Role = Literal["system", "user", "assistant", "tool"]
LANDING = b"landing"  # among the pieces of a text: what moves within it lands here


class Destination(StrEnum):
    SYSTEM = "system"  # the end of its own message
    CONVERSATION = "conversation"  # the start of the first user message
    TURN = "turn"  # the newest user message or tool result


class Content(IntEnum):
    """The kinds of block that may move unasked."""

    DATA = 0  # whose label says that it is background
    FIELDS = 1  # with a clock or an id among them
    CLOCK = 2
    ID = 3


class Turn:
    """One message behind the leading system text."""

    __slots__ = ("_identity", "result", "role", "texts")

    def __init__(self, role: Role, texts: Sequence[Text], result: Text | None = None) -> None:
        self.role = role
        self.texts = texts  # what its author wrote; images and the like stand between two texts
        self.result = result  # its last tool result
        self._identity = b""

    @property
    def identity(self) -> bytes:
        """Of the words alone: clients move `cache_control` from turn to turn."""
        if not self._identity:
            texts = self.texts if self.result is None else (self.result,)
            self._identity = fingerprint(texts[0].raw if len(texts) == 1 else b"\0".join([t.raw for t in texts]))
        return self._identity


class Prompt(Protocol):
    """The planner only reads it."""

    scope: bytes  # what else separates engine caches: API, model, `cache_salt`
    model: str
    system: Sequence[Text]  # one for each leading system message
    tools: bytes  # the JSON array, or nothing
    size: int  # of the whole request
    turn_count: int
    conversational: bool
    layout_matters: bool  # the answer echoes, cuts or continues the prompt by position
    stored: bool  # the engine keeps the messages for a later request
    chained: bool  # this is such a later request

    def turn(self, index: int) -> Turn: ...

    def turns_matching(self, pattern: re.Pattern[bytes]) -> Iterable[Turn]:
        """The turns in whose JSON the pattern is found, without decoding the others."""

    def size_of(self, start: int, end: int) -> int:
        """Of these turns, roughly."""

    def surroundings(self) -> str:
        """Text of a raw prompt that lies beyond its template tokens: to be read, never edited."""


def newest_input(prompt: Prompt) -> int:
    """The index of the newest turn, passing over system notes that close the request."""
    index = prompt.turn_count - 1
    while index and prompt.turn(index).role == "system":
        index -= 1
    return index
