"""One request while it is planned: its prompt, the conversation that it continues, and the plan so far."""

from dataclasses import dataclass

import msgspec

from sors_proxy.planner.memory.conversations import ALIKE, Conversation, Thread, history_key
from sors_proxy.planner.memory.documents import Retrieval
from sors_proxy.planner.memory.knowledge import Knowledge, Lesson
from sors_proxy.planner.moves.mover import Mover
from sors_proxy.planner.moves.tools import NO_TOOLS, ToolList, identify_tools
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.edits import Edits, Layout, Reorder
from sors_proxy.planner.text.prompt import Prompt, newest_input
from sors_proxy.planner.text.strings import Span, Text, fingerprint

NEW_CONVERSATION = Conversation()
_WORDS_READ = 2000


@dataclass(frozen=True, slots=True)
class Options:
    """What the operator decides. The defaults live with the settings."""

    tags: bool
    auto_detect: bool
    into_turn: bool
    reorder_documents: bool
    annotate: bool
    tools_position: str
    stability_threshold: float
    min_hits: int
    min_block_length: int
    max_fingerprints: int


class Plan(msgspec.Struct, gc=False):
    """What is known of a request once it is planned. Its edits are apart from this."""

    outcome: Reason = Reason.NO_GAIN
    lesson: Lesson | None = None
    turn_would_help: bool = False
    application: bytes = b""  # the id of the learned application of its opening text
    opening: bytes = b""  # the same for requests with the same tools and system text, or else first message
    ruled_as: str = ""  # the name of the rules that matched
    rules: tuple[tuple[str, bool], ...] = ()  # each rule that was tried, and whether it fired

    def note(self, reason: Reason) -> None:
        """Keep the reason that says most."""
        if self.outcome is Reason.NO_GAIN or (self.outcome is Reason.LEARNING and reason is not Reason.NO_GAIN):
            self.outcome = reason


class Request:
    def __init__(
        self, prompt: Prompt, edits: Edits, lesson: Lesson, knowledge: Knowledge, options: Options, tools_first: bool
    ) -> None:
        self.prompt, self.edits, self.lesson, self.knowledge, self.options = prompt, edits, lesson, knowledge, options
        self.plan, self.mover = Plan(Reason.NO_GAIN, lesson), Mover(prompt, edits, options.annotate)
        self.tools, self.tools_first = self._identify_tools() if prompt.tools else NO_TOOLS, tools_first
        self.newest = newest_input(prompt) if prompt.turn_count > 1 else 0
        self.system_text = edits.identify(prompt.system) if prompt.system else b""  # a fingerprint
        self.key = history_key(lesson.scope, prompt, self.newest)
        self.continued: tuple[Conversation, ...] = ()  # the requests with the longest history that it continues
        self.last = NEW_CONVERSATION  # the one of those that is its own conversation's
        self.has_history = self.steady = False  # steady: that one had the same system text
        if self.newest > 1:
            self.continued, self.has_history = knowledge.conversations.continued(lesson.scope, prompt)
            same = [one for one in self.continued if one.system.layout.text == self.system_text]
            self.steady, self.last = bool(same), (*same, *self.continued, NEW_CONVERSATION)[0]
        self._measured = self.last.thread.measured

    def sent_before(self) -> Conversation | None:
        """A request that had this system text, which the engine may still hold as it was forwarded then."""
        if self.steady:
            return self.last
        # Clients rewrite history, and many conversations may open alike.
        is_unlinked = len(self.continued) in (0, ALIKE)
        return (
            self.knowledge.conversations.with_system_text(self.lesson.scope, self.system_text) if is_unlinked else None
        )

    def link_by(self, values: tuple[bytes, ...]) -> None:
        """Of conversations with the same history, it continues the one with the most similar system text."""
        if len(self.continued) > 1:
            self.last = max(self.continued, key=lambda one: len(set(one.system.values).intersection(values)))
            self._measured = self.last.thread.measured

    @property
    def thread_id(self) -> bytes:
        return self.last.thread.id or (self.key[-8:] + self.system_text[:8] if self.prompt.conversational else b"")

    def thread(self) -> Thread:
        return Thread(self.thread_id, self.last.thread.requests + 1, self.prompt.turn_count, self._measured)

    def measure(self) -> tuple[int, int]:
        """The size of the messages in the conversation's last request, and in this one. None is measured twice."""
        (turns, size), prompt = self._measured, self.prompt
        before = size + prompt.size_of(turns, self.last.thread.turns)
        self._measured = prompt.turn_count, before + prompt.size_of(self.last.thread.turns, prompt.turn_count)
        return before, self._measured[1]

    @property
    def user_text(self) -> Text | None:
        turn = self.prompt.turn(self.newest)
        return turn.texts[0] if turn.role == "user" and turn.texts else None

    def repeat_user_layout(self, earlier: tuple[int, Layout] | None) -> None:
        """A user message goes as it first did, unless it has been edited."""
        if earlier is not None and earlier[0] < self.prompt.turn_count:
            texts = self.prompt.turn(earlier[0]).texts[:1]
            if self.edits.identify(texts) == earlier[1].text:
                self.mover.lay_out(texts, earlier[1])

    def order_documents(self, scope: bytes, text: str, spans: list[Span], bare: bool) -> Reorder | None:
        """So that they repeat a run that the engine has seen. `bare`: they are only paragraphs."""
        names = [fingerprint(text[start:end]) for start, end in spans]
        order = self.knowledge.documents.order(scope, names, [end - start for start, end in spans], bare)
        self.lesson.retrievals += (Retrieval(scope, tuple(names), tuple(names[index] for index in order), bare),)
        change = Reorder(tuple(spans[index] for index in order), "ranking of the documents")
        return change if order != sorted(order) else None

    def tagged_query_size(self) -> int:
        """How much of the newest message must follow a value: -1 for all, unless it holds static text."""
        text = self.user_text
        if text is None or (tagged := self.edits.tagged.get(text)) is None:
            return -1
        return tagged.query if tagged.query < len(self.edits.read(text)) else -1

    def earlier_messages(self) -> bytes:
        return history_key(self.lesson.scope, self.prompt, self.newest - 1) if self.newest else b""

    def user_words(self) -> str:
        return "\n".join(text.chars[-_WORDS_READ:] for text in self.prompt.turn(self.newest).texts)

    def words_around_the_user_text(self) -> str:
        """What else may say how the newest user text is to be treated."""
        prompt, own = self.prompt, self.user_text
        turns = (prompt.turn(index) for index in range(max(0, self.newest - 2), prompt.turn_count))
        texts = [*prompt.system, *(text for turn in turns for text in turn.texts if text is not own)]
        return "\n".join([*(text.chars for text in texts), prompt.surroundings()])

    def _identify_tools(self) -> ToolList:
        key = self.lesson.scope + fingerprint(self.prompt.tools)
        if (tools := self.knowledge.tool_lists.get(key)) is None:
            tools = identify_tools(self.prompt.tools)
            self.lesson.new_tools = key, tools
        return tools
