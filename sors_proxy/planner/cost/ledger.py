"""Models what each layout of an application's recent requests would have cost. It shows a saving, never safety."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import msgspec

from sors_proxy.planner.cost.prefix_cache import Piece, PrefixCache
from sors_proxy.planner.text.prompt import LANDING, Destination

Key = TypeVar("Key")
Sized = tuple[bytes, int]  # a fingerprint and a size
Placement = tuple[tuple[bytes, Destination], ...]  # slots by key, in the order in which they land

CLEARLY_AHEAD = 0.9
_SLIGHTLY_AHEAD = 0.98
_BEHIND = 1.02
_NO_WORSE = 1.005
_SMALL = 600  # characters
_FEW_ENTRIES = 4
_UNLINKED_CLOCKS, _UNLINKED_DATA = 8, 32  # requests, after which a client is taken to rewrite its history


class History(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The messages behind a text."""

    thread: bytes = b""  # its conversation
    opening: Sized = (b"", 0)  # what other conversations may share
    before: int = 0  # their size in the conversation's last request
    size: int = 0  # and in this one
    midway: bool = False  # Sors has not seen that request


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A request that opened a conversation or changed its text. Any other costs the same in every layout."""

    template: bytes
    text: bytes
    pieces: tuple[tuple[bytes, int, bytes], ...]  # of the text: a fingerprint, a size, and the key of its slot if any
    ahead: Sized  # what the engine reads before the text
    behind: Sized  # and between it and the history
    history: History
    moments: tuple[tuple[bytes, tuple[int, ...]], ...] = ()  # the time in each slot that must show itself a clock


class Candidate(NamedTuple):
    """A slot that may move."""

    may_leave: bool  # its message
    is_clock: bool  # or an id, so that its value is of no use to the next turn
    ticks: bool  # its value will not come back, and nothing ahead of it changes as often


class Decision(msgspec.Struct, frozen=True, array_like=True, gc=False):
    placement: Placement = ()
    turn_would_help: bool = False
    applies_midway: bool = False  # the engine is unlikely to hold a conversation that Sors has not seen
    learning: bool = True


UNDECIDED = Decision()


def take_back(
    choices: Mapping[Key, Sequence[Destination]],
    cost: Callable[[tuple[tuple[Key, Destination], ...]], int],
    no_worse: float,
    eager: Collection[Key] = (),
) -> tuple[tuple[Key, Destination], ...]:
    """Slots pay only together: start with each at its first choice, and take one back at a time.

    A slot goes nearer, or stays, if that is `no_worse`; an `eager` one only if that is clearly better.
    """
    placement = tuple((key, places[0]) for key, places in choices.items())
    least = cost(placement)
    for key in reversed(list(choices)):
        for nearer in (*choices[key][1:], None):
            other = tuple((k, to if k != key else nearer or to) for k, to in placement if k != key or nearer)
            if cost(other) <= (CLEARLY_AHEAD if key in eager else no_worse) * least:
                placement, least = other, min(least, cost(other))
    return placement


class Ledger:
    def __init__(self, entries: Sequence[Entry], slots: Mapping[bytes, Candidate], sent: Collection[bytes]) -> None:
        """`sent` are texts that the engine had seen before any of the entries."""
        self._entries, self._slots = list(entries), slots
        self._costs = cache(self._replay)
        self._values: dict[bytes, list[tuple[bytes, tuple[Sized, ...]]]] = {key: [] for key in slots}
        for entry in entries:
            for key, values in self._values.items():
                if value := tuple([(name, size) for name, size, slot in entry.pieces if slot == key]):
                    values.append((entry.history.thread, value))
        # Until there is evidence, that a clock will tick is a safe forecast.
        if len(entries) <= _FEW_ENTRIES and any(slot.ticks for slot in slots.values()):
            self._entries.append(self._with_a_tick(entries[-1]))
        # What the engine held before a template's first entry is unknown, so that one only warms the cache.
        warm: set[bytes] = set()
        self._counts = []
        for entry in self._entries:
            self._counts.append(entry.template in warm and (entry.text not in sent or entry.text in warm))
            warm.update((entry.template, entry.text))

    def decide(self, current: Placement, into_turn: bool, has_conversations: bool, least_gain: int) -> Decision:
        held = {key: to for key, to in current if key in self._slots}
        # One change of data is only an edit. The first value is older than any entry.
        keys = [key for key, slot in self._slots.items() if key in held or slot.ticks or self._varies(key)]
        keys.sort(key=self._rate_of_change)
        far = {key: self._farthest(key) for key in keys if self._slots[key].may_leave}
        # A history only grows. A small value that changes inside conversations need not wait for it to be long.
        eager = [key for key in far if self._changes_within(key) and self._largest(key) < _SMALL]

        def beats(placement: Placement, other: Placement) -> bool:
            leaves = any(key in eager and to is Destination.TURN for key, to in set(placement) - set(other))
            no_loss = leaves and self._cost(placement) <= _BEHIND * self._cost(other) + _SMALL
            return no_loss or self._is_clearly_ahead(placement, other, least_gain)

        near = take_back(dict.fromkeys(keys, (Destination.SYSTEM,)), self._cost, _NO_WORSE)
        near = near if beats(near, ()) else ()
        choices = {key: (far[key], Destination.SYSTEM) if key in far else (Destination.SYSTEM,) for key in keys}
        # For a mere hint, it is enough to try the farthest places.
        farthest = tuple((key, places[0]) for key, places in choices.items())
        distant = take_back(choices, self._cost, _NO_WORSE, eager) if into_turn else farthest
        worth_leaving = any(to is not Destination.SYSTEM for _, to in distant) and beats(distant, near)
        wanted = distant if worth_leaving and into_turn else near

        # A new layout costs a miss, so the present one stays until it is clearly behind.
        kept = tuple((key, to if to is Destination.SYSTEM else far.get(key, to)) for key, to in held.items())
        placement = wanted if not kept or beats(wanted, kept) or self._has_stopped_paying(kept) else kept
        applies_midway = self._applies_midway(placement, has_conversations)
        return Decision(placement, worth_leaving and not into_turn, applies_midway, not any(self._counts))

    def _cost(self, placement: Placement) -> int:
        return sum(self._costs(placement))

    def _is_clearly_ahead(self, placement: Placement, other: Placement, least_gain: int) -> bool:
        """By a tenth, on the requests to which the choice matters. A clock never comes back, so it needs less."""
        pairs = [pair for pair in zip(self._costs(placement), self._costs(other), strict=True) if pair[0] != pair[1]]
        ours, theirs = sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)
        only_clocks = all(self._slots[key].ticks for key, _ in set(placement) ^ set(other))
        least = max(1, least_gain * len(pairs), (1 - _SLIGHTLY_AHEAD) * self._cost(other))
        return ours <= (_SLIGHTLY_AHEAD if only_clocks else CLEARLY_AHEAD) * theirs and theirs - ours >= least

    def _has_stopped_paying(self, placement: Placement) -> bool:
        cost, direct = self._cost(placement), self._cost(())
        is_proven = sum(self._counts) > 3 * _FEW_ENTRIES and all(self._varies(key) for key, _ in placement)
        return cost > _BEHIND * direct + _SMALL or (is_proven and cost >= direct)

    def _farthest(self, key: bytes) -> Destination:
        histories = (entry.history for entry in self._entries if entry.text)
        openings = [one.opening for one in histories if one.opening[1] and not one.before]
        is_brief = self._slots[key].is_clock or self._changes_within(key) or len(set(openings)) < len(openings)
        return Destination.TURN if is_brief else Destination.CONVERSATION

    def _changes_within(self, key: bytes) -> bool:
        first: dict[bytes, tuple[Sized, ...]] = {}
        return any(first.setdefault(thread, value) != value for thread, value in self._values[key] if thread)

    def _varies(self, key: bytes) -> bool:
        return len({value for _, value in self._values[key]}) > 1

    def _largest(self, key: bytes) -> int:
        return max(sum(size for _, size in value) for _, value in self._values[key])

    def _rate_of_change(self, key: bytes) -> tuple[bool, float, bool]:
        values = [value for _, value in self._values[key]]
        return self._changes_within(key), round(len(set(values)) / max(1, len(values)), 1), self._slots[key].is_clock

    def _applies_midway(self, placement: Placement, has_conversations: bool) -> bool:
        if any(self._changes_within(key) for key, _ in placement):
            return True
        midway = [entry.history.opening[0] for entry in self._entries if entry.history.midway and entry.text]
        least = _UNLINKED_CLOCKS if any(self._slots[key].ticks for key, _ in placement) else _UNLINKED_DATA
        # Conversations that all begin with the same messages are one set of examples.
        return len(set(midway)) < len(midway) or (not has_conversations and len(midway) >= least)

    def _with_a_tick(self, entry: Entry) -> Entry:
        """The same request once more, with nothing changed but its clocks."""
        ticking = {key for key, slot in self._slots.items() if slot.ticks}
        pieces = tuple((name + b"'" * (slot in ticking), size, slot) for name, size, slot in entry.pieces)
        history = msgspec.structs.replace(entry.history, thread=b"next", before=0)
        return msgspec.structs.replace(entry, text=b"", pieces=pieces, history=history)

    def _replay(self, placement: Placement) -> list[int]:
        engine, costs = PrefixCache(), []
        conversations: dict[bytes, _Conversation] = {}
        for entry, counts in zip(self._entries, self._counts, strict=True):
            lead, values = _laid_out(entry, placement)
            history = entry.history
            if not history.before or (conversation := conversations.get(history.thread)) is None:
                conversation = conversations[history.thread] = _Conversation(history)
            elif history.before > conversation.size:  # it has gone on with the same text, which left no entry
                conversation.grow(history.before)
                engine.compute(conversation.prompt())
            conversation.lead = lead
            conversation.place(values)
            conversation.grow(history.size)
            costs.append(engine.compute(conversation.prompt()) * counts)
        return costs


class _Conversation:
    """As it is forwarded. A value stays in its message until it changes."""

    def __init__(self, history: History) -> None:
        self._thread = history.thread
        self.lead: list[Piece] = []
        self._messages: list[Piece] = [(history.thread, 0) if history.before else history.opening]
        self._values: dict[bytes, list[Piece]] = {}
        self.size = self._messages[0][1]

    def grow(self, size: int) -> None:
        self._messages.append(((self._thread, size), max(0, size - self.size)))
        self.size = size

    def place(self, values: dict[bytes, list[Piece]]) -> None:
        for key, value in values.items():
            if (old := self._values.get(key, [])) != value:
                self._messages = [piece for piece in self._messages if piece not in old] + value
        self._values = values

    def prompt(self) -> list[Piece]:
        return self.lead + self._messages


def _laid_out(entry: Entry, placement: Placement) -> tuple[list[Piece], dict[bytes, list[Piece]]]:
    """What comes ahead of the history, and the values that go into its newest message."""
    taken: dict[bytes, list[Piece]] = {key: [] for key, _ in placement}
    lead: list[Piece] = [entry.ahead]
    for name, size, slot in entry.pieces:
        if slot != LANDING:
            taken.get(slot, lead).append((name, size))
            continue
        for key, to in placement:
            if to is Destination.SYSTEM and taken.get(key):
                lead += taken.pop(key)
    lead.append(entry.behind)
    for key, to in placement:
        if to is not Destination.TURN and key in taken:
            lead += taken.pop(key)
    return lead, taken
