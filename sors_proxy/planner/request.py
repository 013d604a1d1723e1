"""One request while it is planned: its prompt, the conversation that it continues, and the plan so far."""

from collections.abc import Sequence

import msgspec

from sors_proxy.planner.knowledge import Knowledge, Lesson
from sors_proxy.planner.learn.conversations import Memory, history_key
from sors_proxy.planner.learn.tools import ToolSet
from sors_proxy.planner.options import Options
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.prompt import Prompt, newest_input
from sors_proxy.planner.text.strings import Span, fingerprint, joined

NO_MEMORY = Memory()
_MOST_GROWTH = 32 << 10  # that one step counts for: what is larger is mostly an image, which costs few tokens
_WORDS_READ = 2000


class Plan(msgspec.Struct, gc=False):
    """What was done to a prompt. The prompt itself holds the result."""

    outcome: Reason = Reason.NO_GAIN
    lesson: Lesson | None = None
    turn_would_help: bool = False
    application: str = ""  # the name of the rules that matched
    group: bytes = b""  # the learned application of its opening text, if that was read
    opening: bytes = b""  # the same for requests with one scope, tools and system text, or else first message
    rules: tuple[tuple[str, bool], ...] = ()  # each rule that was tried, and whether it fired
    gaps: Sequence[Span] | None = None  # of the system text, if other digits in them would not change the plan
    # Each slot that was found, as escaped text, and what became of it. Filled only on request.
    findings: tuple[tuple[bytes, Reason], ...] = ()

    def note(self, reason: Reason) -> None:
        """Keep the reason that says most."""
        if self.outcome is Reason.NO_GAIN or (self.outcome is Reason.LEARNING and reason is not Reason.NO_GAIN):
            self.outcome = reason


class Request:
    __slots__ = (
        "continued", "explain", "has_history", "key", "knowledge", "last", "lesson", "newest", "options", "plan",
        "prompt", "steady", "system", "tools", "tools_first", "whole",
    )  # fmt: skip

    def __init__(
        self, prompt: Prompt, lesson: Lesson, knowledge: Knowledge, tools: ToolSet, tools_first: bool, explain: bool
    ) -> None:
        self.prompt, self.lesson, self.knowledge, self.tools = prompt, lesson, knowledge, tools
        self.options: Options = knowledge.options
        self.tools_first, self.explain = tools_first, explain
        self.plan = Plan(Reason.NO_GAIN, lesson)
        self.newest = newest_input(prompt) if prompt.turn_count > 1 else 0
        self.system = joined(prompt.system) if prompt.system else None
        self.whole = fingerprint(self.system.raw) if self.system else b""
        self.key = history_key(lesson.scope, prompt, self.newest)
        self.continued: tuple[Memory, ...] = ()  # the requests with the longest history that it continues
        self.last = NO_MEMORY  # its conversation's last request
        self.has_history = self.steady = False  # steady: that request had the same system text
        if self.newest > 1:
            self.continued, self.has_history = knowledge.conversations.continued(lesson.scope, prompt)
            same = [memory for memory in self.continued if memory.system == self.whole]
            self.steady, self.last = bool(same), (*same, *self.continued, NO_MEMORY)[0]

    def link_by(self, values: tuple[bytes, ...]) -> None:
        """Of conversations with the same history, it continues the one with the most similar system text."""
        self.last = max(self.continued, key=lambda memory: len(set(memory.values).intersection(values)))

    @property
    def thread(self) -> bytes:
        return self.last.thread or (self.key[-8:] + self.whole[:8] if self.prompt.conversational else b"")

    @property
    def size(self) -> int:
        """Of its messages, roughly."""
        prompt = self.prompt
        if prompt.turn_count == 1:
            texts = prompt.turn(0).texts
            return len(texts[0].raw) if texts else 0
        size = prompt.size - len(prompt.tools) - (len(self.system.raw) if self.system else 0)
        return max(self.last.size, min(size, self.last.size + _MOST_GROWTH))

    def earlier_messages(self) -> bytes:
        return history_key(self.lesson.scope, self.prompt, self.newest - 1) if self.newest else b""

    def user_words(self) -> str:
        return "\n".join(text.chars[-_WORDS_READ:] for text in self.prompt.turn(self.newest).texts)

    def words_around_the_user_text(self) -> str:
        """What else may say how the newest user text is to be treated."""
        prompt, own = self.prompt, self.prompt.turn(self.newest).texts[0]
        turns = (prompt.turn(index) for index in range(max(0, self.newest - 2), prompt.turn_count))
        texts = [*prompt.system, *(text for turn in turns for text in turn.texts if text is not own)]
        return "\n".join([*(text.chars for text in texts), prompt.surroundings()])
