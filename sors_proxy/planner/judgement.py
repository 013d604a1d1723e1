"""Decides, for one parsed text, which slots may move and what each would gain."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate

from sors_proxy.planner.blocks import Kind
from sors_proxy.planner.candidates import Candidate, Shape
from sors_proxy.planner.guards import Guards, asks_for_work, is_ambiguous, is_metadata
from sors_proxy.planner.history import Family
from sors_proxy.planner.options import Options
from sors_proxy.planner.outline import Atom, Outline
from sors_proxy.planner.prompt import Span, Text
from sors_proxy.planner.query import query_refusal, query_start
from sors_proxy.planner.reading import Filled, Reading, Slot
from sors_proxy.planner.reasons import Reason
from sors_proxy.planner.sentences import is_lead_in
from sors_proxy.planner.tables import fingerprint

_LONGEST_QUERY = 600
_MOST_STATIC_TO_CARRY = 2000  # past the history, where it would be computed again on every request
_OPEN_ENDED = (Shape.CONTAINER, Shape.PASSAGES, Shape.SECTION)  # only the next block shows where these end
_HOLDS_DATA = (Shape.CONTAINER, Shape.ELEMENT, Shape.PASSAGES)
_OPENING = 600  # where a prompt says what the job is
_MOST_SLOTS = 32  # a text with more changing places than this is data, not a template


@dataclass(slots=True)
class Parsed:
    """A text that no template knew."""

    outline: Outline
    guards: Guards
    family: Family
    novel: set[bytes]  # keys of the slots whose content is new


class Judgement:
    def __init__(self, parsed: Parsed, options: Options, context: str | None, most_atoms: int) -> None:
        self.outline, self.guards, self.family, self.novel = parsed.outline, parsed.guards, parsed.family, parsed.novel
        self.options, self.context = options, context
        self.atoms = self.outline.atoms[:most_atoms]
        self.static = {atom.print for atom in self.atoms if self.family.is_static(atom.print)}
        self._starts = [atom.start for atom in self.atoms]
        self._sums = [0, *accumulate(a.end - a.start if a.print in self.static else 0 for a in self.atoms)]
        known = self.family.slots
        self.dynamic = [one for one in self.outline.candidates if one.key in known and known[one.key].dynamic]
        in_slots = (self.outline.atoms_within(one.start, one.end) for one in self.dynamic if one.shape in _HOLDS_DATA)
        self.guards.mere_data = {atom.print for atoms in in_slots for atom in atoms} - self.static
        self.landing, self.text_refusal = self._landing()
        self.query_is_plain = self.text_refusal is None
        self.chosen = self._choose()
        self.fixed_atoms = self._outside([(one.start, one.end) for one, _ in self.chosen])
        self.all_recur = all(self.family.hits(atom.print) > 1 for atom in self.fixed_atoms) and not self._unlearned()
        self.all_static = all(atom.print in self.static for atom in self.fixed_atoms)

    def reading(self, text: Text, fixed_before: bytes) -> Reading:
        fixed = fingerprint(b"".join([atom.print for atom in self.fixed_atoms]))
        barrier = self._barrier(trusted=fixed == fixed_before)
        chars = self.outline.text
        spaces = [_space_that_leaves(chars, one.start, one.end, self.landing) for one, _ in self.chosen]
        edges = [
            edge for (one, _), space in zip(self.chosen, spaces, strict=True) for edge in (one.start, one.end, *space)
        ]
        at_end = self.landing == len(chars)
        offset = text.byte_offsets(edges if at_end else [*edges, self.landing])
        filled = []
        for (one, refusal), (before, after) in zip(self.chosen, spaces, strict=True):
            start, end = offset[one.start], offset[one.end]
            refusal = refusal or (Reason.NO_GAIN if one.start > barrier else None)
            history = self.family.slots[one.key]
            gain, light = self._gain(one, barrier), self._settled_opening(one) <= _MOST_STATIC_TO_CARRY
            slot = Slot(one.key, one.shape, history, refusal, gain, light, start - offset[before], offset[after] - end)
            filled.append(Filled(slot, start, end, self.outline.print_of((one.start, one.end)), one.key in self.novel))
        tail = 0 if at_end else len(text.raw) - offset[self.landing]
        steady = barrier == self.landing
        whole = b"" if filled else fingerprint(text.raw)
        assigns_work = bool(filled) and asks_for_work(chars[:_OPENING])
        return Reading(
            filled, tail, fixed, self._static(0, self.landing), steady, self._verdict(barrier), whole, assigns_work
        )

    def _gain(self, slot: Candidate, barrier: int) -> int:
        """The text behind it that the engine could then reuse: what is static, and slots that stay and seldom
        change.
        """
        gain = self._static(slot.end, barrier)
        for other, refusal in self.chosen:
            if slot.end <= other.start < barrier:
                lasting = refusal is not None and not self.family.slots[other.key].restless
                gain += lasting * (other.end - other.start) - self._static(other.start, other.end)
        return max(0, gain)

    def _settled_opening(self, slot: Candidate) -> int:
        """How much of a slot's beginning has been the same on every recent request."""
        atoms = self.outline.atoms_within(slot.start, slot.end)
        changing = (atom.start for atom in atoms if not self.family.is_constant(atom.print))
        return next(changing, slot.start) - slot.start

    def _static(self, start: int, end: int) -> int:
        return self._sums[bisect_left(self._starts, end)] - self._sums[bisect_left(self._starts, start)]

    def _landing(self) -> tuple[int, Reason | None]:
        text = self.outline.text
        if self.context is None:
            movable = not all(map(is_ambiguous, self.dynamic))
            return (self.guards.end_of_system_text() if movable else len(text)), None
        landing = query_start(text, self.outline.blocks)
        if landing is None:
            return len(text), Reason.NO_QUERY
        landing = self._whole_query(landing)
        around = (self.context[:2000], self.context[2000:][-1000:], text[: min(landing, _OPENING)])
        if self.dynamic and any(map(asks_for_work, around)):
            return landing, Reason.TEXT_UNDER_WORK
        return landing, query_refusal(text[landing:], any(one.shape is Shape.ELEMENT for one in self.dynamic))

    def _whole_query(self, start: int) -> int:
        """A query may take a few paragraphs: the new prose just ahead of its last one, with any lead-in to that."""
        blocks = self.outline.blocks
        index = first = bisect_right(blocks, start - 1, key=lambda block: block.start)
        while first > 1 and self._is_new_prose(first - 1) and blocks[first - 1].end <= start:
            first -= 1
            if start - blocks[first].start > _LONGEST_QUERY:
                return start  # that is material, not the query
        if first == index or not self.static:
            return start
        above = blocks[first - 1]
        if above.kind is Kind.HEADING:
            return above.start
        introduces = above.lines and is_lead_in(self.outline.text[slice(*above.lines[-1])])
        return above.lines[-1][0] if introduces else blocks[first].start

    def _is_new_prose(self, index: int) -> bool:
        block = self.outline.blocks[index]
        is_slot = any(one.first <= index <= one.last and one.shape is not Shape.SECTION for one in self.dynamic)
        return block.kind is Kind.PROSE and not is_slot and not self._static(block.start, block.end)

    def _choose(self) -> list[tuple[Candidate, Reason | None]]:
        """The dynamic slots ahead of the landing, none inside another, each with the reason why it must stay."""
        chosen: list[tuple[Candidate, Reason | None]] = []
        ahead = [one for one in self.dynamic if one.end <= self.landing][: 2 * _MOST_SLOTS]
        outer: tuple[int, Reason | None] = (0, None)
        for one in ahead:
            if chosen and one.start < chosen[-1][0].end:
                continue
            refusal = self.text_refusal or self._refusal(one)
            if refusal is Reason.NOT_SELF_CONTAINED and one.start < outer[0]:
                refusal = outer[1]  # it could go only with its section, so that is the reason to give
            outer = (one.end, refusal) if one.shape is Shape.SECTION else outer
            if refusal is None or not any(one.start < other.start < one.end for other in ahead):
                chosen.append((one, refusal))
        return chosen[:_MOST_SLOTS]

    def _refusal(self, slot: Candidate) -> Reason | None:
        if refusal := self.guards.refusal(slot, self.landing):
            return refusal
        if self.context is not None and slot.shape is not Shape.ELEMENT and not self._is_header(slot):
            return Reason.NOT_SELF_CONTAINED
        if slot.shape in _OPEN_ENDED and self._runs_on(slot):
            return Reason.NOT_SELF_CONTAINED
        inside, size = self._static(slot.start, slot.end), slot.end - slot.start
        if slot.shape is Shape.PASSAGES and 2 * inside > size + 2 * len(slot.label):
            return Reason.NOT_SELF_CONTAINED  # its end was not found: it runs on into the instructions
        if slot.shape is Shape.SECTION and inside > 2 * self._static(slot.end, self.landing) + 300:
            return Reason.NOT_SELF_CONTAINED
        return None

    def _runs_on(self, slot: Candidate) -> bool:
        """Whether more changing text follows, which may be the rest of the same material."""
        behind = self.atoms[(first := bisect_left(self._starts, slot.end)) : first + 1]
        if not behind or behind[0].start >= self.landing or behind[0].print in self.static:
            return False
        return self.family.hits(behind[0].print) < self.family.requests and not any(
            slot.end <= other.start <= behind[0].start for other in self.dynamic
        )

    def _is_header(self, slot: Candidate) -> bool:
        """Metadata on lines of its own, near the top: not a line of the material."""
        text = self.outline.text
        behind = text[slot.end : slot.end + 3].lstrip(" \t")
        alone = (slot.start == 0 or text[slot.start - 1] == "\n") and behind[:1] in "\r\n"
        return (
            alone
            and is_metadata(text, slot)
            and self._static(0, slot.start) <= max(300, self._static(0, self.landing) // 2)
        )

    def _outside(self, spans: list[Span]) -> list[Atom]:
        end = len(self.outline.text) if self.context is None else self.landing
        edges = [0, *(edge for span in spans for edge in span), end]
        indexes = [bisect_left(self._starts, edge) for edge in edges]
        return [
            atom for first, stop in zip(indexes[::2], indexes[1::2], strict=True) for atom in self.atoms[first:stop]
        ]

    def _unlearned(self) -> list[Candidate]:
        """Clocks that have changed, but not yet often enough to be sure."""
        known = self.family.slots
        return [
            one
            for one in self.outline.candidates
            if one.key in self.novel and one.shape is Shape.STATEMENT and not known[one.key].dynamic
            if one.start < self.landing and not any(slot.start <= one.start < slot.end for slot, _ in self.chosen)
        ]

    def _barrier(self, trusted: bool) -> int:
        """Where the first text is that changes and stays. Behind it nothing is reused, so nothing is gained."""
        fresh = () if trusted else (atom.start for atom in self.fixed_atoms if self.family.hits(atom.print) < 2)
        pinned = (one.start for one, refusal in self.chosen if refusal and self.family.slots[one.key].restless)
        return min([self.landing, *fresh, *pinned, *(one.start for one in self._unlearned())])

    def _verdict(self, barrier: int) -> Reason:
        worth = self.options.min_block_length
        for one, refusal in self.chosen:
            if refusal and self._static(one.end, len(self.outline.text)) >= worth:
                return refusal
        if self.family.requests < self.options.min_hits or self.family.requests == 1:
            return Reason.LEARNING
        if self._static(barrier, self.landing) < worth:
            return Reason.NO_GAIN
        known = self.family.slots
        changing = (one for one in self.outline.candidates if one.key in self.novel and not known[one.key].dynamic)
        return Reason.LEARNING if any(changing) or self.family.requests < 3 else Reason.NOT_SELF_CONTAINED


def _space_that_leaves(text: str, start: int, end: int, landing: int) -> Span:
    """The slot with the weaker of the two gaps around it, so that the stronger still parts its neighbours."""
    before, after = start, end
    while before and text[before - 1].isspace():
        before -= 1
    while after < landing and text[after].isspace():
        after += 1
    breaks_before, breaks_after = text.count("\n", before, start), text.count("\n", end, after)
    if before and (breaks_after > breaks_before or after == landing):
        return before, end
    return start, text.rindex("\n", end, after) + 1 if breaks_after else after
