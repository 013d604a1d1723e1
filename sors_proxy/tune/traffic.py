"""Sorts requests into applications, and keeps the first stretch of each."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sors_proxy.apis import Api
from sors_proxy.planner.learn.alignment import Hashed, Sample
from sors_proxy.planner.learn.applications import Applications, Finding, line_keys
from sors_proxy.planner.learn.tools import NO_TOOLS
from sors_proxy.planner.text.prompt import newest_input
from sors_proxy.planner.text.strings import fingerprint, is_too_large, joined
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

LEAST_TEXTS = 3  # one change is only an edit
_MOST_REQUESTS, _MOST_BYTES = 300, 16 << 20  # of one application
_MOST_HELD = 512 << 20
_FINGERPRINTS = 400_000


class Seen(NamedTuple):
    number: int
    api: Api
    body: bytes
    thread: bytes  # its conversation
    lead: str  # its system text or, with none, its first user message
    asked: str  # its newest user message, if it opens a conversation or follows fixed examples


@dataclass
class Client:
    model: str
    tools: frozenset[str]
    has_system_text: bool
    opening: bytes
    count: int = 0  # all its requests, kept or not
    size: int = 0  # of those kept
    requests: list[Seen] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(request.lead for request in self.requests))

    @property
    def conversations(self) -> int:
        return len({request.thread or request.number for request in self.requests})


class Traffic:
    def __init__(self, settings: Settings) -> None:
        self._rewriter = Rewriter(replace(settings, rules_file="", enable_tag_mode=False, dynamic_placement="system"))
        self._applications = Applications(_FINGERPRINTS)
        self._clients: dict[bytes, Client] = {}
        self._homes: dict[bytes, bytes] = {}  # the client of each text
        self._texts: dict[bytes, str] = {}
        self.requests = self.unusable = self._held = 0

    def add(self, api: Api, body: bytes) -> None:
        self.requests += 1
        draft = self._rewriter.open(api, body)
        prompt = draft.parsed.prompts[0] if draft.parsed and draft.parsed.prompts and not draft.settled else None
        try:
            texts = (prompt.system or prompt.turn(0).texts[:1]) if prompt and prompt.turn_count else ()
            if prompt is None or prompt.layout_matters or not texts or is_too_large((lead := joined(texts)).raw):
                raise ValueError
            tools = self._rewriter.planner.tool_set(prompt.tools) if prompt.tools else NO_TOOLS
            scope = fingerprint(prompt.scope + tools.names + bytes([bool(prompt.system)]))
            whole, newest = fingerprint(scope + lead.raw), prompt.turn(newest_input(prompt))
            if whole not in self._homes:
                hashed = Hashed(lead.chars)
                self._homes[whole] = name = self._file(scope, whole, hashed)
                self._clients.setdefault(
                    name, Client(draft.model, tools.listed, bool(prompt.system), scope + hashed.opening)
                )
            asked = newest.texts[0].chars if newest.role == "user" and newest.texts else ""
        except ValueError:
            self.unusable += 1
            return
        client = self._clients[self._homes[whole]]
        client.count += 1
        if len(client.requests) < _MOST_REQUESTS and client.size < _MOST_BYTES and self._held < _MOST_HELD:
            text = self._texts.get(whole) or self._texts.setdefault(whole, lead.chars)
            # The planner links it to its conversation.
            self._rewriter.plan(draft)
            self._rewriter.learn(draft.lessons)
            memory = draft.lessons[0].memory if draft.lessons else None
            opens = memory is None or memory.requests == 1
            client.requests.append(
                Seen(self.requests, api, body, memory.thread if memory else b"", text, asked * opens)
            )
            client.size += len(body)
            self._held += len(body)

    def clients(self) -> list[Client]:
        """The busiest first. Groups that open alike are one client, unless each has a steady text of its own."""
        by_opening = defaultdict[bytes, list[Client]](list)
        for client in self._clients.values():
            by_opening[client.opening].append(client)
        found: list[Client] = []
        for group in by_opening.values():
            steady = sum(len(client.texts) for client in group if _is_steady(client))
            is_one = 5 * steady < 4 * sum(len(client.texts) for client in group)
            found += [_merged(group)] if is_one else group
        return sorted((client for client in found if client.requests), key=lambda client: -client.count)

    def _file(self, scope: bytes, whole: bytes, hashed: Hashed) -> bytes:
        similar = self._applications.similar(scope, hashed)
        name = similar.id if similar else whole
        self._applications.learn(b"", Finding(name, tuple(line_keys(scope, hashed)), Sample(whole, hashed.kept)))
        return name


def _is_steady(client: Client) -> bool:
    texts = client.texts
    if len(texts) < LEAST_TEXTS:
        return len(texts) == 1 and client.conversations >= 2 * LEAST_TEXTS
    holders = Counter(line for text in texts for line in set(text.split("\n")))
    return 2 * sum(len(line) for line, count in holders.items() if count >= 0.8 * len(texts)) >= len(texts[0])


def _merged(group: list[Client]) -> Client:
    requests = sorted((request for client in group for request in client.requests), key=lambda request: request.number)
    kept, size = [], 0
    for request in requests[:_MOST_REQUESTS]:
        if size < _MOST_BYTES:
            kept.append(request)
            size += len(request.body)
    return replace(group[0], count=sum(client.count for client in group), size=size, requests=kept)
