"""What a reviewer should know before accepting a move. A replay rewards a wrong move as much as a right one."""

from collections.abc import Iterator
from typing import NamedTuple

from sors_proxy.planner.safety import allow_list, roles
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.clocks import Statement
from sors_proxy.planner.safety.guards import Guards, Pointer, find_pointers, is_wrapper, pins, sets_scope
from sors_proxy.planner.safety.neighbours import leans_back
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import Kind, field_label, looks_like_code
from sors_proxy.planner.text.outline import Outline, first_sentence, last_sentence
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.sentences import ends_sentence, is_lead_in, spell_out, words
from sors_proxy.planner.text.units import Unit
from sors_proxy.tune.blocks import A_FEW_SENTENCES, static_prose

_NEARBY = 400  # characters
_SHORT_LABEL = 4  # words
_TORN = {
    Reason.INSIDE_CODE: "It is part of code or data.",
    Reason.PINNED_BY_SEQUENCE: "It is part of steps, or of a condition.",
    Reason.PINNED_BY_REFERENCE: "The text next to it points at it, or it points at that text.",
    Reason.NOT_SELF_CONTAINED: "The text next to it introduces it, or runs on from it.",
}


class Doubt(NamedTuple):
    text: str
    parts_text: bool = True  # the move might part text from what it needs


def farthest(outline: Outline, unit: Unit) -> Destination:
    """Permissions keep their role. Other instructions, and prose that may be one, never enter a tool's result."""
    is_all = outline.before(unit.start)[0] is None and outline.after(unit.end)[0] is None
    if allow_list.clock_in(outline, unit) and not is_all:
        return Destination.TURN
    if is_all or roles.claims_authority(outline, unit):
        return Destination.SYSTEM
    return Destination.CONVERSATION if instructs(outline, unit) else Destination.TURN


def instructs(outline: Outline, unit: Unit) -> bool:
    if allow_list.clock_in(outline, unit):
        return False
    is_prose = unit.shape in (Shape.PROSE, Shape.SENTENCE) and not allow_list.is_background(outline, unit)
    return is_prose or roles.gives_orders(outline, unit)


def doubts_about(guards: Guards, unit: Unit) -> Iterator[Doubt]:
    outline = guards.outline
    clock = allow_list.clock_in(outline, unit)
    if reason := guards.torn(unit, clock):
        _, after = outline.after(unit.end)
        culprit = f' See "{after[:80]}"' if after and leans_back(after, clock) is reason else ""
        yield Doubt(_TORN.get(reason, _TORN[Reason.NOT_SELF_CONTAINED]) + culprit)
    if guards.is_in_example(unit) or guards.is_quoted(unit):
        yield Doubt("It may be part of an example, a dialogue or a quoted text.")
    if static_prose(outline, unit) > A_FEW_SENTENCES and unit.shape in (Shape.SECTION, Shape.PROSE):
        yield Doubt("It takes unchanging sentences along, which the text around them may need.")
    if outline.is_in_quotes(unit.start):
        yield Doubt("It is inside quotation marks or brackets.")
    yield from _about_holders(guards, unit, clock)
    yield from _about_pointers(guards, unit, clock)
    if clock is None or not clock.explicit:
        yield from _about_its_place(guards, unit)
        yield from _about_its_words(outline, unit)
    if clock is None and not guards.is_readable:
        yield Doubt("Sors cannot read this language, so it would not see a pointer at the text.")


def _about_holders(guards: Guards, unit: Unit, clock: Statement | None) -> Iterator[Doubt]:
    for holder in guards.holders(unit):
        name = spell_out(holder.name)
        has_own_name = unit.shape is Shape.ELEMENT and holder.shape is Shape.ELEMENT and not sets_scope(name)
        harmless = (is_wrapper(name) and not guards.is_presented(holder)) or (
            has_own_name and w.BACKGROUND.within(name)
        )
        yield Doubt(
            f"It leaves {f'<{holder.name}>' if holder.shape is Shape.ELEMENT else 'the block around it'}.", not harmless
        )
    if unit.shares_lead_in:
        yield Doubt(
            "Its lead-in stays, since that introduces its neighbours too.",
            unit.shape is not Shape.ELEMENT and not clock,
        )


def _about_pointers(guards: Guards, unit: Unit, clock: Statement | None) -> Iterator[Doubt]:
    outline = guards.outline
    for pointer in guards.pointers:
        crossed = pointer.start >= unit.end or w.SCOPE.is_all_of(pointer.words)
        if not unit.start <= pointer.start < unit.end and pins(pointer, clock, crossed):
            yield Doubt(f'"{_whole_words(outline, pointer)}" may point at it.')
    above, _ = outline.before(unit.start)
    if (
        clock is None
        and above is not None
        and not above.changing
        and (above.end > unit.start or not unit.lead_in + unit.name)
    ):
        ahead = outline.text[above.start : min(above.end, unit.start)]
        if allow_list.CUES.announces(ahead[-_NEARBY:]):
            yield Doubt("The paragraph before it announces it, and stays.")
    if clock is None and guards.is_amended(unit, len(outline.text)):
        yield Doubt("Text behind it corrects it.")


def _whole_words(outline: Outline, pointer: Pointer) -> str:
    spans = outline.sentences_at(outline.index_at(pointer.start))
    start, end = next((span for span in spans if span[1] > pointer.start), spans[-1])
    ahead, behind = outline.text[start : pointer.start].split()[-5:], outline.text[pointer.start : end].split()[:5]
    return " ".join(ahead + behind)[:120]


def _about_its_place(guards: Guards, unit: Unit) -> Iterator[Doubt]:
    outline = guards.outline
    own, (above, _) = outline.lines[outline.index_at(unit.start)], outline.before(unit.start)
    headings = outline.headings_over(unit.start, outline.holder(unit.start, unit.end))
    headings = [one for one in headings if unit.shape is not Shape.SECTION or one.level < own.level]
    if scoping := next((one for one in headings if sets_scope(one.text)), None):
        yield Doubt(f'It leaves the heading "{scoping.text}", which says how to treat it.')
    elif headings and above is headings[0] and not guards.is_neutral(above):
        yield Doubt(f'It leaves its heading, "{above.text}".', not (unit.lead_in or unit.name))
    if own.kind in (Kind.ITEM, Kind.ROW) and unit.shape in (Shape.PROSE, Shape.SENTENCE):
        yield Doubt("It is a part of a longer list.")
    if _has_an_owner(guards, unit):
        yield Doubt("The text before it seems to say whom or what it is about.")
    if _is_continued(outline, unit) or (unit.shape not in (Shape.PROSE, Shape.SENTENCE) and guards.runs_on(unit)):
        yield Doubt("The text behind it seems to go on from it.")
    if guards.has_a_twin(unit):
        yield Doubt("Only its place tells it from another block with the same label.")


def _has_an_owner(guards: Guards, unit: Unit) -> bool:
    outline = guards.outline
    own, (above, before) = outline.lines[outline.index_at(unit.start)], outline.before(unit.start)
    opening = outline.text[unit.start : min(unit.end, unit.start + 40)].partition(":")[0]
    if unit.name or unit.lead_in:
        return guards.has_an_owner(unit)
    # One that speaks of the model or its user needs no other subject.
    if (
        above is None
        or above.changing
        or not (above.kind is Kind.PROSE or ends_sentence(above.text))
        or above.kind is Kind.ITEM
        or w.THE_TWO_OF_US.within(opening)
    ):
        return False
    is_close = above is own or not own.spaced or (own.kind is Kind.FIELD and len(above.text) < _NEARBY // 2)
    return is_close and not w.ROLE.opens(before) and not w.ORDER.opens(before)


def _is_continued(outline: Outline, unit: Unit) -> bool:
    """By the rest of its paragraph, by a footnote to its table, or by the next of a series of blocks."""
    last, (below, after) = outline.lines[outline.index_at(unit.end - 1)], outline.after(unit.end)
    if below is None:
        return False
    if w.GREETING.opens(after):
        return True
    if below is last:
        return not allow_list.CUES.is_clock(after) and not w.ORDER.opens(after)
    if last.kind is Kind.ROW:
        return below.kind is Kind.PROSE and len(below.text) < _NEARBY // 4
    following = outline.opened_by(outline.after(below.end)[0] or below) if is_lead_in(below.text) else None
    return unit.shape is Shape.FENCE and following is not None and following.shape is Shape.FENCE


def _about_its_words(outline: Outline, unit: Unit) -> Iterator[Doubt]:
    text, label = outline.text[unit.start : unit.end], allow_list.label_of(unit, outline.text)
    if len(words(label)) <= _SHORT_LABEL and (w.AMENDS.within(label) or w.ONE_OF_SEVERAL.within(label)):
        yield Doubt(f'Its label, "{label}", ties it to other text.')
    if w.NEXT_THING.within(unit.lead_in):
        yield Doubt("It points at text that stays behind.")
    if unit.shape in (Shape.SECTION, Shape.LIST) and any(
        map(looks_like_code, outline.lines_in(unit.start, unit.end)[:3])
    ):
        yield Doubt(_TORN[Reason.INSIDE_CODE])
    if unit.shape is Shape.LIST and any(w.SPEAKER.is_all_of(field_label(line) or "") for line in text.split("\n")):
        yield Doubt("It may be part of an example, a dialogue or a quoted text.")
    if unit.shape not in (Shape.PROSE, Shape.SENTENCE, Shape.LIST, Shape.BRACKETS, Shape.FENCE, Shape.RULED):
        return
    opening = first_sentence(text)
    if not unit.lead_in and (
        w.PRONOUN.opens(opening)
        or w.DEMONSTRATIVE.opens(opening)
        or w.OBJECT_PRONOUN.opens(opening)
        or opening[:1].islower() > bool(field_label(opening))
    ):
        yield Doubt("It leans on the text before it.")
    is_labelled = unit.lead_in or field_label(opening) or opening.startswith("#") or allow_list.clock_in(outline, unit)
    if not is_labelled and not (ends_sentence(opening) and unit.shape in (Shape.PROSE, Shape.SENTENCE)):
        yield Doubt("It has no label, so in another place nothing would say what it is.")
    is_short = unit.end - unit.body[0] < _NEARBY and not unit.lead_in
    if is_lead_in(text) or (is_short and (w.FORWARD.within(last_sentence(text)) or any(find_pointers(text)))):
        yield Doubt("It points at text that stays behind.")
