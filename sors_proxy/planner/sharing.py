"""What one planner tells the others, so that replicas lay a conversation out alike. Fingerprints and offsets only."""

from collections.abc import Callable

import msgspec

from sors_proxy.planner.conversations import Memory
from sors_proxy.planner.history import Sighting
from sors_proxy.planner.planner import Planner
from sors_proxy.planner.tools import ToolOrder


class Saw(msgspec.Struct, tag=1, array_like=True):
    sighting: Sighting


class FirstTools(msgspec.Struct, tag=2, array_like=True):
    order: ToolOrder


class SentDocuments(msgspec.Struct, tag=3, array_like=True):
    scope: bytes
    retrieved: list[bytes]
    sent: list[bytes]


class Forwarded(msgspec.Struct, tag=4, array_like=True):
    key: bytes
    memory: Memory


Fact = Saw | FirstTools | SentDocuments | Forwarded


def subscribe(planner: Planner, tell: Callable[[Fact], None]) -> None:
    planner.reader.on_sighting = lambda sighting: tell(Saw(sighting))
    planner.tools.on_first_seen = lambda order: tell(FirstTools(order))
    planner.documents.on_sent = lambda scope, retrieved, sent: tell(SentDocuments(scope, retrieved, sent))
    planner.conversations.on_remember = lambda key, memory: tell(Forwarded(key, memory))


def adopt(planner: Planner, facts: list[Fact]) -> None:
    for fact in facts:
        match fact:
            case Saw():
                planner.reader.history.observe(fact.sighting)
            case FirstTools():
                planner.tools.adopt(fact.order)
            case SentDocuments():
                planner.documents.record(fact.scope, fact.retrieved, fact.sent)
            case Forwarded():
                planner.conversations.adopt(fact.key, fact.memory)
                if fact.memory.tools:
                    planner.tools.adopt(fact.memory.tools)
