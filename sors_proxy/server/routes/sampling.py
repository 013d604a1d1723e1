"""Counts every request under its application, and feeds the estimate of reuse with as many as its budget allows.

A request is only noted on its way. The estimate works later, from a short queue. While the queue keeps up, it sees
every request. Otherwise it sees one in two of the busiest applications' conversations, then one in four, and so on,
and each of those stands for the ones that were skipped.
"""

import asyncio
import logging
from collections import Counter, defaultdict, deque
from time import perf_counter
from zlib import crc32

import msgspec

from sors_proxy.apis.wire import Chunks
from sors_proxy.insight.applications import Counts, Row, Rows
from sors_proxy.insight.estimate import ReuseEstimate
from sors_proxy.insight.rendering import render
from sors_proxy.planner import Planner, Reason
from sors_proxy.planner.cost.prefix_cache import RecentSet
from sors_proxy.rewriter import Draft
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.observe.metrics import Figures
from sors_proxy.settings import Settings

log = logging.getLogger("sors")

RECENT = 300  # seconds that count as "now"

_SHARE, _DRY_RUN_SHARE = 0.004, 0.2  # of one core; and as much again for readers, if there are any
_SAVED_UP = 0.75  # seconds that a reader may spend at once
_TICK, _SLICE = 0.5, 0.002  # seconds between two spells of work, and for which one may hold the event loop
_LARGE = 256 << 10  # a body that is estimated in a thread
_MOST_WAITING, _MOST_BYTES = 500, 16 << 20
_RUN = 16  # turns of a long conversation that are drawn together
_MARKS = 5
_BLOCKS = 40_000  # with its older half, a cache of at least a million tokens


class _Row(Row):
    __slots__ = ("is_idle", "marks", "one_in")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.one_in = 1  # conversations, that the estimate sees
        self.is_idle = False  # since the rules changed
        self.marks: deque[Counts] = deque([{}], _MARKS)  # its figures at even times in the recent past


class _Sample(msgspec.Struct, gc=False):
    drawn_from: _Row
    lot: int  # it is wanted while this is a multiple of that row's `one_in`
    weight: int
    body: bytes
    forwarded: Chunks
    opening: bytes
    opening_was_sent: bool
    turn: tuple[bytes, int]  # its conversation, and its number in that


class Ticket(msgspec.Struct, gc=False):
    row: _Row
    outcome: Reason
    size: int
    sample: _Sample | None = None


class Sampler:
    def __init__(self, settings: Settings, planner: Planner) -> None:
        self.totals: defaultdict[str, float] = defaultdict(int)
        self._estimate, self._rows = ReuseEstimate(planner, _BLOCKS), Rows(_Row)
        self._share = _DRY_RUN_SHARE if settings.dry_run else _SHARE
        self._budget, self._reserve = 0.0, _SAVED_UP  # seconds
        self._waiting: deque[tuple[Ticket, _Sample]] = deque()
        self._waiting_bytes = self._running_bytes = self._admitted = 0
        self._openings = RecentSet(10_000)  # that the engine has been sent
        self._shown = RecentSet(10_000)  # openings and turns that the estimate has seen
        self._working = asyncio.Lock()

    def admit(self, application: str, draft: Draft, forwarded: Chunks) -> Ticket:
        """This and `count` run for every request, so they do as little as they can."""
        plan, source = draft.plan, self._rows.by_name.get(application)
        row = source or self._new_row(application, draft)
        # Most new prompts never come again, so they are drawn together.
        source, ticket, row.is_idle = source or self._rows.others, Ticket(row, draft.outcome, len(draft.body)), False
        self._admitted += 1
        thread = plan.lesson.conversation.thread if plan.lesson and plan.lesson.conversation else None
        turn = (thread.id, thread.requests) if thread else (b"%d" % self._admitted, 1)
        lot = hash((crc32(turn[0]), turn[1] // _RUN)) >> 8
        was_sent = bool(self._openings.add([hash(plan.opening)]))
        if lot % source.one_in == 0 and self._running_bytes < _MOST_BYTES:
            self._running_bytes += ticket.size
            ticket.sample = _Sample(source, lot, 1, draft.body, forwarded, plan.opening, was_sent, turn)
        return ticket

    def count(self, exchange: Exchange) -> None:
        """Only what the engine has answered counts: a request that failed has saved nothing."""
        ticket: Ticket = exchange.ticket
        exchange.ticket = None
        counts, sample, usage = ticket.row.counts, ticket.sample, exchange.usage
        self._running_bytes -= ticket.size if sample else 0
        if not exchange.was_answered:
            return
        ticket.row.outcomes[ticket.outcome] += 1
        counts["bytes"] += ticket.size
        if usage is not None and usage.cached is not None:
            counts["reports"] += 1
            counts["reported"] += usage.prompt
            counts["cached"] += usage.cached
        if sample is not None and sample.lot % sample.drawn_from.one_in == 0:
            sample.weight = sample.drawn_from.one_in
            self._waiting.append((ticket, sample))
            self._waiting_bytes += ticket.size
            while len(self._waiting) > _MOST_WAITING or (self._waiting_bytes > _MOST_BYTES and len(self._waiting) > 1):
                self._thin_out()

    def note_new_rules(self) -> None:
        for row in self._rows.by_name.values():
            row.is_idle = True

    def figures(self) -> Figures:
        rows = ((row, row.figures()) for row in self._rows.by_name.values())
        return {
            row.name: {"total": now, "recent": {name: n - row.marks[0].get(name, 0) for name, n in now.items()}}
            for row, now in rows
        }

    async def keep_up(self) -> None:
        """Runs beside the server."""
        next_mark = perf_counter() + RECENT / _MARKS
        while True:
            await asyncio.sleep(_TICK)
            earned = _TICK * self._share
            self._reserve = min(self._reserve + earned, _SAVED_UP)
            self._budget = min(self._budget, 0) + earned
            self._budget -= await self._work(self._budget)
            for row in self._rows.by_name.values() if not self._waiting else ():
                row.one_in = max(1, row.one_in // 2)
            if perf_counter() >= next_mark:
                next_mark = perf_counter() + RECENT / _MARKS
                for row in self._rows.by_name.values():
                    row.marks.append(row.figures())

    async def catch_up(self) -> None:
        allowed, self._reserve = max(0, self._reserve), min(0, self._reserve)
        spent = await self._work(allowed)
        self._reserve += allowed - spent

    def _new_row(self, name: str, draft: Draft) -> _Row:
        """Rules that a person has named take over the row that their requests had, which has been idle since."""
        row, size = self._rows.of(name), len(draft.body)
        idle = (one for one in self._rows.by_name.values() if one.is_idle and one.name.startswith(f"{draft.model} #"))
        distances = {one: abs(one.counts["bytes"] / one.requests - size) for one in idle if one.requests}
        if draft.plan.ruled_as and distances:
            self._rows.merge(min(distances, key=distances.__getitem__), into=row)
        return row

    def _thin_out(self) -> None:
        """Halve the samples of the rows that have most, so that those which are left still span all their traffic."""
        sizes = Counter[_Row]()
        for ticket, sample in self._waiting:
            sizes[sample.drawn_from] += ticket.size + _MOST_BYTES // _MOST_WAITING
        # As many rows as fill half the queue, or it would be full again a few requests later.
        left = sizes.total() // 2
        for row, size in sizes.most_common():
            row.one_in *= 2
            if (left := left - size) <= 0:
                break
        self._waiting = deque(pair for pair in self._waiting if pair[1].lot % pair[1].drawn_from.one_in == 0)
        self._waiting_bytes = sum(ticket.size for ticket, _ in self._waiting)
        for _, sample in self._waiting:
            sample.weight = max(sample.weight, sample.drawn_from.one_in)

    async def _work(self, seconds: float) -> float:
        """Returns the seconds spent."""
        spent = paused = 0.0
        async with self._working:
            while self._waiting and spent < seconds:
                ticket, sample = self._waiting.popleft()
                self._waiting_bytes -= ticket.size
                began = perf_counter()
                counts = (
                    await asyncio.to_thread(self._observe, sample) if ticket.size > _LARGE else self._observe(sample)
                )
                for name, amount in counts.items():
                    ticket.row.counts[name] += amount
                    self.totals[name] += amount
                spent += perf_counter() - began
                if spent - paused > _SLICE:
                    paused = spent
                    await asyncio.sleep(0)
        return spent

    def _observe(self, sample: _Sample) -> Counts:
        """Nothing for a request that only warms the model, which has missed what that request could reuse."""
        is_skipped_opening = not self._shown.add([hash(sample.opening)]) and sample.opening_was_sent
        (thread, turn), forwarded = sample.turn, b"".join(sample.forwarded)
        try:
            sent = render(sample.body)
            counts = self._estimate.observe(
                sent, sent if forwarded == sample.body else render(forwarded), is_skipped_opening
            )
        except ValueError:  # the engine took what is no request to the model
            return {}
        except Exception as error:  # the operator's pages must go on; its message could quote the prompt
            log.error("estimating reuse failed with %s", type(error).__name__)
            return {}
        self._shown.add([hash(sample.turn)])
        if turn > 1 and hash((thread, turn - 1)) not in self._shown:
            return {}
        return {name: amount * sample.weight for name, amount in (counts | {"estimated": 1}).items()} | {"sampled": 1}
