"""A list of messages as a prompt. A message is decoded only when the planner asks for it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from sors_proxy.apis.base import Envelope, depends_on_layout, scope_of
from sors_proxy.apis.wire import Array, Node, Splice, StringPart, is_array, is_string, size_as_text, split_array
from sors_proxy.planner.text.prompt import Role, Turn
from sors_proxy.planner.text.strings import Text

# Engines look for Claude Code's billing line at the very start, so it is not part of the text.
_BILLING_LINE = re.compile(rb"x-anthropic-billing-header:(?:[^\\]|\\[^n])*+(?:\\n)*")
_MESSAGES_MEASURED = 64
# An answer is never read or edited, so it need not be decoded.
_IS_AN_ANSWER, _ANSWER = re.compile(rb'\{"role": ?"assistant"').match, Turn("assistant", ())
_TEXT_TYPES = ("text", "input_text")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "tool",
    "function": "tool",
}


class Item(msgspec.Struct, gc=False):
    """A message or one of its parts."""

    role: str | None = None
    type: Any = None
    content: Raw = Raw()
    text: Raw = Raw()
    output: Raw = Raw()


decode_item = msgspec.json.Decoder(Item).decode
Runs = list[list[StringPart]]


def text_runs(owner: Node, key: bytes, content: Raw | bytes, others: list[tuple[Node, Item]] | None = None) -> Runs:
    """The runs of text in a message's content. The parts between them are added to `others`."""
    if is_string(content):
        return [[StringPart(Node(owner.body, content, owner, key))]]
    runs: Runs = [[]]
    array = Array(owner, key, split_array(content) if is_array(content) else ())
    for index, raw in enumerate(array.items):
        block = array.node(index)
        part = Item() if is_string(raw) else decode_item(raw)
        if part.type in _TEXT_TYPES and is_string(part.text):
            runs[-1].append(StringPart(block.member(b"text", part.text), block))
        else:
            runs.append([])
            if others is not None:
                others.append((block, part))
    return [run for run in runs if run]


class Transcript:
    conversational = True

    def __init__(self, api: bytes, root: Node, envelope: Envelope, messages: Array, lead: Runs) -> None:
        self.scope = scope_of(api, envelope)
        self.tools = bytes(envelope.tools) if len(envelope.tools) > 4 and is_array(envelope.tools) else b""
        self.size = len(root.body)
        self.model = envelope.model if isinstance(envelope.model, str) else ""
        self.stored = envelope.store is True and api == b"responses"
        self.chained = bool(envelope.previous_response_id)
        self._root, self._messages = root, messages
        self._turns: dict[int, Turn] = {}
        self._first = 0
        # Each run of text is a message of its own to the planner, so nothing crosses an image either.
        while self._first < len(messages.items):
            node = messages.node(self._first)
            message = decode_item(node.raw)
            if message.role != "system" and message.role != "developer":
                self._turns[0] = self._read(node, message)
                break
            lead += self._runs(node, message)
            self._first += 1
        if lead and lead[0][0].raw.startswith(b"x-anthropic-"):
            lead[0] = _without_billing_line(lead[0])
        self.system: Sequence[Text] = [Text(parts) for parts in lead if parts]
        self.turn_count = len(messages.items) - self._first
        # Some engines continue a last assistant message.
        continued = self.turn_count > 0 and self.turn(self.turn_count - 1).role == "assistant"
        self.layout_matters = continued or depends_on_layout(envelope)

    def add_user_string(self, runs: Runs) -> None:
        """For a request that has one string in place of a list of messages."""
        self._turns[0], self.turn_count = Turn("user", [*map(Text, runs)]), 1

    def turn(self, index: int) -> Turn:
        turn = self._turns.get(index)
        if turn is None:
            if _IS_AN_ANSWER(self._messages.items[self._first + index]):
                return _ANSWER
            node = self._messages.node(self._first + index)
            turn = self._turns[index] = self._read(node, decode_item(node.raw))
        return turn

    def turns_matching(self, pattern: re.Pattern[bytes]) -> Iterable[Turn]:
        if not self._messages.items:
            return self._turns.values()
        messages = self._messages.items[self._first :]
        return [self.turn(index) for index, raw in enumerate(messages) if pattern.search(raw)]

    def surroundings(self) -> str:
        return ""

    def size_of(self, start: int, end: int) -> int:
        if not self._messages.items:
            return sum(len(text.chars) for text in self.turn(0).texts) if start < end else 0
        first = self._first + max(start, end - _MESSAGES_MEASURED)
        return sum(map(size_as_text, self._messages.items[first : self._first + end]))

    def tools_splice(self, tools: bytes) -> Splice:
        start = self._root.member(b"tools", self.tools).start
        return start, start + len(self.tools), tools

    def _runs(self, node: Node, message: Item) -> Runs:
        return text_runs(node, b"content", message.content)

    def _read(self, node: Node, message: Item) -> Turn:
        role = _ROLES.get(message.role or "", "assistant")
        if role == "assistant":
            return Turn(role, ())
        runs = self._runs(node, message)
        return tool_turn(runs) if role == "tool" else Turn(role, [*map(Text, runs)])


def tool_turn(result: Runs, texts: Runs | None = None) -> Turn:
    return Turn("tool", [Text(run) for run in texts or ()], Text(result[-1]) if result else None)


def _without_billing_line(parts: list[StringPart]) -> list[StringPart]:
    first = parts[0]
    line = _BILLING_LINE.match(first.raw)
    if line is None:
        return parts
    if line.end() == len(first.raw) or first.block is not None:
        return parts[1:]
    return [StringPart(first.node, skip=line.end()), *parts[1:]]
