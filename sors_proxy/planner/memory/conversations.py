"""Remembers how each conversation was forwarded, so that the proxy itself never changes a history.

A request is filed under its first and newest messages and its length. The next request of the same conversation
finds it by looking at the message before its last answer, which costs two hashes however long the history is.
"""

import msgspec

from sors_proxy.planner.memory.tables import Table
from sors_proxy.planner.text.edits import Layout
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import fingerprint

_ANSWERS_BACK = 3
_MESSAGES_BACK = 200
ALIKE = 4  # conversations with the same messages that are told apart by their system text


class Thread(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Which conversation it is, and how far it has come."""

    id: bytes = b""
    requests: int = 0
    turns: int = 0
    measured: tuple[int, int] = (0, 0)  # a number of turns, and their size


class SystemText(msgspec.Struct, frozen=True, array_like=True, gc=False):
    layout: Layout = Layout()
    values: tuple[bytes, ...] = ()  # a fingerprint of each part that changes
    rest: bytes = b""  # and one of all the others
    outcome: str = ""  # why nothing moved


class Tools(msgspec.Struct, frozen=True, array_like=True, gc=False):
    id: bytes = b""
    sent: bytes = b""  # a fingerprint of their order, while that has never changed
    forwarded: bytes = b""  # their order, unless it is that one


class Conversation(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """As of one request."""

    thread: Thread = Thread()
    application: bytes = b""
    system: SystemText = SystemText()
    user: tuple[int, Layout] | None = None  # the turn that was laid out
    tools: Tools = Tools()


def history_key(scope: bytes, prompt: Prompt, index: int) -> bytes:
    opening = scope + prompt.turn(0).identity
    return fingerprint(b"%b%b%d" % (opening, prompt.turn(index).identity, index)) if index else opening


class Conversations:
    def __init__(self, most_bytes: int) -> None:
        self._by_history = Table(tuple[Conversation, ...], most_bytes * 2 // 3)
        self._by_system_text = Table(Conversation, most_bytes // 3)

    def __len__(self) -> int:
        return len(self._by_history)

    def at(self, key: bytes) -> tuple[Conversation, ...]:
        return self._by_history.get(key) or ()

    def continued(self, scope: bytes, prompt: Prompt) -> tuple[tuple[Conversation, ...], bool]:
        """The requests with the longest history that this one continues, and whether it has any history at all."""
        answers, in_answer = 0, False
        for index in range(prompt.turn_count - 2, max(-1, prompt.turn_count - _MESSAGES_BACK), -1):
            role = prompt.turn(index).role
            if role == "assistant":
                in_answer = True
            elif in_answer and role != "system":
                answers, in_answer = answers + 1, False
                if (found := self.at(history_key(scope, prompt, index))) or answers == _ANSWERS_BACK:
                    return found, True
        return (), answers > 0

    def with_system_text(self, scope: bytes, text: bytes) -> Conversation | None:
        return self._by_system_text.get(scope + text)

    def remember(self, caller: bytes, scope: bytes, key: bytes, conversation: Conversation, steady: bool) -> None:
        layout = conversation.system.layout
        # Most requests are never followed up. They must push out neither running conversations, nor openings whose
        # layout could not be worked out again.
        share = (caller, conversation.thread.requests > 1, bool(layout.moves))
        others = self._by_history.get(key)
        kept = [other for other in others if other.system.layout.text != layout.text][: ALIKE - 1] if others else ()
        self._by_history.put(share, key, (conversation, *kept))
        # A text that is here already need only be kept from growing old.
        if layout.text and (not steady or conversation.thread.requests % 8 == 2):
            self._by_system_text.put(share, scope + layout.text, conversation)
