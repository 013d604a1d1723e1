"""All that the planner has learned, and the lesson that each accepted request adds to it."""

import msgspec

from sors_proxy.planner.memory.applications import Applications, Finding
from sors_proxy.planner.memory.conversations import Conversation, Conversations
from sors_proxy.planner.memory.documents import DocumentOrders, Retrieval
from sors_proxy.planner.memory.tables import Table
from sors_proxy.planner.memory.tools import ToolOrders
from sors_proxy.planner.moves.tools import ToolList


class Lesson(msgspec.Struct, array_like=True, gc=False):
    """Replicas send each other these, and learn from them as from their own."""

    caller: bytes  # who gets a fair share of each table
    scope: bytes  # the caller, the settings, and all that separates an engine's caches
    findings: list[Finding] = []
    history: bytes = b""  # the key of `conversation`
    conversation: Conversation | None = None
    steady: bool = False  # it went on with the same system text
    new_tools: tuple[bytes, ToolList] | None = None  # by a fingerprint of their JSON
    tools: tuple[bytes, bytes] | None = None  # a set, and the order in which it came
    retrievals: tuple[Retrieval, ...] = ()
    chained: bytes = b""  # an application that keeps its history in the engine

    @property
    def is_lasting(self) -> bool:
        """Whether it matters beyond its conversation, to a replica that starts much later."""
        return any(finding.template or finding.decision for finding in self.findings)


class Knowledge:
    def __init__(self, most_fingerprints: int) -> None:
        """The other tables get so many bytes for each fingerprint: 40 MB in all, by default."""
        self.applications = Applications(most_fingerprints)
        size = max(100, most_fingerprints)
        self.conversations = Conversations(2000 * size)
        self.documents = DocumentOrders(1200 * size)
        self.tool_orders = ToolOrders(400 * size)
        self.tool_lists = Table(ToolList, 300 * size)
        self.chained = Table(bool, 100 * size)

    def learn(self, lesson: Lesson) -> None:
        caller = lesson.caller
        for finding in lesson.findings:
            self.applications.learn(finding)
        if (conversation := lesson.conversation) is not None:
            self.conversations.remember(caller, lesson.scope, lesson.history, conversation, lesson.steady)
            if not lesson.findings and (application := self.applications.get(conversation.application)):
                application.has_conversations |= lesson.steady
                application.openings += not lesson.steady
                self.applications.use(application)
        if lesson.new_tools:
            self.tool_lists.put(caller, *lesson.new_tools)
        if lesson.tools:
            self.tool_orders.learn(caller, *lesson.tools)
        for retrieval in lesson.retrievals:
            self.documents.learn(caller, retrieval)
        if lesson.chained:
            self.chained.put(caller, lesson.chained, True)
