"""The requests in progress. One periodic sweep times them all out, so a request and its chunks need no timers."""

import asyncio
from collections.abc import Callable
from math import inf
from time import perf_counter
from typing import Any

from aiohttp import web

from sors_proxy.apis import Api, Usage
from sors_proxy.planner import Lesson, Reason

NOT_WAITING = -(1 << 29)  # an `idle` that no sweep brings to the limit


class Exchange:
    """One request and its response."""

    __slots__ = (
        "api", "application", "awaits_body", "cache", "caller", "complete", "first_byte", "held", "idle", "lessons",
        "model", "outcome", "planning", "request_id", "response", "started", "status", "task", "ticket", "timed_out",
        "to_hold", "turn_would_help", "upload", "usage", "use",
    )  # fmt: skip

    def __init__(self, api: Api | None) -> None:
        self.api = api
        self.task: asyncio.Task[Any] | None = asyncio.current_task()
        self.started = perf_counter()
        self.idle = 0  # sweeps since the peer that is awaited last made progress
        self.awaits_body = False  # that peer is the client, not the engine
        self.timed_out = False
        self.held = 0  # bytes of its body that count against the budget
        self.upload: Any = None  # a large body, while it may still have to be sent again
        self.response: web.StreamResponse | None = None  # once its headers have gone
        self.status = 499  # the client left
        self.complete = False
        self.outcome = Reason.REFUSED
        self.application = self.cache = self.model = self.request_id = ""
        self.caller = b""  # whose lessons it reads, and adds to
        self.turn_would_help = False
        self.lessons: list[Lesson] = []  # what the planner learns if the engine accepts it
        self.ticket: Any = None  # by which the estimate counts it, once the engine has answered
        self.to_hold: Any = None  # for the review, if the engine accepts it
        self.use: Any = None  # of a model, which the engine is asked about once it has accepted the request
        self.planning = self.first_byte = 0.0
        self.usage: Usage | None = None

    @property
    def was_answered(self) -> bool:
        """SDKs hang up on a stream's last event, which has the usage."""
        return self.status == 200 or (self.status == 499 and self.usage is not None)


class Exchanges:
    def __init__(self, backend_timeout: float, body_timeout: float) -> None:
        self.running: set[Exchange] = set()
        self.draining = False
        backend_timeout = backend_timeout or inf
        self.interval = min(backend_timeout / 8, body_timeout / 8, 0.5)
        self._engine_limit, self._body_limit = backend_timeout / self.interval, body_timeout / self.interval

    def sweep(self) -> None:
        for exchange in self.running:
            exchange.idle += 1
            limit = self._body_limit if exchange.awaits_body else self._engine_limit
            if exchange.idle > limit and exchange.task is not None and not exchange.timed_out:
                exchange.timed_out = True
                exchange.task.cancel()

    async def drain(self, seconds: float, is_writing: Callable[[], bool]) -> None:
        """Refuse new requests, let the running ones finish, and cut what is left at the deadline."""
        self.draining = True
        deadline = perf_counter() + seconds
        while (self.running or is_writing()) and perf_counter() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        for exchange in self.running:
            if exchange.task is not None:
                exchange.task.cancel()
        await asyncio.sleep(0)
