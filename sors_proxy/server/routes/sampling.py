"""Counts every request under its application, and feeds the estimate of reuse with as many as its budget allows.

A request is only noted on its way. The estimate works later, from a short queue. While the queue keeps up, it sees
every request. Otherwise it sees evenly spaced runs of each application's requests, and the next turns of their
conversations, since what a request reuses comes from those just before it. The others are taken to be like them.
"""

import asyncio
import logging
from collections import defaultdict, deque
from time import perf_counter

import msgspec

from sors_proxy.apis.wire import Chunks
from sors_proxy.insight.applications import Counts, Row, Rows
from sors_proxy.insight.estimate import ReuseEstimate
from sors_proxy.insight.rendering import render
from sors_proxy.planner import Planner, Reason
from sors_proxy.planner.cost.prefix_cache import RecentSet
from sors_proxy.planner.memory.conversations import Thread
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
_RUN = 7  # requests; a prime, so that it keeps step with no client's rhythm
_TURNS_FOLLOWED = 4
_MOST_FOLLOWED = 2000
_HEAD_START = 3  # ranks, for an application's first run
_MOST_HEAD_STARTS = 100  # requests; one more is allowed with each tick
_FADE = 0.9  # of what earlier samples say about the requests that were skipped
_MARKS = 5
_NO_THREAD = Thread(requests=1)
_BLOCKS = 40_000  # with its older half, a cache of at least a million tokens


class _Stratum:
    """An application's requests that open a conversation, or those that continue one. They reuse very differently."""

    __slots__ = ("is_early", "lately", "requests", "row", "settled", "size")

    def __init__(self, row: "_Row") -> None:
        self.row = row
        self.requests = self.size = 0
        self.settled = (0, 0)  # how many of those requests and bytes the estimate covers
        self.is_early = True
        self.lately: defaultdict[str, float] = defaultdict(float)


class _Row(Row):
    __slots__ = ("cached", "marks", "next_run", "observed", "planned", "previous", "reported", "reports", "strata")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.planned = self.observed = self.reported = self.cached = self.reports = 0
        self.next_run = 0  # the number of its next request that may be wanted
        self.previous = -1  # the number of its last request that the estimate saw
        self.strata = (_Stratum(self), _Stratum(self))
        self.marks: deque[Counts] = deque([{}], _MARKS)  # its figures at even times in the recent past

    def figures(self) -> Counts:
        engine = {"reported": self.reported, "cached": self.cached, "reports": self.reports}
        return super().figures() | engine | {"bytes": self.strata[0].size + self.strata[1].size}


class _Sample(msgspec.Struct, gc=False):
    rank: int  # a run of rank n comes once in 2**n, and is kept for longer than those below it
    number: int  # in its application
    body: bytes
    forwarded: Chunks
    opening: bytes
    opening_was_sent: bool
    turn: tuple[bytes, int]  # its conversation, and its number in that
    until: tuple[int, int] = (0, 0)  # its stratum's requests and bytes, itself included


class Ticket(msgspec.Struct, gc=False):
    row: _Row
    stratum: _Stratum
    outcome: Reason
    size: int
    sample: _Sample | None = None


class Sampler:
    def __init__(self, settings: Settings, planner: Planner) -> None:
        self.totals: defaultdict[str, float] = defaultdict(int)
        self._estimate = ReuseEstimate(planner, _BLOCKS)
        self._rows = Rows(_Row)
        self._share = _DRY_RUN_SHARE if settings.dry_run else _SHARE
        self._budget, self._reserve = 0.0, _SAVED_UP  # seconds
        self._least_rank, self._head_starts = 0, _MOST_HEAD_STARTS
        self._waiting: deque[tuple[Ticket, _Sample]] = deque()
        self._waiting_bytes = self._running_bytes = 0
        self._followed: dict[bytes, tuple[int, int]] = {}  # by conversation: a rank, and the turns left
        self._shown = RecentSet(10_000)  # openings and turns that the estimate has seen
        self._working = asyncio.Lock()

    def admit(self, application: str, draft: Draft, forwarded: Chunks) -> Ticket:
        """This and `count` run for every request, so they do as little as they can."""
        conversation = draft.lessons[0].conversation if draft.lessons else None
        row, thread = self._rows.of(application), conversation.thread if conversation else _NO_THREAD
        source = row
        if not row.planned:  # most new prompts never come again, so they are sampled together
            source, row.planned = self._rows.others, 1
        continues = thread.requests > 1
        ticket = Ticket(row, source.strata[continues], draft.outcome, len(draft.body))
        source.planned = number = source.planned + 1
        if number >= source.next_run or (continues and thread.id in self._followed):
            ticket.sample = self._take(source, draft, forwarded, thread.id, thread.requests)
        return ticket

    def count(self, exchange: Exchange) -> None:
        """Only what the engine has answered counts: a request that failed has saved nothing."""
        ticket: Ticket = exchange.ticket
        exchange.ticket = None
        row, stratum, sample, usage = ticket.row, ticket.stratum, ticket.sample, exchange.usage
        if sample is not None:
            self._running_bytes -= ticket.size
        if not exchange.was_answered:
            return
        row.outcomes[ticket.outcome] += 1
        stratum.requests += 1
        stratum.size += ticket.size
        if usage is not None and usage.cached is not None:
            row.reports += 1
            row.reported += usage.prompt
            row.cached += usage.cached
        if sample is not None and sample.rank >= self._least_rank:
            sample.until = stratum.requests, stratum.size
            self._waiting.append((ticket, sample))
            self._waiting_bytes += ticket.size
            while len(self._waiting) > _MOST_WAITING or (self._waiting_bytes > _MOST_BYTES and len(self._waiting) > 1):
                self._thin_out()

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
            self._head_starts = min(self._head_starts + 1, _MOST_HEAD_STARTS)
            if self._least_rank and not self._waiting:
                self._lower_the_bar()
            if perf_counter() >= next_mark:
                next_mark = perf_counter() + RECENT / _MARKS
                for row in self._rows.by_name.values():
                    row.marks.append(row.figures())

    async def catch_up(self) -> None:
        allowed, self._reserve = max(0, self._reserve), min(0, self._reserve)
        spent = await self._work(allowed)
        self._reserve += allowed - spent

    def _take(self, source: _Row, draft: Draft, forwarded: Chunks, thread: bytes, turn: int) -> _Sample | None:
        """A sample, if the request is in a run that is wanted, or goes on from one."""
        number = source.planned
        run, turns = number // _RUN, _TURNS_FOLLOWED
        rank = (run & -run).bit_length() - 1 if run else self._rank_of_first_run()
        if run and rank < self._least_rank:
            source.next_run = _RUN * ((run >> self._least_rank) + 1 << self._least_rank)
        if turn > 1 and (followed := self._followed.pop(thread, None)) and followed[0] > rank:
            rank, turns = followed
        if rank < self._least_rank or self._running_bytes >= _MOST_BYTES:
            return None
        if turns and thread:
            if len(self._followed) >= _MOST_FOLLOWED:
                del self._followed[next(iter(self._followed))]
            self._followed[thread] = rank, turns - 1
        self._running_bytes += len(draft.body)
        return _Sample(
            rank, number, draft.body, forwarded, draft.plan.opening, draft.plan.opening_is_known, (thread, turn)
        )

    def _lower_the_bar(self) -> None:
        self._least_rank -= 1
        for row in self._rows.by_name.values():
            row.next_run = 0

    def _rank_of_first_run(self) -> int:
        """A quiet application gets its figures beside a busy one, but a flood of new ones cannot take over."""
        if self._head_starts <= 0:
            return 0
        self._head_starts -= 1
        return self._least_rank + _HEAD_START

    def _thin_out(self) -> None:
        """Keep every other run, so that those which are left still span all the traffic."""
        ranks = {sample.rank for _, sample in self._waiting}
        if len(ranks) == 1:
            self._waiting.pop()
        else:
            self._least_rank = min(ranks) + 1
            self._waiting = deque(pair for pair in self._waiting if pair[1].rank >= self._least_rank)
        self._waiting_bytes = sum(ticket.size for ticket, _ in self._waiting)

    async def _work(self, seconds: float) -> float:
        """Returns the seconds spent."""
        spent = paused = 0.0
        async with self._working:
            while self._waiting and spent < seconds:
                ticket, sample = self._waiting.popleft()
                self._waiting_bytes -= ticket.size
                began = perf_counter()
                if ticket.size > _LARGE:
                    counts = await asyncio.to_thread(self._observe, ticket, sample)
                else:
                    counts = self._observe(ticket, sample)
                if counts is not None:
                    self._file(ticket, sample, counts)
                spent += perf_counter() - began
                if spent - paused > _SLICE:
                    paused = spent
                    await asyncio.sleep(0)
            if not self._waiting:
                for row in self._rows.by_name.values():
                    for stratum in row.strata:
                        self._extrapolate(stratum, (stratum.requests, stratum.size))
        return spent

    def _observe(self, ticket: Ticket, sample: _Sample) -> dict[str, int] | None:
        """None for a request that only warms the model, which has missed what that request could reuse."""
        row, (thread, turn), shown = ticket.stratum.row, sample.turn, self._shown
        is_skipped_opening = not shown.add([hash(sample.opening)]) and sample.opening_was_sent
        forwarded = b"".join(sample.forwarded)
        try:
            sent = render(sample.body)
            counts = self._estimate.observe(
                sent, sent if forwarded == sample.body else render(forwarded), is_skipped_opening
            )
        except ValueError:  # the engine took what is no request to the model
            return None
        except Exception as error:  # the operator's pages must go on; its message could quote the prompt
            log.error("estimating reuse failed with %s", type(error).__name__)
            return None
        row.observed += 1
        shown.add((hash(sample.turn),))
        follows_on, row.previous = sample.number % _RUN or sample.number - 1 <= row.previous, sample.number
        is_fair = hash((thread, turn - 1)) in shown if turn > 1 else follows_on
        return counts | {"estimated": 1} if is_fair else None

    def _file(self, ticket: Ticket, sample: _Sample, counts: dict[str, int]) -> None:
        stratum = ticket.stratum
        # While the planner learns an application, its samples are unlike the rest of it.
        is_early = stratum.row.observed <= _RUN
        fade, stratum.is_early = 0 if stratum.is_early else _FADE, is_early
        for name, amount in (counts | {"bytes": ticket.size}).items():
            stratum.lately[name] = fade * stratum.lately[name] + amount
        stratum.settled = stratum.settled[0] + 1, stratum.settled[1] + ticket.size
        self._add(ticket.row, {**counts, "sampled": 1})
        if not is_early:
            self._extrapolate(stratum, sample.until)

    def _extrapolate(self, stratum: _Stratum, until: tuple[int, int]) -> None:
        requests, size = until[0] - stratum.settled[0], until[1] - stratum.settled[1]
        if requests > 0 and stratum.lately:
            scale, stratum.settled = size / stratum.lately["bytes"], until
            skipped = {name: amount * scale for name, amount in stratum.lately.items() if name != "bytes"}
            self._add(stratum.row, skipped | {"estimated": requests})

    def _add(self, row: _Row, counts: Counts) -> None:
        for name, amount in counts.items():
            row.counts[name] += amount
            self.totals[name] += amount
