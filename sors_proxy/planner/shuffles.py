"""Gives one order, longest first, to static blocks that the client itself sends in ever different orders."""

from collections.abc import Collection
from itertools import accumulate, pairwise
from typing import NamedTuple

from sors_proxy.planner.learn.alignment import Hashed
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.neighbours import leans_back
from sors_proxy.planner.safety.order import are_ranked, order_matters
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.edits import Reorder
from sors_proxy.planner.text.lines import UNMARKED, Kind
from sors_proxy.planner.text.outline import Outline, first_sentence
from sors_proxy.planner.text.sentences import is_lead_in, spell_out
from sors_proxy.planner.text.strings import WALL, Text

LEAST_ORDERS = 3
_LEAST_BLOCKS, _MOST_BLOCKS = 3, 256


class _Block(NamedTuple):
    start: int
    end: int
    mark: bytes  # a line that it alone has
    element: str
    level: int  # of the heading that opens it


def settle(
    text: Text, hashed: Hashed, outline: Outline, orders: Collection[tuple[bytes, ...]], elsewhere: str
) -> Reorder | Reason:
    blocks = _blocks(text.chars, hashed, outline, set(next(iter(orders))))
    marks = [block.mark for block in blocks if block.mark]
    sequences = [list(filter(set(marks).__contains__, order)) for order in orders]
    unsettled = {mark for sequence in sequences for mark, other in zip(marks, sequence, strict=True) if mark != other}
    groups = _groups(blocks, set.intersection(*(set(pairwise(sequence)) for sequence in sequences)))
    places = [index for index, group in enumerate(groups) if any(block.mark in unsettled for block in group)]
    if not places:
        return Reason.NO_GAIN
    first, last = places[0], places[-1]
    name = groups[first][0].element
    while name and first and groups[first - 1][0].element == name:
        first -= 1
    while name and last + 1 < len(groups) and groups[last + 1][0].element == name:
        last += 1
    spans = [(group[0].start, group[-1].end) for group in groups[first : last + 1]]
    start, end, chars = spans[0][0], spans[-1][1], text.chars
    is_static = not any(line.changing for line in outline.lines_in(start, end))
    if not _LEAST_BLOCKS <= len(spans) <= _MOST_BLOCKS or not is_static or WALL in chars[start:end]:
        return Reason.NO_GAIN
    contents, label = [chars[a:b] for a, b in spans], f"{outline.before(start)[1]} {spell_out(name)}"
    if reason := order_matters(f"{chars[:start]}\n{chars[end:]}\n{elsewhere}"):
        return reason
    if are_ranked(contents) or w.ALTERNATIVES.is_all_of(name) or w.NARRATIVE.within(label) or w.EXAMPLE.within(label):
        return Reason.PINNED_BY_COUNT
    if not name and any(
        is_lead_in(one) or (one[0] != "#" and leans_back(first_sentence(one), None)) for one in contents
    ):
        return Reason.PINNED_BY_REFERENCE
    ordered = sorted(spans, key=lambda span: (span[0] - span[1], chars[slice(*span)]))
    at = text.byte_offsets(edge for span in spans for edge in span)
    return (
        Reorder(tuple((at[a], at[b]) for a, b in ordered), "order of the parts") if ordered != spans else Reason.NO_GAIN
    )


def _blocks(text: str, hashed: Hashed, outline: Outline, unique: set[bytes]) -> list[_Block]:
    """Containers and paragraphs, of the text itself or of the one element that holds its unique lines."""
    ends = list(accumulate(len(line) + 1 for line in text.split("\n")))
    numbered = zip(hashed.numbers, hashed.prints, strict=True)
    marks = {outline.index_at(ends[number] - 2): line for number, line in numbered if line in unique}
    blocks: list[_Block] = []
    closed = True
    for index, line in enumerate(outline.lines):
        container = outline.opened_by(line)
        wraps_others = (
            container is not None and line.kind is Kind.TAG and 2 * (container.end - container.start) > len(text)
        )
        if blocks and line.start < blocks[-1].end:
            blocks[-1] = blocks[-1]._replace(mark=blocks[-1].mark or marks.get(index, b""))
        elif container is not None and not wraps_others:
            blocks.append(_Block(line.start, container.end, marks.get(index, b""), container.name, UNMARKED + 1))
            closed = True
        elif closed or line.spaced or line.kind in (Kind.HEADING, Kind.TAG):
            level = line.level if line.kind is Kind.HEADING else UNMARKED + 1
            blocks.append(_Block(line.start, line.end, marks.get(index, b""), "", level))
            closed = line.kind is Kind.TAG
        else:
            blocks[-1] = blocks[-1]._replace(end=line.end, mark=blocks[-1].mark or marks.get(index, b""))
    return blocks


def _groups(blocks: list[_Block], always_together: set[tuple[bytes, bytes]]) -> list[list[_Block]]:
    """A heading keeps its text, and paragraphs that always come together stay together."""
    groups: list[list[_Block]] = []
    for block in blocks:
        group = groups[-1] if groups else []
        together = group and (not block.mark or not group[-1].mark or (group[-1].mark, block.mark) in always_together)
        under_heading = bool(group) and group[0].level < block.level
        is_paragraph = bool(group) and block.level > UNMARKED and not block.element and not group[0].element
        if together and (under_heading or is_paragraph):
            group.append(block)
        else:
            groups.append([block])
    return groups
