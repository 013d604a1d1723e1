"""Remembers how each conversation was forwarded, so that the proxy itself never changes a history.

A request is filed under its first and newest messages and its length. The next request of the same conversation
finds it by looking at the message before its last answer, which costs two hashes however long the history is.
"""

from collections.abc import Callable

import msgspec

from sors_proxy.planner.prompt import Layout, Prompt
from sors_proxy.planner.tables import Table, fingerprint
from sors_proxy.planner.tools import ToolOrder

IN_SYSTEM = -1
_ANSWERS_BACK = 3
_MESSAGES_BACK = 200


class Placed(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where a slot of the system text went."""

    key: bytes
    value: bytes
    home: int = IN_SYSTEM  # or the index of a turn
    tail: int = -1  # bytes of that turn's text that stay behind it; -1 for all


class Rewritten(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a user message was laid out."""

    index: int
    identity: bytes
    layouts: tuple[Layout, ...]


class Memory(msgspec.Struct, frozen=True, array_like=True, gc=False):
    requests: int = 0
    placed: tuple[Placed, ...] = ()
    rewritten: tuple[Rewritten, ...] = ()
    tools: ToolOrder = ()
    fixed: bytes = b""  # the system text outside its slots
    untouched: bytes = b""  # the whole system text, if it went before any slot of it was known


class Conversations:
    def __init__(self, capacity: int) -> None:
        self.on_remember: Callable[[bytes, Memory], None] | None = None
        # Most requests are never followed up, and must not push running conversations out.
        self._openings: Table[Memory] = Table(capacity)
        self._running: Table[Memory] = Table(capacity)

    def __len__(self) -> int:
        return len(self._openings) + len(self._running)

    def key(self, prompt: Prompt, index: int) -> bytes:
        opening = prompt.scope + prompt.turn(0).identity
        return fingerprint(b"%b%b%d" % (opening, prompt.turn(index).identity, index)) if index else opening

    def get(self, key: bytes) -> Memory | None:
        return self._openings.get(key) or self._running.get(key)

    def before(self, prompt: Prompt) -> tuple[Memory | None, bool]:
        """The conversation's last remembered request, and whether this one has any history at all."""
        answers, in_answer = 0, False
        for index in range(prompt.turn_count - 2, max(-1, prompt.turn_count - _MESSAGES_BACK), -1):
            if prompt.turn(index).role == "assistant":
                in_answer = True
            elif in_answer:
                answers, in_answer = answers + 1, False
                if (memory := self.get(self.key(prompt, index))) or answers == _ANSWERS_BACK:
                    return memory, True
        return None, answers > 0

    def remember(self, key: bytes, memory: Memory) -> None:
        self.adopt(key, memory)
        if self.on_remember is not None:
            self.on_remember(key, memory)

    def adopt(self, key: bytes, memory: Memory) -> None:
        (self._openings if memory.requests == 1 else self._running).put(key, memory)
