"""Remembers how each conversation was forwarded, so that the proxy itself never changes a history.

A request is filed under its first and newest messages and its length. The next request of the same conversation
finds it by looking at the message before its last answer, which costs two hashes however long the history is.
"""

import msgspec

from sors_proxy.planner.learn.tables import FairTable
from sors_proxy.planner.learn.tools import ToolOrder
from sors_proxy.planner.text.edits import UNEDITED, Edits
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import fingerprint

_ANSWERS_BACK = 3
_MESSAGES_BACK = 200
ALIKE = 4  # conversations with the same messages that are told apart by their system text


class Rewritten(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a user message was laid out."""

    index: int
    identity: bytes
    edits: Edits
    respelled: bool = False  # their offsets count the text in its plain spelling


class Memory(msgspec.Struct, frozen=True, array_like=True, gc=False):
    thread: bytes = b""  # the same for all requests of a conversation
    requests: int = 0
    size: int = 0  # of its messages
    system: bytes = b""  # a fingerprint of the system text as sent
    edits: Edits = UNEDITED
    values: tuple[bytes, ...] = ()  # a fingerprint for each gap of the system text
    context: bytes = b""  # the system text without them
    application: bytes = b""
    rewritten: tuple[Rewritten, ...] = ()
    tools: ToolOrder = ()
    restless: bool = False
    outcome: str = ""


def history_key(scope: bytes, prompt: Prompt, index: int) -> bytes:
    opening = scope + prompt.turn(0).identity
    return fingerprint(b"%b%b%d" % (opening, prompt.turn(index).identity, index)) if index else opening


class Conversations:
    def __init__(self, capacity: int) -> None:
        self._table: FairTable[tuple[Memory, ...]] = FairTable(2 * capacity)

    def __len__(self) -> int:
        return self._table.load // 2

    def at(self, key: bytes) -> tuple[Memory, ...]:
        return self._table.get(key, ())

    def continued(self, scope: bytes, prompt: Prompt) -> tuple[tuple[Memory, ...], bool]:
        """The requests with the longest history that this one continues, and whether it has any history at all."""
        answers, in_answer = 0, False
        for index in range(prompt.turn_count - 2, max(-1, prompt.turn_count - _MESSAGES_BACK), -1):
            role = prompt.turn(index).role
            if role == "assistant":
                in_answer = True
            elif in_answer and role != "system":
                answers, in_answer = answers + 1, False
                if (found := self._table.get(history_key(scope, prompt, index))) or answers == _ANSWERS_BACK:
                    return found or (), True
        return (), answers > 0

    def with_system_text(self, scope: bytes, system: bytes) -> Memory | None:
        found = self._table.get(scope + system + b"s")
        return found[0] if found else None

    def remember(self, owner: bytes, scope: bytes, key: bytes, memory: Memory) -> None:
        # Most requests are never followed up. They must push out neither running conversations, nor openings whose
        # layout could not be worked out again.
        share = (owner, memory.requests > 1, memory.restless, memory.edits is not UNEDITED and bool(memory.edits.moves))
        others = self._table.get(key)
        kept = [other for other in others if other.system != memory.system][: ALIKE - 1] if others else ()
        self._table.put(share, key, (memory, *kept))
        if memory.system:
            self._table.put(share, scope + memory.system + b"s", (memory,))
