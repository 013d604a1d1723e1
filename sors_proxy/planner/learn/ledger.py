"""Models what each layout of an application's recent requests would have cost. It shows a saving, never safety."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from sors_proxy.planner.learn.moments import Moment, keeps_advancing
from sors_proxy.planner.learn.templates import Content, Slot, Stretch, Template
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import BLANK_LINE, fingerprint

Key = TypeVar("Key")
Piece = tuple[bytes, int]  # a fingerprint and a size
Layout = tuple[tuple[bytes, Destination], ...]  # slots by key, in the order in which they land

CLEARLY_AHEAD = 0.9
_SLIGHTLY_AHEAD = 0.98
_BEHIND = 1.02
_NO_WORSE = 1.005
_SMALL = 600  # bytes
_FEW_VISITS = 4
_MOST_PIECES = 24
_UNLINKED_CLOCKS, _UNLINKED_DATA = 8, 32  # requests, after which a client is taken to rewrite its history


class Visit(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A request that opened a conversation or changed its text. Any other costs the same in every layout."""

    template: bytes
    whole: bytes
    values: tuple[tuple[Piece, ...], ...]  # for each gap
    ahead: bytes  # what the engine reads before this text
    tools: Piece
    thread: bytes = b""  # its conversation
    opening: Piece = (b"", 0)  # messages that other conversations may share
    before: int = 0  # the size of the messages in the conversation's last request
    size: int = 0  # and in this one
    midway: bool = False
    moments: tuple[tuple[bytes, Moment], ...] = ()


class Decision(msgspec.Struct, frozen=True, array_like=True, gc=False):
    layout: Layout = ()
    turn_would_help: bool = False
    restless: bool = False  # the text changes inside conversations
    learning: bool = True


UNDECIDED = Decision()


def pieces_of(content: bytes) -> tuple[Piece, ...]:
    """By paragraph if it is long, since an engine reuses a value as far as it is the same."""
    if len(content) < 500:
        return ((fingerprint(content), len(content)),)
    return tuple([(fingerprint(part), len(part) + 2) for part in content.split(BLANK_LINE, _MOST_PIECES)])


def take_back(
    choices: Mapping[Key, Sequence[Destination]],
    cost: Callable[[tuple[tuple[Key, Destination], ...]], int],
    no_worse: float,
    eager: Collection[Key] = (),
) -> tuple[tuple[Key, Destination], ...]:
    """Slots pay only together: start with each at its first choice, and take one back at a time.

    A slot goes nearer, or stays, if that is `no_worse`; an `eager` one only if that is clearly better.
    """
    layout = tuple((key, places[0]) for key, places in choices.items())
    least = cost(layout)
    for key in reversed(list(choices)):
        for nearer in (*choices[key][1:], None):
            other = tuple((k, to if k != key else nearer or to) for k, to in layout if k != key or nearer)
            if cost(other) <= (CLEARLY_AHEAD if key in eager else no_worse) * least:
                layout, least = other, min(least, cost(other))
    return layout


class _Plan(NamedTuple):
    system: list[Stretch]
    conversation: list[Stretch]
    turn: list[list[Stretch]]


class Ledger:
    def __init__(
        self, visits: Sequence[Visit], templates: Sequence[Template], tools_first: bool, sent: Collection[bytes] = ()
    ) -> None:
        """`sent` are texts that the engine had seen before any of the visits."""
        self._templates = {template.id: template for template in templates}
        self.visits = [visit for visit in visits if visit.template in self._templates]
        self.slots = {slot.key: slot for template in reversed(templates) for slot in template.slots if slot.landing}
        self._tools_first, self._costs = tools_first, dict[Layout, list[int]]()
        # What the engine held before the first visit is unknown, so that one only warms the cache.
        warm: set[bytes] = set()
        self._counts = []
        # Until there is evidence, that a clock will tick is a safe forecast.
        self._replayed = self.visits + (
            self._with_a_tick(self.visits[-1]) if 0 < len(self.visits) <= _FEW_VISITS else []
        )
        for visit in self._replayed:
            self._counts.append(visit.template in warm and (visit.whole not in sent or visit.whole in warm))
            warm.update((visit.template, visit.whole))
        self._values: dict[bytes, list[tuple[Visit, tuple[Piece, ...]]]] = {key: [] for key in self.slots}
        for visit in self.visits:
            for slot in self._templates[visit.template].slots:
                self._values.get(slot.key, []).append((visit, visit.values[slot.gap]))

    def cost(self, layout: Layout) -> int:
        """Bytes that a prefix cache without a size limit has to compute."""
        return sum(self.costs(layout))

    def costs(self, layout: Layout) -> list[int]:
        if layout not in self._costs:
            self._costs[layout] = self._replay(layout)
        return self._costs[layout]

    def is_clearly_ahead(self, layout: Layout, other: Layout, least_gain: int) -> bool:
        """By a tenth, on the requests to which the choice matters. A clock never comes back, so it needs less."""
        pairs = [pair for pair in zip(self.costs(layout), self.costs(other), strict=True) if pair[0] != pair[1]]
        ours, theirs = sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)
        only_clocks = all(self.slots[key].ticks for key, _ in set(layout) ^ set(other))
        least = max(1, least_gain * len(pairs), (1 - _SLIGHTLY_AHEAD) * self.cost(other))
        return ours <= (_SLIGHTLY_AHEAD if only_clocks else CLEARLY_AHEAD) * theirs and theirs - ours >= least

    def best(self, choices: Mapping[bytes, Sequence[Destination]], eager: Collection[bytes] = ()) -> Layout:
        return take_back(
            {key: choices[key] for key in sorted(choices, key=self._restlessness)}, self.cost, _NO_WORSE, eager
        )

    def lifetime(self, key: bytes) -> Destination:
        """The farthest place that suits a slot."""
        short = self.slots[key].content >= Content.CLOCK or self.changes_within(key) or self._openings_recur()
        return Destination.TURN if short else Destination.CONVERSATION

    def changes_within(self, key: bytes) -> bool:
        last: dict[bytes, tuple[Piece, ...]] = {}
        return any(last.setdefault(visit.thread, value) != value for visit, value in self._values[key] if visit.thread)

    def decide(self, current: Layout, leaving: bool, lasts: bool, least_gain: int) -> Decision:
        """`leaving` lets text leave its message. `lasts` says that conversations have gone on with one text."""
        held = {key: to for key, to in current if key in self.slots}
        slots = {key: slot for key, slot in self.slots.items() if key in held or self._is_proven(slot)}
        far = {key: self.lifetime(key) for key, slot in slots.items() if slot.may_leave}
        near = self.best(dict.fromkeys(slots, (Destination.SYSTEM,)))
        near = near if self.is_clearly_ahead(near, (), least_gain) else ()
        # A history only grows. A small value that changes inside conversations need not wait for it to be long.
        eager = [key for key in far if self.changes_within(key) and self._largest(key) < _SMALL]
        choices = {key: (far[key], Destination.SYSTEM) if key in far else (Destination.SYSTEM,) for key in slots}
        distant = self.best(choices, eager) if far else near

        def beats(layout: Layout, other: Layout) -> bool:
            leaves = any(key in eager and to is Destination.TURN for key, to in set(layout) - set(other))
            no_loss = leaves and self.cost(layout) <= _BEHIND * self.cost(other) + _SMALL
            return no_loss or self.is_clearly_ahead(layout, other, least_gain)

        worth_leaving = any(to is not Destination.SYSTEM for _, to in distant) and beats(distant, near)
        wanted = distant if worth_leaving and leaving else near
        kept = tuple((key, far.get(key, to) if to is not Destination.SYSTEM else to) for key, to in held.items())
        # A new layout costs a miss, so the present one stays until it is clearly behind.
        is_idle = (
            sum(self._counts) > 3 * _FEW_VISITS and self.cost(kept) >= self.cost(()) and all(map(self._varies, held))
        )
        is_behind = not kept or is_idle or beats(wanted, kept) or self.cost(kept) > _BEHIND * self.cost(()) + _SMALL
        layout = wanted if is_behind else kept
        return Decision(layout, worth_leaving and not leaving, self._is_restless(layout, lasts), not any(self._counts))

    def _is_proven(self, slot: Slot) -> bool:
        """One change of data is only an edit. The first value is older than any visit."""
        values = self._values[slot.key]
        if not self._varies(slot.key):
            return slot.ticks and not slot.must_advance
        first_seen = {value: visit for visit, value in reversed(values)}
        moments = (dict(visit.moments).get(slot.key, ()) for visit, value in values if first_seen[value] is visit)
        return not slot.must_advance or keeps_advancing([moment for moment in moments if moment])

    def _varies(self, key: bytes) -> bool:
        return len({value for _, value in self._values[key]}) > 1

    def _largest(self, key: bytes) -> int:
        return max(sum(size for _, size in value) for _, value in self._values[key])

    def _with_a_tick(self, visit: Visit) -> list[Visit]:
        """The same request once more, with nothing changed but its clocks."""
        ticking = {slot.gap for slot in self._templates[visit.template].slots if slot.ticks and slot.landing}
        values = tuple(
            tuple((name + b"'", size) for name, size in value) if gap in ticking else value
            for gap, value in enumerate(visit.values)
        )
        return [msgspec.structs.replace(visit, values=values, whole=b"", thread=b"next", before=0)] if ticking else []

    def _is_restless(self, layout: Layout, lasts: bool) -> bool:
        if any(self.changes_within(key) for key, _ in layout):
            return True
        has_clock = any(self.slots[key].content for key, _ in layout)
        midway = [visit.opening[0] for visit in self.visits if visit.midway]
        # Conversations that all begin with the same messages are one set of examples.
        are_examples = len(set(midway)) < len(midway)
        return are_examples or (not lasts and len(midway) >= (_UNLINKED_CLOCKS if has_clock else _UNLINKED_DATA))

    def _openings_recur(self) -> bool:
        openings = [visit.opening for visit in self.visits if visit.opening[1] and not visit.before]
        return len(set(openings)) < len(openings)

    def _restlessness(self, key: bytes) -> tuple[bool, float, bool, int]:
        values, slot = [value for _, value in self._values[key]], self.slots[key]
        return self.changes_within(key), round(len(set(values)) / max(1, len(values)), 1), slot.content > 0, slot.gap

    def _replay(self, layout: Layout) -> list[int]:
        plans = {name: _arrange(template, layout) for name, template in self._templates.items()}
        cached: set[int] = set()
        placed: dict[tuple[int, bytes], list[tuple[list[Piece], int]]] = {}
        costs = []

        def read(chain: int, pieces: Sequence[Piece]) -> tuple[int, int]:
            cost = 0
            for name, size in pieces:
                chain = hash((chain, name))
                if chain not in cached:
                    cached.add(chain)
                    cost += size
            return chain, cost

        for visit, counts in zip(self._replayed, self._counts, strict=True):
            plan = plans[visit.template]
            system = _filled(plan.system, visit)
            system.insert(0 if self._tools_first else len(system), visit.tools)
            chain, cost = read(hash(visit.ahead), system + _filled(plan.conversation, visit))
            values = [_filled(stretches, visit) for stretches in plan.turn]
            earlier = placed.get((chain, visit.thread)) if visit.before else None
            if earlier is not None and len(earlier) == len(values):
                # The history is reused as far as the oldest value that has changed, which is taken out of it.
                reused = min(
                    [at for (old, at), new in zip(earlier, values, strict=True) if old != new] + [visit.before]
                )
                now = [
                    (new, at if old == new else visit.before) for (old, at), new in zip(earlier, values, strict=True)
                ]
                again = (new for (old, at), new in zip(earlier, values, strict=True) if old != new or at > reused)
                cost += visit.size - reused + sum(size for value in again for _, size in value)
            else:
                now = [(value, visit.before) for value in values]
                opening = (visit.thread, 0) if visit.before else visit.opening
                cost += read(chain, [opening, *(piece for value in values for piece in value)])[1]
                cost += max(0, visit.size - opening[1])
            placed[chain, visit.thread] = now
            costs.append(cost if counts else 0)
        return costs


def _arrange(template: Template, layout: Layout) -> _Plan:
    slots = {slot.key: slot for slot in template.slots if slot.landing}
    taken = {key: to if slots[key].may_leave else Destination.SYSTEM for key, to in layout if key in slots}
    own = {key: [stretch for stretch in template.stretches if stretch.slot == key] for key in taken}
    staying = [stretch for stretch in template.stretches if stretch.slot not in taken]
    landing = [stretch for key, to in taken.items() if to is Destination.SYSTEM for stretch in own[key]]
    return _Plan(
        sorted(staying + landing, key=lambda stretch: stretch.stage),
        [stretch for key, to in taken.items() if to is Destination.CONVERSATION for stretch in own[key]],
        [own[key] for key, to in taken.items() if to is Destination.TURN],
    )


def _filled(stretches: list[Stretch], visit: Visit) -> list[Piece]:
    pieces: list[Piece] = []
    for stretch in stretches:
        if stretch.gap < 0:
            pieces.append((stretch.print, stretch.size))
        else:
            pieces += visit.values[stretch.gap]
    return pieces
