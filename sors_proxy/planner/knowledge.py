"""All that the planner has learned, and the lesson that each accepted request adds to it."""

import msgspec

from sors_proxy.planner.finder import Finder
from sors_proxy.planner.learn.applications import Finding
from sors_proxy.planner.learn.conversations import Conversations, Memory
from sors_proxy.planner.learn.documents import DocumentOrders, Retrieval
from sors_proxy.planner.learn.tables import FairTable
from sors_proxy.planner.learn.tools import ToolOrder, ToolOrders
from sors_proxy.planner.options import Options


class Lesson(msgspec.Struct, array_like=True, gc=False):
    """Fingerprints and offsets, never text. Replicas send each other these, and learn from them as from their own."""

    owner: bytes  # the caller, who gets a fair share of each table
    scope: bytes
    findings: list[Finding] = []
    history: bytes = b""  # the key of `memory`
    memory: Memory | None = None
    tools: ToolOrder = ()
    retrievals: tuple[Retrieval, ...] = ()
    chained: bytes = b""  # an application that keeps its history in the engine
    steady: bool = False  # a conversation went on with the same system text

    @property
    def is_lasting(self) -> bool:
        """Whether it matters beyond its conversation, to a replica that starts much later."""
        return any(finding.template or finding.decision for finding in self.findings)


class Knowledge:
    def __init__(self, options: Options) -> None:
        size = options.max_fingerprints
        self.options = options
        self.finder = Finder(options)
        self.conversations = Conversations(2 * size)
        self.tools = ToolOrders(max(16, size // 10))
        self.documents = DocumentOrders(5 * size)
        self.chained: FairTable[bool] = FairTable(max(16, size // 10))

    def learn(self, lesson: Lesson) -> None:
        owner, applications = lesson.owner, self.finder.applications
        for finding in lesson.findings:
            applications.learn(owner, finding)
        if (memory := lesson.memory) is not None:
            self.conversations.remember(owner, lesson.scope, lesson.history, memory)
            if lesson.steady and (application := applications.get(memory.application)) is not None:
                application.lasts = True
        if lesson.tools:
            self.tools.learn(owner, lesson.scope, lesson.tools)
        for retrieval in lesson.retrievals:
            self.documents.learn(owner, retrieval)
        if lesson.chained:
            self.chained.put(owner, lesson.chained, True)

    def figures(self) -> dict[str, int]:
        return self.finder.applications.figures()
