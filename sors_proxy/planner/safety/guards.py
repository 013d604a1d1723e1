"""Finds what ties a unit to its place. An allowed unit moves only if nothing does."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.allow_list import AUTHOR_SPEAKS, is_about_data
from sors_proxy.planner.safety.clocks import Statement, statement
from sors_proxy.planner.safety.language import is_readable, is_unreadable
from sors_proxy.planner.safety.neighbours import leans_back, leans_forward, names_clock
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Container, Shape
from sors_proxy.planner.text.lines import (
    DATA_KINDS,
    UNMARKED,
    Kind,
    Line,
    field_label,
    is_numbered,
    is_title,
    looks_like_code,
    without_bullet,
)
from sors_proxy.planner.text.outline import Outline, last_sentence
from sors_proxy.planner.text.sentences import ends_sentence, is_lead_in, spell_out
from sors_proxy.planner.text.units import Unit

_FAR = w.BACK | w.PLACE_IN_PROMPT | w.OVERRIDE | w.SCOPE | w.COUNTS_BLOCKS
_NEAR = 30  # how close a noun must be to its pointer
_UNDER_HEADING = 200  # this close under a heading, a block is what the heading is about
_LONGEST_INTRODUCTION = 200
_PIECE = 4000  # of a line, searched at a time, so that a thread that plans lets others run


class Pointer(NamedTuple):
    """A wording that can bear on a unit anywhere in the text."""

    start: int
    words: str
    context: str


def find_pointers(text: str, offset: int = 0) -> Iterator[Pointer]:
    for at in range(0, len(text), _PIECE):
        piece = text[at : at + _PIECE + 100]
        for found in _FAR.matches(piece):
            ahead = re.split(r"[.!?。\n]", piece[max(0, found.start() - _NEAR) : found.start()])[-1]
            behind = re.split(r"[.!?。\n]", piece[found.end() : found.end() + _NEAR])[0]
            yield Pointer(offset + at + found.start(), found[0], f"{ahead}{found[0]}{behind}")


def pins(pointer: Pointer, clock: Statement | None, crossed: bool) -> Reason | None:
    """Whether a pointer far from a unit forbids its move."""
    if w.PLACE_IN_PROMPT.is_all_of(pointer.words):
        return Reason.PINNED_BY_REFERENCE
    if w.SCOPE.is_all_of(pointer.words):
        return Reason.PINNED_BY_SCOPE if crossed else None
    if w.BACK.is_all_of(pointer.words):
        if clock is not None:
            return Reason.PINNED_BY_REFERENCE if crossed and names_clock(pointer.context, clock) else None
        if w.OVERRULES.within(pointer.context):
            return Reason.PINNED_BY_SEQUENCE if crossed else None
        elsewhere = w.STANDING_ABOVE.within(pointer.context)
        return Reason.PINNED_BY_REFERENCE if crossed and not elsewhere else None
    if clock is not None:
        return None
    return Reason.PINNED_BY_SEQUENCE if w.OVERRIDE.is_all_of(pointer.words) else Reason.PINNED_BY_COUNT


class Guards:
    """Judges the units of one text. `clock` is what a unit states if it states nothing else."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline

    def refusal(self, unit: Unit, clock: Statement | None, landing: int) -> Reason | None:
        return (
            self.torn(unit, clock)
            or self.owned(unit, clock)
            or self.pointed_at(unit, clock, landing)
            or (self._crossing(unit, landing) if clock is None else None)
        )

    def torn(self, unit: Unit, clock: Statement | None) -> Reason | None:
        """Whether it is part of code, of a sequence, or of what its neighbours say."""
        outline = self.outline
        if any(one.shape in (Shape.FENCE, Shape.BRACKETS) for one in self.holders(unit)):
            return Reason.INSIDE_CODE
        (above, before), (below, after) = outline.before(unit.start), outline.after(unit.end)
        own = outline.lines[outline.index_at(unit.start)]
        if unit.shape in (Shape.LIST, Shape.PROSE, Shape.SENTENCE, Shape.SECTION):
            beside = (line for line in (above, below) if line is not None and not outline.opened_by(line))
            if own.text[0] in ">+" or any(looks_like_code(line) and line.text[-1] != "}" for line in beside):
                return Reason.INSIDE_CODE
        opening = outline.text[unit.start : unit.start + 200].partition("\n")[0]
        if w.CONTINUES.opens(opening) or w.STEP.opens(opening) or w.CONDITION.opens(opening):
            return Reason.PINNED_BY_SEQUENCE
        if w.RULES_BELOW.within(unit.lead_in) or w.BACK.within(unit.lead_in) or w.PRONOUN.opens(unit.lead_in):
            return Reason.PINNED_BY_REFERENCE
        if below is not None and (reason := self._needed_by(below, after, unit, clock)):
            return reason
        if above is None or above.kind in (Kind.HEADING, Kind.TAG) or unit.shape is Shape.SECTION:
            return None
        is_step = below is not None and is_numbered(below) if is_numbered(above) else w.STEP.opens(above.text)
        if is_step and not (clock and clock.explicit):
            return Reason.PINNED_BY_SEQUENCE
        if _hangs_from(own, above, before, unit, clock):
            return Reason.NOT_SELF_CONTAINED
        if unit.lead_in and not is_lead_in(before):
            return None
        reason = None if unit.shares_lead_in and unit.name else leans_forward(before, clock)
        # A whole sentence behind a whole conditional one is not its branch.
        are_sentences = ends_sentence(before) and ends_sentence(opening) and own.kind is Kind.PROSE
        return None if reason is Reason.PINNED_BY_SEQUENCE and are_sentences else reason

    def _needed_by(self, below: Line, after: str, unit: Unit, clock: Statement | None) -> Reason | None:
        if below.kind is Kind.HEADING:
            is_step = w.STEP.opens(below.text) and w.CONTINUES.opens(below.text) and not unit.name
            return Reason.PINNED_BY_SEQUENCE if is_step and not (clock and clock.explicit) else None
        own = self.outline.lines[self.outline.index_at(unit.end - 1)]
        if unit.shape is Shape.SENTENCE and below.indent > own.indent and not below.spaced:
            return Reason.NOT_SELF_CONTAINED
        if below.kind is Kind.TAG or (below.kind is Kind.ITEM and own.kind is Kind.ITEM):
            return None if below.kind is Kind.TAG else leans_back(without_bullet(after).capitalize(), clock)
        return leans_back(after, clock)

    def runs_on(self, unit: Unit) -> bool:
        """Behind data, a line with no break before it belongs to that data, unless the author plainly speaks again."""
        below, after = self.outline.after(unit.end)
        if (
            below is None
            or below.changing
            or below.kind not in (Kind.PROSE, Kind.FIELD)
            or self.outline.opened_by(below)
        ):
            return False
        if not after[:1].isalnum() and after[:1] not in "*_[\"'`¿":
            return True
        return (
            not below.spaced and not AUTHOR_SPEAKS.opens(after) and not is_lead_in(below.text) and not statement(after)
        )

    def owned(self, unit: Unit, clock: Statement | None) -> Reason | None:
        """Whether a container, a heading or a neighbour says what it is, or only its place tells it from another."""
        outline, explicit = self.outline, clock is not None and clock.explicit
        holders = self.holders(unit)
        if unit.shares_lead_in or not all(
            one.closed and is_wrapper(one.name) and not self.is_presented(one) for one in holders
        ):
            return Reason.NOT_SELF_CONTAINED
        headings = outline.headings_over(unit.start, holders[0] if holders else None)
        if self.is_in_example(unit) or self.is_quoted(unit) or outline.is_in_quotes(unit.start):
            return Reason.NOT_SELF_CONTAINED
        if explicit:
            return None
        if unit.shape is Shape.SECTION:
            level = outline.lines[outline.index_at(unit.start)].level
            headings = [heading for heading in headings if heading.level < level]
        if any(sets_scope(heading.text) for heading in headings):
            return Reason.PINNED_BY_SCOPE
        if headings and w.STEP.opens(headings[0].text) and not (unit.name or unit.lead_in):
            return Reason.PINNED_BY_SEQUENCE
        if headings and unit.start - headings[0].end < _UNDER_HEADING and not self.is_neutral(headings[0]):
            is_subsection = unit.shape is Shape.SECTION and outline.before(unit.start)[0] is not headings[0]
            if not is_subsection:
                return Reason.NOT_SELF_CONTAINED
        return Reason.NOT_SELF_CONTAINED if self.has_an_owner(unit) or self.has_a_twin(unit) else None

    def pointed_at(self, unit: Unit, clock: Statement | None, landing: int) -> Reason | None:
        for pointer in self.pointers:
            if not unit.start <= pointer.start < unit.end:
                crossed = unit.end <= pointer.start < landing
                scoped = pointer.start < unit.start and w.SCOPE.is_all_of(pointer.words) and clock is None
                if reason := pins(pointer, clock, crossed or scoped):
                    return reason
        return None

    def _crossing(self, unit: Unit, landing: int) -> Reason | None:
        """Data must be readable in its new place, and come under no other heading that says what it is."""
        outline = self.outline
        below, _ = outline.after(unit.end)
        if not self.is_readable or (below is not None and is_unreadable(below.text)):
            return Reason.UNKNOWN_LANGUAGE
        if self.runs_on(unit):
            return Reason.NOT_SELF_CONTAINED
        if self.is_amended(unit, landing):
            return Reason.PINNED_BY_SEQUENCE
        over = [heading for heading in outline.headings_over(landing) if heading.start > unit.end]
        if unit.shape is Shape.SECTION:
            level = outline.lines[outline.index_at(unit.start)].level
            over = [heading for heading in over if heading.level < level < UNMARKED]
            parents = [h for h in outline.headings_over(unit.start) if h.level < level and not self.is_neutral(h)]
            if over and parents:
                return Reason.PINNED_BY_SCOPE
        return Reason.PINNED_BY_SCOPE if any(sets_scope(heading.text) for heading in over) else None

    def is_amended(self, unit: Unit, landing: int) -> bool:
        below, _ = self.outline.after(unit.end)
        crossed = (one.name for one in self.outline.containers if unit.end <= one.start < landing)
        return any(w.AMENDS.within(spell_out(name)) for name in crossed) or bool(below and w.AMENDS.opens(below.text))

    def holders(self, unit: Unit) -> list[Container]:
        return [
            one for one in self.outline.around(unit.start, unit.end) if one.start < unit.start or one.end > unit.end
        ]

    def is_presented(self, container: Container) -> bool:
        """As a thing to be worked on, rather than as the author's own words."""
        _, before = self.outline.before(container.start)
        return w.WORK.opens(before) or w.DEMONSTRATIVE.within(before) or w.FORWARD.within(before)

    def is_neutral(self, heading: Line) -> bool:
        is_title = heading is self.outline.lines[0] and heading.level == 1
        return not w.RECORD.within(heading.text) and (is_title or w.AMBIENT.within(heading.text))

    def is_in_example(self, unit: Unit) -> bool:
        headings = self.outline.headings_over(unit.start, self.outline.holder(unit.start, unit.end))
        if any(w.EXAMPLE.within(heading.text) for heading in headings):
            return True
        beside = (self.outline.before(unit.start)[0], self.outline.after(unit.end)[0])
        labels = (field_label(line.text) or "" for line in beside if line is not None and not line.changing)
        return any(w.SPEAKER.is_all_of(label) for label in labels)

    def is_quoted(self, unit: Unit) -> bool:
        """A lead-in just above has opened a story, a quotation or a text to copy, and nothing has closed it."""
        index = self.outline.index_at(unit.start)
        if self.outline.lines[index].kind is Kind.ITEM or unit.lead_in or unit.name:
            return False
        for line in reversed(self.outline.lines[max(0, index - 3) : index]):
            if line.kind not in (Kind.PROSE, Kind.FIELD) or len(line.text) > _LONGEST_INTRODUCTION:
                break
            if is_lead_in(line.text):
                label = last_sentence(line.text)
                return not (is_about_data(label) or is_wrapper(label) or w.ROLE.opens(label))
        return False

    def has_an_owner(self, unit: Unit) -> bool:
        """With no label of its own, it is about whatever is said just before or behind it."""
        outline, label = self.outline, spell_out(f"{unit.lead_in} {unit.name}")
        own, (above, before) = outline.lines[outline.index_at(unit.start)], outline.before(unit.start)
        if unit.name or unit.lead_in:
            is_someones = w.RELATIONAL.within(label) and not w.OURS.within(label) and unit.shape is not Shape.SECTION
            describes = above is not None and above.kind is Kind.PROSE and len(above.text) < _LONGEST_INTRODUCTION
            return is_someones and describes and not (w.ROLE.opens(before) or w.ORDER.opens(before))
        below, after = outline.after(unit.end)
        if w.GREETING.opens(after) or (below is not None and below.kind in DATA_KINDS and not below.spaced):
            return True
        if above is None or above.kind in (Kind.HEADING, Kind.TAG):
            return False
        follows_on = above is own or not own.spaced
        return (follows_on and not w.ROLE.opens(before)) or (len(before) < 100 and w.RECORD.within(before))

    def has_a_twin(self, unit: Unit) -> bool:
        outline = self.outline
        if unit.shape in (Shape.ELEMENT, Shape.MARKERS):
            twins = (one for one in outline.containers if one.shape is unit.shape and one.name == unit.name)
            return any(not unit.start <= one.start < unit.end for one in twins)
        first = outline.text[unit.start : min(unit.end, unit.start + 200)].partition("\n")[0].strip()
        label = first if unit.name or unit.lead_in else field_label(without_bullet(first))
        return bool(label) and any(
            line.text == label or (line.kind is Kind.FIELD and field_label(line.text) == label)
            for line in outline.lines
            if line.end <= unit.start or line.start >= unit.end
        )

    @cached_property
    def pointers(self) -> list[Pointer]:
        """Those of the author. What changes is data, and its words point at nothing here."""
        static = (line for line in self.outline.lines if not line.changing)
        return [pointer for line in static for pointer in find_pointers(line.text, line.start)]

    @cached_property
    def is_readable(self) -> bool:
        return is_readable(line.text for line in self.outline.lines if not line.changing)


def _hangs_from(own: Line, above: Line, before: str, unit: Unit, clock: Statement | None) -> bool:
    """From a line that it is indented under, a bare name just above it, or a sentence about the thing that it names."""
    if above.kind is not Kind.PROSE or unit.shape not in (Shape.LIST, Shape.SENTENCE) or unit.lead_in:
        return False
    if own.spaced and own.indent >= 4 > above.indent and own.kind is not Kind.ITEM and not w.ROLE.opens(above.text):
        return not is_lead_in(before)
    is_name = (
        is_title(above.text)
        and len(above.text.split()) <= 3
        and not is_wrapper(above.text)
        and not is_about_data(before)
    )
    return not own.spaced and (
        (is_name and not AUTHOR_SPEAKS.opens(before)) or bool(clock and clock.is_id and names_clock(before, clock))
    )


def is_wrapper(name: str) -> bool:
    """An element that holds the author's own words, not a document or an example."""
    name = spell_out(name)
    return (w.DIRECTIVE.within(name) or w.AMBIENT.within(name)) and not w.SETS_SCOPE.within(name)


def sets_scope(heading: str) -> bool:
    return w.SETS_SCOPE.within(heading) and not w.NAMES_A_TOPIC.opens(heading)
