"""Parses a text around its changing lines: widens each to a unit, and asks whether that unit may move."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from sors_proxy.planner.learn.templates import Content
from sors_proxy.planner.safety import allow_list, order, roles
from sors_proxy.planner.safety.clocks import Statement
from sors_proxy.planner.safety.guards import Guards
from sors_proxy.planner.safety.landing import end_of_system_text, query_refusal, query_start
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import Kind
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import is_lead_in
from sors_proxy.planner.text.units import LITTLE, Unit, widen

MOST_SLOTS = 32


class Allowed(NamedTuple):
    """A unit's entry in the allow list."""

    content: Content
    clock: Statement | None = None  # what it states, if nothing else
    must_advance: bool = False


class Judged(NamedTuple):
    unit: Unit
    allowed: Allowed | None
    refusal: Reason | None
    landing: int
    holds_documents: bool = False


def look_up(outline: Outline, unit: Unit) -> Allowed | None:
    if clock := allow_list.clock_in(outline, unit):
        return Allowed(Content.ID if clock.is_id else Content.CLOCK, clock, not clock.explicit)
    if unit.shape is Shape.SENTENCE or (unit.shape is Shape.SECTION and roles.gives_orders(outline, unit)):
        return None
    if allow_list.is_background(outline, unit) and allow_list.has_clear_end(outline, unit):
        return Allowed(Content.DATA)
    among = allow_list.clock_among_fields(outline, unit)
    return Allowed(Content.FIELDS, None, not among.explicit) if among else None


class Survey:
    """`context` gives what else the prompt says about a user's text. System text has none."""

    def __init__(self, outline: Outline, context: Callable[[], str] | None, wants_documents: bool) -> None:
        self.outline, self._guards = outline, Guards(outline)
        self._context, self._wants_documents = context and cache(context), wants_documents
        self._landings: dict[int, int] = {}
        self._first_change = next((line.start for line in outline.lines if line.changing), 0)
        self.query = self._query_landing() if context else None
        self.refusal = cache(self._user_refusal)

    def units(self) -> list[Judged]:
        """By position, and disjoint."""
        found: list[Judged] = []
        widened_to = tries = 0
        for index, line in enumerate(self.outline.lines):
            taken = next((one.unit.end for one in reversed(found) if one.refusal is None or one.holds_documents), 0)
            if not line.changing or line.end <= taken:
                continue
            if line.start >= widened_to:
                if (tries := tries + 1) > 2 * MOST_SLOTS:
                    break
                chain = [unit for unit in widen(self.outline, index, allow_list.CUES) if unit.start >= taken]
                widened_to = chain[-1].end if chain else self._end_of_holder(index)
                if (best := self._best(chain)) is not None:
                    found.append(best)
                    if best.refusal is None or best.holds_documents:
                        continue
            if len(found) < 2 * MOST_SLOTS and allow_list.may_hold_a_clock(line):
                found += (
                    self._judge(unit) for unit in allow_list.clock_sentences(self.outline, index) if unit.start >= taken
                )
        return found

    def _best(self, chain: list[Unit]) -> Judged | None:
        """The widest that may move. One that holds orders gives way to a clock inside it, which can go farther."""
        judged = [self._judge(unit) for unit in chain]
        movable = next((one for one in judged if one.refusal is None), None)
        if movable is not None and movable.allowed and not movable.allowed.clock and self._only_clocks_change(movable):
            return None
        if self._wants_documents:
            lists = (one for one in ([movable] if movable else judged) if self._holds_documents(one.unit))
            if (documents := next(lists, None)) is not None:
                return documents._replace(holds_documents=True)
        return movable or next((one for one in judged if one.allowed), judged[-1] if judged else None)

    def _only_clocks_change(self, one: Judged) -> bool:
        outline, unit = self.outline, one.unit
        changing = [outline.index_at(line.start) for line in outline.lines_in(unit.start, unit.end) if line.changing]
        if len(changing) > 2 or roles.may_leave(outline, unit):
            return False
        clocks = [list(allow_list.clock_sentences(outline, index)) for index in changing]
        return all(found and self._judge(found[0]).refusal is None for found in clocks)

    def _judge(self, unit: Unit) -> Judged:
        allowed, landing = look_up(self.outline, unit), self._landing(unit)
        if allowed is None:
            return Judged(unit, None, self._guards.torn(unit, None) or Reason.NOT_SELF_CONTAINED, landing)
        refusal = self._as_part_of_user_text(unit, allowed) if self._context else None
        refusal = refusal or self._guards.refusal(unit, allowed.clock, landing)
        return Judged(unit, allowed, refusal or (Reason.NO_GAIN if landing < unit.end else None), landing)

    def _landing(self, unit: Unit) -> int:
        if self._context:
            return self.query or 0
        start, _ = self.outline.message_at(unit.start)
        if start not in self._landings:
            self._landings[start] = end_of_system_text(self.outline, max(start, self._first_change))
        landing = self._landings[start]
        return unit.end if unit.start < landing < unit.end else landing

    def _as_part_of_user_text(self, unit: Unit, allowed: Allowed) -> Reason | None:
        if self.query is None:
            return Reason.NO_QUERY
        is_header = allowed.content is not Content.DATA and self.outline.static_size(0, unit.start) <= LITTLE
        if not is_header and unit.shape is not Shape.ELEMENT:
            return Reason.NOT_SELF_CONTAINED
        return self.refusal(allowed.content is Content.DATA)

    def _user_refusal(self, moves_data: bool) -> Reason | None:
        text = self.outline.text
        if self._context and (
            roles.asks_for_work(text[: min(600, self.query or 0)]) or roles.asks_for_work(self._context())
        ):
            return Reason.TEXT_UNDER_WORK
        asked = "\n".join(line.text for line in self.outline.lines_in(self.query or 0, len(text)) if not line.changing)
        return query_refusal(asked, moves_data)

    def _query_landing(self) -> int | None:
        """Ahead of the query, and of any changing text that leads up to it."""
        outline, start = self.outline, query_start(self.outline)
        if start is None:
            return None
        lines, index = outline.lines, outline.index_at(start)
        if not lines[index].changing and not (index and lines[index - 1].changing):
            return start
        while index and lines[index - 1].changing:
            index -= 1
        while index and (lines[index - 1].kind is Kind.HEADING or is_lead_in(lines[index - 1].text[-80:])):
            index -= 1
        around = outline.around(lines[index].start, lines[index].end)
        return around[-1].start if around else lines[index].start

    def _holds_documents(self, unit: Unit) -> bool:
        outline = self.outline
        label = allow_list.label_of(unit, outline.text)
        if not label and (above := outline.before(unit.start)[0]) and allow_list.CUES.announces(above.text):
            label = above.text
        if unit.shape in (Shape.FENCE, Shape.LIST) or not order.presents_documents(label):
            return False
        if not allow_list.has_clear_end(outline, unit):
            return False
        outside = (
            line.text for line in outline.lines if not line.changing and not unit.body[0] <= line.start < unit.body[1]
        )
        return order.order_matters("\n".join([*outside, self._context() if self._context else ""])) is None

    def _end_of_holder(self, index: int) -> int:
        line = self.outline.lines[index]
        around = self.outline.around(line.start, line.start + 1)
        return around[0].end if around else line.end


def units_around(outline: Outline, index: int) -> Iterator[Unit]:
    yield from widen(outline, index, allow_list.CUES)
    yield from allow_list.clock_sentences(outline, index)
