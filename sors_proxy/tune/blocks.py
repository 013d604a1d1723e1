"""Finds the blocks that change in a client's texts: any unit, not only those that Sors would move unasked."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sors_proxy.planner.learn.alignment import Hashed, Sample, changing_lines
from sors_proxy.planner.safety import allow_list, roles
from sors_proxy.planner.safety.neighbours import leans_back
from sors_proxy.planner.survey import MOST_SLOTS
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import Kind
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import ends_sentence
from sors_proxy.planner.text.units import Unit, widen

A_FEW_SENTENCES = 250  # characters
_MOST_SAMPLES = 24


class Surveyed(NamedTuple):
    outline: Outline
    units: list[Unit]


def outlines_of(texts: Sequence[str]) -> list[Outline]:
    """Of some of the texts, from all over the log. A line is static only if all of those have it."""
    texts = (
        [texts[len(texts) * n // _MOST_SAMPLES] for n in range(_MOST_SAMPLES)] if len(texts) > _MOST_SAMPLES else texts
    )
    hashed = [Hashed(text) for text in texts]
    samples = [Sample(b"", one.kept) for one in hashed]
    return [
        Outline(text, _bridged(text, changing_lines(hashed[n], samples[:n] + samples[n + 1 :], 1, 1.0)))
        for n, text in enumerate(texts)
    ]


def _bridged(text: str, changing: list[bool]) -> list[bool]:
    """Embedded files may all have one heading. Behind a heading of their own and amid their text, it is theirs."""
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    for at in range(2, len(filled) - 1):
        around = (filled[at - 2], filled[at - 1], filled[at + 1])
        if lines[filled[at]].startswith("#") and all(changing[number] for number in around):
            changing[filled[at]] = any(lines[n].startswith("#") for n in _changing_run(changing, filled, at))
    return changing


def _changing_run(changing: list[bool], filled: list[int], at: int) -> Iterator[int]:
    while at and changing[filled[at - 1]]:
        at -= 1
        yield filled[at]


def survey(outline: Outline, texts: Sequence[str]) -> Surveyed:
    units: list[Unit] = []
    for index, line in enumerate(outline.lines):
        taken = units[-1].end if units else 0
        if not line.changing or line.end <= taken or len(units) >= MOST_SLOTS:
            continue
        chain = [unit for unit in widen(outline, index, allow_list.CUES) if unit.start >= taken]
        if not chain:
            continue
        unit = _widest_of_its_own(outline, chain, index)
        changing = [one for one in outline.lines_in(unit.start, unit.end) if one.changing]
        clocks = list(allow_list.clock_sentences(outline, index)) if len(changing) == 1 else []
        if len(changing) == 1 and unit.shape is Shape.PROSE and not unit.lead_in and line.kind is not Kind.ITEM:
            units += _changing_sentences(outline, index, texts) or [unit]
        elif clocks and not allow_list.clock_in(outline, unit) and not roles.may_leave(outline, unit):
            units += clocks  # the orders around it stay
        else:
            units.append(unit)
    return Surveyed(outline, units)


def _widest_of_its_own(outline: Outline, chain: list[Unit], index: int) -> Unit:
    """A section or a list that is mostly the author's rules is not the block's, if the block can do without it."""
    for unit, inner in pairwise(chain):
        has_own_label = inner.name or (inner.lead_in and not inner.lead_in_is_a_guess)
        is_small = not has_own_label and static_prose(outline, unit) <= A_FEW_SENTENCES
        if unit.shape is not Shape.SECTION or unit.end == inner.end or is_small:
            return unit
    unit, line = chain[-1], outline.lines[index]
    if unit.shape is Shape.LIST and static_prose(outline, unit) > A_FEW_SENTENCES:
        return Unit(Shape.PROSE, line.start, line.end, (line.start, line.end))
    return unit


def static_prose(outline: Outline, unit: Unit) -> int:
    """How much of what it holds, beside its label and note, is sentences that never change."""
    return sum(
        len(line.text) for line in outline.lines_in(*unit.body) if not line.changing and ends_sentence(line.text)
    )


def _changing_sentences(outline: Outline, index: int, texts: Sequence[str]) -> list[Unit]:
    """Each with any that lean on it. If the first leans on the one before, the line is one unit."""
    units: list[Unit] = []
    joins = False
    for number, (start, end) in enumerate(outline.sentences_at(index)):
        sentence = outline.text[start:end]
        leans = number > 0 and leans_back(sentence, None) is not None
        if leans and joins:
            units[-1].end = end
        elif joins := not all(sentence in text for text in texts):
            if leans:
                return []
            units.append(Unit(Shape.SENTENCE, start, end, (start, end)))
    return units
