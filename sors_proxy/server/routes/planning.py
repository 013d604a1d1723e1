"""Every call that the server makes to the rewriter, with the lock and the thread that those need."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from multidict import istr

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.planner import Reason, sharing
from sors_proxy.rewriter import Draft, Rewriter
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.http.bodies import HUGE
from sors_proxy.server.observe.metrics import Figures
from sors_proxy.server.routes.sampling import Sampler
from sors_proxy.settings import Settings

T = TypeVar("T")
_LONG_TEXT = 192 << 10  # parsing this much for the first time would hold streams up noticeably
_REORDER = istr("X-Sors-Reorder")


class Planning:
    def __init__(self, settings: Settings) -> None:
        self.sampler = Sampler(settings) if settings.enable_metrics or settings.dry_run else None
        self.dry_run_outcomes = Counter[str]()
        self._rewriter = Rewriter(settings)
        self._dry_run = settings.dry_run
        self._publish: Callable[[], Awaitable[None]] | None = None
        self._in_thread: asyncio.Future[Any] | None = None

    async def open(self, api: Api, body: bytes, headers: Mapping[str, str], exchange: Exchange) -> Draft:
        began, rewriter = perf_counter(), self._rewriter
        opted_out = _REORDER in headers and headers[_REORDER].lower() in ("off", "false", "no", "0")
        if len(body) > HUGE:
            draft = await asyncio.to_thread(rewriter.open, api, body, opted_out)
        else:
            draft = rewriter.open(api, body, opted_out)
        exchange.model, exchange.planning = draft.model, perf_counter() - began
        return draft

    async def plan(self, draft: Draft, exchange: Exchange) -> Chunks:
        """The body to forward."""
        began, size = perf_counter(), len(draft.body)
        slow = size > _LONG_TEXT and (size > HUGE or draft.planned_bytes > _LONG_TEXT)
        if slow or self._in_thread:
            chunks = await self._with_planner(partial(self._rewriter.plan, draft), slow)
        else:
            chunks = self._rewriter.plan(draft)
        exchange.planning += perf_counter() - began
        exchange.outcome, exchange.turn_would_help = draft.outcome, draft.turn_would_help
        if self.sampler is not None and self.sampler.budget > 0 and not slow and not draft.settled:
            _sample(self.sampler, draft, chunks)
        if self._dry_run:
            self.dry_run_outcomes[draft.outcome] += 1
            exchange.outcome, chunks = Reason.DRY_RUN, [draft.body]
        if self._publish is not None:
            await self._publish()
        return chunks

    def share(self, tell: Callable[[sharing.Fact], None], publish: Callable[[], Awaitable[None]]) -> None:
        """`tell` hears each fact as it is learned, and `publish` is awaited before a request is forwarded."""
        sharing.subscribe(self._rewriter.planner, tell)
        self._publish = publish

    async def adopt(self, facts: list[sharing.Fact]) -> None:
        await self._with_planner(partial(sharing.adopt, self._rewriter.planner, facts))

    async def figures(self) -> Figures:
        planner = self._rewriter.planner
        blocks = await self._with_planner(planner.reader.history.figures)
        return {"blocks": blocks, "conversations": len(planner.conversations)}

    async def _with_planner(self, work: Callable[[], T], in_thread: bool = False) -> T:
        """The planner serves one caller at a time, and a long text has it in a thread."""
        while self._in_thread is not None:
            await asyncio.wait([self._in_thread])
        if not in_thread:
            return work()
        self._in_thread = future = asyncio.get_running_loop().run_in_executor(None, work)
        future.add_done_callback(lambda _: setattr(self, "_in_thread", None))
        return await asyncio.shield(future)


def _sample(sampler: Sampler, draft: Draft, chunks: Chunks) -> None:
    conversation = draft.conversation
    if sampler.wants(conversation):  # a moment later, when the engine is already at work
        asyncio.get_running_loop().call_later(0.001, sampler.observe, draft.api, draft.body, chunks, conversation)
