"""What ties a block to its place. One objection stops an unasked move; a reviewer reads them all, as doubts.

The tests are of structure first: what encloses the block, what stands above it, and whether it is set apart from what
follows. Words only ever add an objection.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sors_proxy.planner.find.blocks import LITTLE, Block
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.clocks import Statement, statement
from sors_proxy.planner.safety.language import is_readable
from sors_proxy.planner.safety.pointers import Pointer, find_pointers, leans_back, leans_forward, pins
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Container, Shape
from sors_proxy.planner.text.lines import (
    BANNER,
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
from sors_proxy.planner.text.strings import Span

_MARKS = (Kind.HEADING, Kind.TAG)
_AUTHOR_SPEAKS = w.ORDER | w.ROLE
_OPEN = (Shape.LIST, Shape.PROSE, Shape.SENTENCE)  # nothing encloses them
_UNDER_HEADING, _UNDER_LAST_HEADING = 250, 100  # this close under a heading, a block is what the heading is about
_LONGEST_LABEL = 8  # words
_NEARBY = 300  # characters
_TIME_OF_DAY = re.compile(r"\d[:：h]\d\d|\d\s?(?:[ap]\.?m\b|o['’]clock|[Uu]hr|[时時点시])")


class Objection(NamedTuple):
    reason: Reason
    words: str  # for a reviewer
    about: Span  # the text that gives rise to it


class Judge:
    """Of the blocks of one text. `clock` is what a block states, if it states only a time or an id."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline

    def objections(self, block: Block, clock: Statement | None, landing: int) -> Iterator[Objection]:
        opens = self.opens_message(block, clock)
        yield from self._around(block, clock)
        yield from self.behind(block, clock, opens)
        yield from self._in_itself(block, clock)
        if not opens:
            yield from self._ahead(block, clock)
            yield from self._above(block, clock)
        yield from self._pointing_at(block, clock, landing)
        if clock is None and not self._is_readable:
            words = "Sors cannot read this language, so it would not see a pointer at the block."
            yield Objection(Reason.UNKNOWN_LANGUAGE, words, (block.start, block.end))

    def opens_message(self, block: Block, clock: Statement | None) -> bool:
        """A clock may come behind a title."""
        above, _ = self.outline.before(block.start)
        return above is None or (clock is not None and self._is_title(above))

    def behind(self, block: Block, clock: Statement | None, opens_message: bool) -> Iterator[Objection]:
        """These depend only on the block and its next line, so they can be asked again of a new value."""
        outline, (below, after) = self.outline, self.outline.after(block.end)
        if below is None:
            return
        own, about = outline.lines[outline.index_at(block.end - 1)], (max(below.start, block.end), below.end)
        is_marked = below.kind in _MARKS or (below is not own and outline.opened_by(below))
        goes_on = below.kind is Kind.ITEM and own.kind is Kind.ITEM
        if not is_marked and (reason := leans_back(without_bullet(after).capitalize() if goes_on else after, clock)):
            yield Objection(reason, "The text behind it points at it, or goes on from it.", about)
        if clock is None and w.AMENDS.opens(spell_out(below.text.lstrip("<"))):
            yield Objection(Reason.PINNED_BY_SEQUENCE, "The text behind it corrects it.", about)
        if is_marked:
            return
        if block.shape is Shape.SENTENCE and clock is None and below is own and not statement(after):
            yield Objection(Reason.NOT_SELF_CONTAINED, "It is cut out of a paragraph, whose rest stays.", about)
        if block.shape is Shape.SENTENCE and below.indent > own.indent and not below.spaced:
            yield Objection(Reason.NOT_SELF_CONTAINED, "The line behind it is indented under it.", about)
        is_open = block.shape is Shape.PROSE or (block.shape is Shape.LIST and not below.spaced)
        runs_on = not below.spaced and block.shape is not Shape.RULED and not (is_lead_in(after) or statement(after))
        if clock is None and (is_open or (runs_on and not below.changing and not _AUTHOR_SPEAKS.opens(after))):
            yield Objection(Reason.NOT_SELF_CONTAINED, "Nothing marks its end: what follows may belong to it.", about)
        elif not _is_the_present(clock) and below.text.endswith(",") and len(below.text.split()) <= _LONGEST_LABEL:
            yield Objection(Reason.NOT_SELF_CONTAINED, "It seems to be part of a letter.", about)
        elif not opens_message and not _is_the_present(clock) and not self._is_set_off(own, below):
            yield Objection(Reason.NOT_SELF_CONTAINED, "Running prose follows it, and may be about it.", about)

    def _is_set_off(self, own: Line, below: Line) -> bool:
        """By a rule line, or by the label of the next thing."""
        if below is own or self.outline.before(below.start)[0] is not own:
            return below is not own
        if is_lead_in(below.text) or (below.spaced and below.kind is Kind.PROSE and is_title(below.text)):
            return len(below.text.split()) <= _LONGEST_LABEL
        return (below.kind is Kind.FIELD and not ends_sentence(below.text)) or statement(below.text) is not None

    def _in_itself(self, block: Block, clock: Statement | None) -> Iterator[Objection]:
        opening = self.outline.text[block.start : min(block.end, block.start + 200)].partition("\n")[0]
        about, lines = (block.start, block.start + len(opening)), self.outline.lines_in(block.start, block.end)
        if w.CONTINUES.opens(opening) or w.STEP.opens(opening) or w.CONDITION.opens(opening):
            yield Objection(Reason.PINNED_BY_SEQUENCE, "It is a step, or a branch of a condition.", about)
        is_labelled = bool(block.name or block.lead_in or field_label(without_bullet(opening)) or clock)
        is_labelled |= block.shape is Shape.BRACKETS and opening[0] == "{"  # by its keys
        leans = w.BACK.within(block.lead_in or opening) or w.PRONOUN.opens(block.lead_in or opening)
        if (leans and not clock) or (not is_labelled and (opening[0].islower() or w.DEMONSTRATIVE.opens(opening))):
            yield Objection(Reason.PINNED_BY_REFERENCE, "It leans on the text ahead of it.", about)
        elif not is_labelled and not (ends_sentence(opening) and len(lines) == 1) and lines[0].kind not in _MARKS:
            yield Objection(Reason.NOT_SELF_CONTAINED, "It has no label, so nothing would say what it is.", about)
        if self.outline.static_size(block.start, block.end) > LITTLE * (1 if block.shape is Shape.SECTION else 2):
            yield Objection(Reason.NOT_SELF_CONTAINED, "It takes much unchanging text along.", about)
        # What stands in a long value is data, and points at nothing here.
        for line in (line for line in lines if not line.changing or block.end - block.start < _NEARBY):
            own = (max(line.start, block.start), min(line.end, block.end))
            ends_it = line is lines[-1] and line.kind is Kind.PROSE and not clock
            said = self.outline.text[own[0] : own[1]]
            if w.RULES_BELOW.within(said) or (ends_it and (is_lead_in(said) or w.FORWARD.within(last_sentence(said)))):
                yield Objection(Reason.PINNED_BY_REFERENCE, "It points at text that it would land behind.", own)

    def _around(self, block: Block, clock: Statement | None) -> Iterator[Objection]:
        outline, whole = self.outline, (block.start, block.end)
        for holder in outline.around(*whole):
            about = (holder.start, max(holder.inner_start, holder.start + 1))
            if (holder.start, holder.end) == whole:
                continue
            if holder.shape in (Shape.FENCE, Shape.BRACKETS):
                yield Objection(Reason.INSIDE_CODE, "It is part of code or data.", about)
            elif not self._may_be_left(holder, block, clock):
                yield Objection(Reason.NOT_SELF_CONTAINED, "It leaves the block around it.", about)
        if block.shape in (*_OPEN, Shape.SECTION):
            for line in (line for line in self._beside(block) if line is not None and not outline.opened_by(line)):
                if outline.text[block.start] in ">+" or (looks_like_code(line) and line.text[-1] != "}"):
                    yield Objection(Reason.INSIDE_CODE, "It is part of code or data.", (line.start, line.end))
        if outline.is_in_quotes(block.start):
            yield Objection(Reason.NOT_SELF_CONTAINED, "It is inside quotation marks or brackets.", whole)
        if not _is_the_present(clock) and (twin := self._twin_of(block)):
            yield Objection(Reason.NOT_SELF_CONTAINED, "Only its place tells it from another like it.", twin)

    def _may_be_left(self, holder: Container, block: Block, clock: Statement | None) -> bool:
        """A container that holds little else belongs to the block. A larger one must hold the author's own words."""
        outline = self.outline
        is_among_fields = any(line and line.kind is Kind.FIELD for line in self._beside(block))
        if not holder.closed or (
            (clock is None or is_among_fields) and outline.static_size(holder.start, holder.end) <= LITTLE
        ):
            return False
        holds_such_elements = block.shape is Shape.ELEMENT and w.BACKGROUND.within(spell_out(holder.name))
        return (holds_such_elements or _is_wrapper(holder.name)) and not w.WORK.opens(outline.before(holder.start)[1])

    def _beside(self, block: Block) -> tuple[Line | None, Line | None]:
        return self.outline.before(block.start)[0], self.outline.after(block.end)[0]

    def _twin_of(self, block: Block) -> Span | None:
        outline, inside = self.outline, range(block.start, block.end)
        if block.shape in (Shape.ELEMENT, Shape.MARKERS):
            twins = (one for one in outline.containers if one.shape is block.shape and one.name == block.name)
            return next(((one.start, one.inner_start) for one in twins if one.start not in inside), None)
        own = outline.lines[outline.index_at(block.end - 1 if block.shape is Shape.RULED else block.start)]
        label = field_label(without_bullet(own.text)) if own.start >= block.start else None
        for line in (line for line in outline.lines if line is not own and line.start not in inside):
            if line.text == own.text or (label and line.text.startswith(label) and field_label(line.text) == label):
                return line.start, line.end
        return None

    def _ahead(self, block: Block, clock: Statement | None) -> Iterator[Objection]:
        outline, (above, before) = self.outline, self.outline.before(block.start)
        if above is None or block.shape is Shape.SECTION:
            return
        own, below = outline.lines[outline.index_at(block.start)], outline.after(block.end)[0]
        about, is_labelled = (above.start, min(above.end, block.start)), bool(block.name or block.lead_in)
        if _is_the_present(clock) and (timed := self._time_beside(block, above, below)):
            yield Objection(Reason.NOT_SELF_CONTAINED, "The text beside it gives a time of day too.", timed)
        if above.kind in _MARKS:
            return
        is_step = below is not None and is_numbered(below) if is_numbered(above) else w.STEP.opens(above.text)
        if is_step and not _is_the_present(clock):
            yield Objection(Reason.PINNED_BY_SEQUENCE, "It stands between steps.", about)
        if own.indent >= 4 > above.indent and not is_labelled and not w.ROLE.opens(above.text):
            yield Objection(Reason.NOT_SELF_CONTAINED, "It is indented under the line above it.", about)
        if clock is None and w.WORK.opens(before):
            yield Objection(Reason.TEXT_UNDER_WORK, "The text ahead of it asks for work on it, and stays.", about)
        if block.shares_lead_in and block.name:
            return
        if block.shares_lead_in or (not is_labelled and own.kind is not Kind.ITEM and self._is_introduced(own)):
            yield Objection(Reason.NOT_SELF_CONTAINED, "The text that introduces it stays.", about)
        elif (not block.lead_in or is_lead_in(before) or above is own) and (reason := leans_forward(before, clock)):
            # A whole sentence behind a whole conditional one is not its branch.
            if reason is Reason.PINNED_BY_SEQUENCE and ends_sentence(before) and ends_sentence(own.text):
                return
            yield Objection(reason, "The text ahead of it announces it, and stays.", about)
        elif not is_labelled and not _is_the_present(clock) and not own.spaced and not w.ROLE.opens(before):
            yield Objection(Reason.NOT_SELF_CONTAINED, "The line above it may say whom or what it is about.", about)

    def _time_beside(self, block: Block, above: Line, below: Line | None) -> Span | None:
        spans = [(max(above.start, block.start - _NEARBY), min(above.end, block.start))]
        if below is not None and below.kind is not Kind.HEADING:
            spans.append((max(below.start, block.end), min(below.end, block.end + _NEARBY)))
        return next((span for span in spans if _TIME_OF_DAY.search(self.outline.text, *span)), None)

    def _is_introduced(self, own: Line) -> bool:
        """A lead-in just above has opened a story, a quotation or a text to copy, and nothing has closed it."""
        index = self.outline.index_at(own.start)
        for line in reversed(self.outline.lines[max(0, index - 3) : index]):
            if line.kind not in (Kind.PROSE, Kind.FIELD) or len(line.text) > _NEARBY:
                break
            if is_lead_in(line.text):
                return not (_is_wrapper(line.text) or w.ROLE.opens(line.text))
        return False

    def _above(self, block: Block, clock: Statement | None) -> Iterator[Objection]:
        outline, own = self.outline, self.outline.lines[self.outline.index_at(block.start)]
        is_embedded = own.changing and own.level != BANNER
        headings = outline.headings_over(block.start, outline.holder(block.start, block.end))
        headings = [one for one in headings if block.shape is not Shape.SECTION or is_embedded or one.level < own.level]
        reach = _UNDER_HEADING if outline.after(block.end)[0] else _UNDER_LAST_HEADING
        for heading in headings:
            about, scoping = (heading.start, heading.end), w.EXAMPLE if _is_the_present(clock) else w.SETS_SCOPE
            is_neutral = self._is_title(heading) or (
                w.AMBIENT.within(heading.text) and not w.RECORD.within(heading.text)
            )
            is_neutral &= clock is not None or not self._is_all_under(heading, block)
            if scoping.within(heading.text) and not w.NAMES_A_TOPIC.opens(heading.text):
                yield Objection(Reason.PINNED_BY_SCOPE, "It leaves a heading that says how to treat it.", about)
            elif heading is headings[0] and block.start - heading.end < reach and not is_neutral:
                yield Objection(Reason.NOT_SELF_CONTAINED, "It leaves a heading that may say what it is.", about)

    def _is_all_under(self, heading: Line, block: Block) -> bool:
        """Of open text: without it, the heading would be empty, or stand over another's text."""
        above, below = self._beside(block)
        later = (*self.outline.lines_in(block.start, block.end), below)
        is_first = block.shape in _OPEN and above is heading
        return is_first and any(line is None or line.kind is Kind.HEADING for line in later)

    def _is_title(self, line: Line) -> bool:
        is_first = line.kind is Kind.HEADING and line.level == 1 and self.outline.before(line.start)[0] is None
        return is_first and not w.RECORD.within(line.text)

    def _pointing_at(self, block: Block, clock: Statement | None, landing: int) -> Iterator[Objection]:
        for pointer in self._pointers:
            crossed = block.end <= pointer.start < landing
            scoped = pointer.start < block.start and clock is None and w.SCOPE.is_all_of(pointer.words)
            if not block.start <= pointer.start < block.end and (reason := pins(pointer, clock, crossed or scoped)):
                about = (pointer.start, pointer.start + len(pointer.words))
                yield Objection(reason, "These words may point at it, or depend on its place.", about)

    @cached_property
    def _pointers(self) -> list[Pointer]:
        """Those of the author. What changes is data."""
        static = (line for line in self.outline.lines if not line.changing)
        return [pointer for line in static for pointer in find_pointers(line.text, line.start)]

    @cached_property
    def _is_readable(self) -> bool:
        return is_readable(line.text for line in self.outline.lines if not line.changing)


def _is_the_present(clock: Statement | None) -> bool:
    """Such a clock means the same anywhere."""
    return clock is not None and clock.explicit and not clock.is_id


def _is_wrapper(name: str) -> bool:
    """Of the author's own words, not of a document or an example."""
    name = spell_out(name)
    return (w.DIRECTIVE.within(name) or w.AMBIENT.within(name)) and not w.SETS_SCOPE.within(name)
