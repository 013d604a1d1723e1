"""Gives one order, longest first, to static blocks of system text that the client sends in ever different orders."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from sors_proxy.planner import wordings as w
from sors_proxy.planner.blocks import Kind
from sors_proxy.planner.candidates import Shape
from sors_proxy.planner.guards import counts_siblings
from sors_proxy.planner.judgement import Parsed
from sors_proxy.planner.outline import Outline
from sors_proxy.planner.prompt import BLANK_LINE, Layout, Piece, Span
from sors_proxy.planner.reading import order_note
from sors_proxy.planner.reasons import Reason
from sors_proxy.planner.sentences import is_lead_in
from sors_proxy.planner.tables import fingerprint

_MOST_UNITS = 256
_CANDIDATE_ANSWERS = w.Wording(
    "answers?, responses?, candidates?, options?, choices?, summary, messages?, turns?, events?"
)


def shuffled_units(parsed: Parsed) -> list[list[Span]]:
    """The blocks that are being shuffled, as sent. Those that always come together are one inner list."""
    outline, family = parsed.outline, parsed.family
    units = _units(outline)
    if not 3 <= len(units) <= _MOST_UNITS:
        return []
    names = [fingerprint(b"".join([atom.print for atom in outline.atoms_within(*unit)])) for unit in units]
    # Slots are planned later. Here they only hold their place.
    starts = [start for start, _ in units]
    for one in outline.candidates:
        slot = family.slots.get(one.key)
        if slot and slot.dynamic and one.shape is not Shape.STATEMENT and not _is_static(parsed, (one.start, one.end)):
            for index in range(max(0, bisect_right(starts, one.start) - 1), bisect_left(starts, one.end)):
                names[index] = one.key
    orders = family.see_order(fingerprint(b"".join(sorted(names))), tuple(names))
    if orders is None:
        return []
    unsettled = [i for i in range(len(names)) if any(order[i] != names[i] for order in orders)]
    first, last = unsettled[0], unsettled[-1]
    tag = _tag(outline, units[first])
    while tag and first and _tag(outline, units[first - 1]) == tag:
        first -= 1
    while tag and last + 1 < len(units) and _tag(outline, units[last + 1]) == tag:
        last += 1
    if len(set(names[first : last + 1])) <= last - first or not _is_static(parsed, (units[first][0], units[last][1])):
        return []
    always = set() if tag else set.intersection(*(set(pairwise(order)) for order in orders))
    groups = [[units[first]]]
    for index in range(first + 1, last + 1):
        if (names[index - 1], names[index]) in always:
            groups[-1].append(units[index])
        else:
            groups.append([units[index]])
    return groups if len(groups) >= 3 else []


def settle(text: str, groups: list[list[Span]], elsewhere: str, annotate: bool) -> Layout | Reason:
    """`elsewhere` is what the user has written."""
    spans = [(group[0][0], group[-1][1]) for group in groups]
    start, end = spans[0][0], spans[-1][1]
    outside = f"{text[:start]}\n{text[end:]}\n{elsewhere}"
    if counts_siblings(outside) or _CANDIDATE_ANSWERS.opens(text[start : start + 40].lstrip("<")):
        return Reason.PINNED_BY_COUNT
    if w.NARRATIVE.within(text[max(0, start - 80) : start]):
        return Reason.PINNED_BY_SEQUENCE
    for span in spans:
        opening = text[span[0] : span[1]][:200]
        if w.STEP.opens(opening) or w.CONTINUES.opens(opening) or w.DIALOGUE_LABEL.is_all_of(opening.partition(":")[0]):
            return Reason.PINNED_BY_SEQUENCE
    ordered = sorted(spans, key=lambda span: (span[0] - span[1], text[span[0] : span[1]]))
    return permute(len(text), spans, ordered, order_note([span[0] for span in ordered]) if annotate else b"")


def permute(size: int, spans: list[Span], ordered: list[Span], note: bytes) -> Layout | Reason:
    """Each span takes another's place, and what stands between two places stays there."""
    if ordered == spans:
        return Reason.NO_GAIN
    pieces: list[Piece] = []
    at = 0
    for place, span in zip(spans, ordered, strict=True):
        pieces += [(at, place[0]), span]
        at = place[1]
    if note:
        pieces += [note, BLANK_LINE]
    return Layout((*pieces, (at, size)), False)


def _units(outline: Outline) -> list[Span]:
    """Sections where there are headings, else blocks with their lead-ins."""
    blocks = outline.blocks
    top = min((blocks[i].level for i in outline.headings if i != outline.title), default=0)
    units: list[Span] = []
    in_section = joins = False
    for block in blocks:
        opens = block.kind is Kind.HEADING and block.level == top
        if block.kind is Kind.RULE:
            continue
        if units and not opens and (in_section or joins or not (block.spaced or block.kind is Kind.ELEMENT)):
            units[-1] = (units[-1][0], block.end)
        else:
            units.append((block.start, block.end))
        in_section |= opens
        joins = block.kind is Kind.PROSE and block.end - block.start < 80 and len(block.lines) == 1
        joins = joins and is_lead_in(block.opening) and len(units) > 1
    return units


def _tag(outline: Outline, unit: Span) -> str:
    opening = outline.text[unit[0] : unit[0] + 60].lstrip()
    return opening.replace(">", " ").split()[0] if opening.startswith("<") else ""


def _is_static(parsed: Parsed, span: Span) -> bool:
    return all(parsed.family.is_static(atom.print) for atom in parsed.outline.atoms_within(*span))
