"""The requests that a review works from: the latest of each application, bounded in bytes, without headers."""

from itertools import count

import msgspec

from sors_proxy.apis import API_BY_PATH, Api
from sors_proxy.insight.applications import name_of
from sors_proxy.rewriter import Draft, Rewriter

_MOST_BYTES, _MOST_BYTES_OFFLINE = 64_000_000, 256_000_000
_OVERHEAD = 300  # bytes of Python's own for each request
_REQUESTS_OF_ONE, _BYTES_OF_ONE = 300, 12_000_000  # application
_MOST_APPLICATIONS = 1000


class HeldRequest(msgspec.Struct, frozen=True, array_like=True, gc=False):
    number: int
    url: str
    body: bytes
    thread: bytes = b""  # its conversation
    steady: bool = False  # that went on with the same system text


class HeldRequests:
    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self.latest = 0  # how many have been added
        self._most_bytes, self._load, self._numbers = most_bytes, 0, count(1)
        self._requests: dict[str, list[HeldRequest]] = {}
        self._sizes: dict[str, int] = {}

    def offer(self, draft: Draft) -> HeldRequest | None:
        """What to hold of it, if the engine takes it. Nothing of one that has opted out, or cannot be laid out."""
        number, lesson = next(self._numbers), draft.plan.lesson
        if draft.settled or not draft.prompt_count or len(draft.body) > _BYTES_OF_ONE // 3:
            return None
        thread = lesson.conversation.thread.id if lesson and lesson.conversation else b""
        return HeldRequest(number, draft.api.path, draft.body, thread, bool(lesson and lesson.steady))

    def add(self, application: str, request: HeldRequest) -> None:
        self.latest += 1
        self._requests.setdefault(application, []).append(request)
        self._count(application, len(request.body) + _OVERHEAD)
        while len(self._requests[application]) > _REQUESTS_OF_ONE or self._sizes[application] > _BYTES_OF_ONE:
            self._drop_one(application)
        while self._load > self._most_bytes:
            self._drop_one(max(self._sizes, key=self._sizes.__getitem__))
        if len(self._requests) > _MOST_APPLICATIONS:  # most prompts that are like no other never come again
            for name in sorted(self._requests, key=lambda name: len(self._requests[name]))[: _MOST_APPLICATIONS // 2]:
                del self._requests[name]
                self._load -= self._sizes.pop(name)

    def all(self) -> list[HeldRequest]:
        return sorted((one for requests in self._requests.values() for one in requests), key=lambda one: one.number)

    def most_conversations(self) -> int:
        """Of one application."""
        return max((len({one.thread or one.number for one in own}) for own in self._requests.values()), default=0)

    def _drop_one(self, application: str) -> None:
        """A step in the midst of a conversation goes first: its messages are all in the next one."""
        requests = self._requests[application]
        last = {request.thread: request for request in requests}
        steps = (index for index, one in enumerate(requests) if one.steady and last[one.thread] is not one)
        self._count(application, -len(requests.pop(next(steps, 0)).body) - _OVERHEAD)
        if not requests:
            del self._requests[application], self._sizes[application]

    def _count(self, application: str, size: int) -> None:
        self._sizes[application] = self._sizes.get(application, 0) + size
        self._load += size


class Collector:
    """Holds the requests of a command as a running proxy would, so that they belong to the same applications."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.held, self._rewriter = HeldRequests(_MOST_BYTES_OFFLINE), rewriter

    def add(self, api: Api, body: bytes) -> tuple[Draft, bytes]:
        draft, forwarded = self._rewriter.rewrite(api, body)
        if (request := self.held.offer(draft)) is not None:
            self.held.add(name_of(draft, self._rewriter.planner), request)
        return draft, forwarded

    def record(self, route: str, body: bytes) -> None:
        """As a pipeline's recorder."""
        self.add(API_BY_PATH[route], body)
