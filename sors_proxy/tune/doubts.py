"""What a reviewer should know before accepting a move. A replay rewards a wrong move as much as a right one."""

from collections.abc import Iterator
from typing import NamedTuple

from sors_proxy.planner.safety import allow_list, roles
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.clocks import Statement
from sors_proxy.planner.safety.guards import Guards, Pointer, find_pointers, is_wrapper, pins, sets_scope
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import DATA_KINDS, Kind, field_label
from sors_proxy.planner.text.outline import Outline, first_sentence, last_sentence
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.sentences import ends_sentence, is_lead_in, spell_out, words
from sors_proxy.planner.text.units import Unit
from sors_proxy.tune.blocks import A_FEW_SENTENCES, static_prose

_NEARBY = 400  # characters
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
        yield Doubt(_TORN.get(reason, _TORN[Reason.NOT_SELF_CONTAINED]))
    if guards.is_in_example(unit):
        yield Doubt("It is part of an example or a dialogue.")
    if static_prose(outline, unit) > A_FEW_SENTENCES and unit.shape in (Shape.SECTION, Shape.PROSE):
        yield Doubt("It takes unchanging sentences along, which the text around them may need.")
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
        harmless = is_wrapper(name) or (has_own_name and w.BACKGROUND.within(name))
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
    label = {word for word in words(allow_list.label_of(unit, outline.text)) if len(word) > 3} - w.FUNCTION_WORDS
    for pointer in guards.pointers:
        behind = pointer.start >= unit.end
        if not unit.start <= pointer.start < unit.end and pins(
            pointer, clock, behind or w.SCOPE.is_all_of(pointer.words)
        ):
            near = outline.static_size(*sorted((unit.end if behind else unit.start, pointer.start))) < _NEARBY
            names_it = bool(label.intersection(words(pointer.context))) or allow_list.is_about_data(pointer.context)
            is_back = w.BACK.is_all_of(pointer.words)
            sure = near or (is_back and names_it) or w.PLACE_IN_PROMPT.is_all_of(pointer.words)
            yield Doubt(f'"{_whole_words(outline, pointer)}" may point at it.', sure)
    above, _ = outline.before(unit.start)
    unlabelled = clock is None and not unit.lead_in and not unit.name
    if unlabelled and above is not None and not above.changing and allow_list.CUES.announces(above.text[-_NEARBY:]):
        yield Doubt("The paragraph before it announces it, and stays.")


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
    if (
        own.kind in DATA_KINDS
        and "\n" in outline.text[unit.start : unit.end]
        and unit.shape is Shape.LIST
        and guards.has_an_owner(unit)
    ):
        yield Doubt("It has no label of its own, so the text before it says what it is about.")
    if guards.has_a_twin(unit):
        yield Doubt("Only its place tells it from another block with the same label.")


def _about_its_words(outline: Outline, unit: Unit) -> Iterator[Doubt]:
    text = outline.text[unit.start : unit.end]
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
