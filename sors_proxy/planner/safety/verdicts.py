"""What may move unasked: a block that is on the allow list, and to which nothing objects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from sors_proxy.planner.find.blocks import LITTLE, Block, widen
from sors_proxy.planner.find.templates import (
    MOST_SLOTS,
    Found,
    Slot,
    Template,
    Verdict,
    changing_spans,
    draft_template,
    form_of,
    offset_of,
)
from sors_proxy.planner.safety import allow_list, order, roles
from sors_proxy.planner.safety.allow_list import Allowed
from sors_proxy.planner.safety.clocks import Statement
from sors_proxy.planner.safety.landing import end_of_system_text, end_of_text, query_landing, query_refusal, query_start
from sors_proxy.planner.safety.objections import Judge
from sors_proxy.planner.safety.pointers import find_pointers, pins
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import Content
from sors_proxy.planner.text.strings import WALL, Span, skip_space

_ENCLOSED = (Shape.ELEMENT, Shape.MARKERS, Shape.RULED)
_READ = 600  # characters of a neighbouring line, and of either end of a long gap
_LONGEST_NAME = 100


class Judged(NamedTuple):
    block: Block
    allowed: Allowed | None
    refusal: Reason | None
    holds_documents: bool = False

    @property
    def is_slot(self) -> bool:
        return self.refusal is None or self.holds_documents


class Survey:
    """Parses a text around its changing lines. `elsewhere` gives what the prompt says about a user's text."""

    def __init__(self, outline: Outline, elsewhere: Callable[[], str] | None, wants_documents: bool) -> None:
        self.outline, self.judge = outline, Judge(outline)
        self._elsewhere, self._wants_documents = elsewhere and cache(elsewhere), wants_documents
        self._first_change = next((line.start for line in outline.lines if line.changing), 0)
        self._query = query_landing(outline) if elsewhere else None
        self._end_of_message = cache(lambda start: end_of_system_text(outline, max(start, self._first_change)))
        self._user_refusal = cache(self._refusal_by_the_query)

    def template(self, least_gain: int, into_turn: bool) -> tuple[Template, list[Span]] | None:
        outline, judged = self.outline, self.blocks()
        slots = [one for one in judged if one.is_slot][:MOST_SLOTS]
        others = changing_spans(outline, [(one.block.start, one.block.end) for one in slots])
        static = (line.text for line in outline.lines if not line.changing or len(line.text) < 300)
        may_leave = not self._elsewhere and not (into_turn and slots and roles.works_on_messages("\n".join(static)))
        query = self._query or 0
        # Behind text that changes there is nothing to gain, and a value might land in the midst of it.
        if not (slots or into_turn) or outline.static_size(0, query) < least_gain or (others and others[0][0] < query):
            query = 0
        costly = (one for one in judged if outline.static_size(one.block.end, len(outline.text)) >= least_gain)
        return draft_template(
            outline.text,
            [self._found(one, others, may_leave) for one in slots],
            others,
            query if query and not self._user_refusal(False) else None,
            next((one.refusal for one in costly if one.refusal and one.refusal is not Reason.NO_GAIN), ""),
        )

    def blocks(self) -> list[Judged]:
        """By position. Those that become slots are disjoint."""
        found: list[Judged] = []
        taken = widened_to = tries = 0
        for index, line in enumerate(self.outline.lines):
            if not line.changing or line.end <= taken:
                continue
            new: list[Judged] = []
            if line.start >= widened_to:
                if (tries := tries + 1) > 2 * MOST_SLOTS:
                    break
                chain = [block for block in widen(self.outline, index, allow_list.CUES) if block.start >= taken]
                around = self.outline.around(line.start, line.start + 1)
                widened_to = chain[-1].end if chain else around[0].end if around else line.end
                new += self._best(chain)
            if not any(one.is_slot for one in new) and len(found) < 2 * MOST_SLOTS:
                new += (
                    self.judged(one) for one in allow_list.clock_sentences(self.outline, index) if one.start >= taken
                )
            found += new
            taken = max([taken, *(one.block.end for one in new if one.is_slot)])
        return found

    def judged(self, block: Block) -> Judged:
        allowed, landing = allow_list.look_up(self.outline, block), self.landing(block)
        if allowed is None or (allowed.must_advance and not self.judge.opens_message(block, allowed.clock)):
            behind = (one.reason for one in self.judge.behind(block, None, opens_message=False))
            return Judged(block, None, next(behind, Reason.NOT_SELF_CONTAINED))
        refusal = self._as_part_of_user_text(block, allowed) if self._elsewhere else None
        refusal = refusal or next((one.reason for one in self.judge.objections(block, allowed.clock, landing)), None)
        return Judged(block, allowed, refusal or (Reason.NO_GAIN if landing < block.end else None))

    def landing(self, block: Block) -> int:
        if self._elsewhere:
            return self._query or 0
        landing: int = self._end_of_message(self.outline.message_at(block.start)[0])
        return block.end if block.start < landing < block.end else landing

    def _best(self, chain: list[Block]) -> Iterator[Judged]:
        """The widest that may move. One that holds orders gives way to a clock inside it, which can go farther."""
        judged = [self.judged(block) for block in chain]
        movable = next((one for one in judged if one.refusal is None), None)
        if movable is not None and movable.allowed and not movable.allowed.clock and self._only_clocks_change(movable):
            return
        lists = [movable] if movable else judged
        if self._wants_documents and (documents := next((one for one in lists if self._holds_documents(one)), None)):
            yield documents._replace(holds_documents=True)
        elif judged:
            yield movable or next((one for one in judged if one.allowed), judged[-1])

    def _only_clocks_change(self, one: Judged) -> bool:
        outline, block = self.outline, one.block
        changing = [outline.index_at(line.start) for line in outline.lines_in(block.start, block.end) if line.changing]
        if len(changing) > 2 or roles.may_leave(outline, block):
            return False
        clocks = [list(allow_list.clock_sentences(outline, index)) for index in changing]
        return all(found and self.judged(found[0]).refusal is None for found in clocks)

    def _holds_documents(self, one: Judged) -> bool:
        elsewhere = self._elsewhere() if self._elsewhere else ""
        return not any(order.objections_to_reordering(self.outline, one.block, (), elsewhere))

    def _as_part_of_user_text(self, block: Block, allowed: Allowed) -> Reason | None:
        if self._query is None:
            return Reason.NO_QUERY
        is_header = allowed.content is not Content.DATA and self.outline.static_size(0, block.start) <= LITTLE
        if not is_header and block.shape is not Shape.ELEMENT:
            return Reason.NOT_SELF_CONTAINED
        return self._user_refusal(allowed.content is Content.DATA)

    def _refusal_by_the_query(self, moves_data: bool) -> Reason | None:
        text, query = self.outline.text, self._query or 0
        if roles.asks_for_work(text[: min(_READ, query)]) or (
            self._elsewhere and roles.asks_for_work(self._elsewhere())
        ):
            return Reason.TEXT_UNDER_WORK
        asked = (line.text for line in self.outline.lines_in(query, len(text)) if not line.changing)
        return query_refusal("\n".join(asked), moves_data)

    def _found(self, one: Judged, others: Sequence[Span], may_leave: bool) -> Found:
        outline, block, allowed = self.outline, one.block, one.allowed or Allowed(Content.DATA)
        is_all = outline.before(block.start)[0] is None and outline.after(block.end)[0] is None
        # What changes and stays ahead of a clock must look as if it lasts, as a name does and an id does not.
        ahead = "".join(outline.text[start:end] for start, end in others if start < block.start)
        is_one_text = 2 * sum(end - start for start, end in others) <= len(outline.text)
        lasts = is_one_text and len(ahead) < _LONGEST_NAME and not any(map(str.isdigit, ahead))
        verdict = Verdict(
            allowed.content,
            may_move=one.refusal is None,
            may_leave=may_leave and not is_all and (bool(allowed.clock) or roles.may_leave(outline, block)),
            must_advance=allowed.must_advance,
            ticks=lasts and bool(allowed.content or allow_list.clock_among_fields(outline, block)),
            opens_message=self.judge.opens_message(block, allowed.clock),
            holds_documents=one.holds_documents,
        )
        label = (allowed.clock.label if allowed.clock else block.name or block.lead_in).partition(": ")[0]
        return Found(label, (block.start, block.end), block.body, block.shape, self.landing(block), verdict)


def still_holds(template: Template, slot: Slot, text: str, gaps: Sequence[Span], leaves: bool) -> tuple[bool, bool]:
    """Whether a slot's new value may move as the one that was judged, and whether it then leaves its message."""
    (start, end), (gap_start, gap_end), verdict = slot.extent(gaps), gaps[slot.gap], slot.verdict
    value, below = text[gap_start:gap_end], skip_space(text, end, len(text))
    is_beside_a_gap = slot.gap + 1 < len(gaps) and gaps[slot.gap + 1][0] <= below
    if not is_beside_a_gap and form_of(value) == template.gaps[slot.gap].form:
        return True, leaves
    if WALL in value or not value.strip():
        return False, False
    # Data between a static opening and closing line is whole, whatever it says, unless it holds that closing line.
    if verdict.content is Content.DATA and slot.shape in _ENCLOSED and slot.ahead and not (leaves or is_beside_a_gap):
        closing = text[gap_end:end].lstrip().partition("\n")[0]
        if closing and closing not in value:
            return True, False
    # The block is parsed again with the line behind it, and must be the same kind of thing as before.
    window = text[start:below] + text[below : below + _READ].partition("\n")[0] * is_beside_a_gap
    first, count, last = window.count("\n", 0, slot.ahead), value.count("\n") + 1, window.count("\n")
    # A heading that changes takes the text under it along.
    if slot.shape is Shape.SECTION and not slot.ahead and value.startswith("#"):
        count = 1
    outline = Outline(window, [first <= n < first + count or (n == last and is_beside_a_gap) for n in range(last + 1)])
    index = next((index for index, line in enumerate(outline.lines) if line.changing), None)
    if index is None:  # the value is a rule line, and has become part of a heading
        return False, False
    whole = (0, end - start)
    for block in (
        [Block(slot.shape, *whole, whole)]
        if verdict.content >= Content.CLOCK
        else widen(outline, index, allow_list.CUES)
    ):
        is_same = (block.start, block.end) == whole and block.shape is slot.shape
        allowed = allow_list.look_up(outline, block) if is_same else None
        if allowed is not None and (allowed.content, allowed.must_advance) == (verdict.content, verdict.must_advance):
            fits = not any(Judge(outline).behind(block, allowed.clock, verdict.opens_message))
            return fits, leaves and (bool(allowed.clock) or roles.may_leave(outline, block))
    return False, False


def objection_to_the_rest(template: Template, text: str, gaps: Sequence[Span], moving: Sequence[Slot]) -> Reason | None:
    """Text that changes and stays may point at a block, announce what comes next, or be the query."""
    covered = {slot.gap for slot in template.slots}
    for index, (start, end) in ((index, gap) for index, gap in enumerate(gaps) if index not in covered):
        value = text[start:end]
        if WALL in value:
            return Reason.NOT_SELF_CONTAINED
        if template.query and index >= template.query[0]:
            # With no static label ahead of it, nothing else says that it is the query.
            is_bare = offset_of(template.query, gaps) == start and template.ends_with_gap(index)
            if is_bare and "?" not in value[-_LONGEST_NAME:] and query_start(Outline(text[start:])) is None:
                return Reason.NO_QUERY
            if reason := query_refusal(value, any(slot.verdict.content is Content.DATA for slot in moving)):
                return reason
            continue
        lands_behind = any(slot.landing and slot.landing[0] == index + 1 and slot.landing[1] < 8 for slot in moving)
        if lands_behind and end_of_text(value, 0) < len(value):
            return Reason.PINNED_BY_REFERENCE
        for pointer in find_pointers(value if len(value) < 2 * _READ else f"{value[:_READ]}\n{value[-_READ:]}"):
            for slot in moving:
                content, crossed = slot.verdict.content, slot.landing is not None and slot.gap < index < slot.landing[0]
                clock = Statement("", True, content is Content.ID) if content >= Content.CLOCK else None
                if reason := pins(pointer, clock, crossed):
                    return reason
    return None
