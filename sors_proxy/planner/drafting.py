"""Turns a surveyed text into a template, so that texts like it need no parsing."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from sors_proxy.planner.learn.alignment import without_digits
from sors_proxy.planner.learn.templates import (
    Content,
    Gap,
    Place,
    Slot,
    Stretch,
    Template,
    cut_into_runs,
    form_of,
    offset_of,
)
from sors_proxy.planner.safety import allow_list, roles
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.survey import MOST_SLOTS, Judged, Survey
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.strings import Span, Text, fingerprint

_LONGEST_NAME = 100
_MOST_GAPS = 4 * MOST_SLOTS


def draft_template(
    text: Text, survey: Survey, scope: bytes, least_gain: int, is_system: bool, values_leave: bool
) -> tuple[Template, list[Span]] | None:
    """With the text's gaps. None if nothing changes in it, or too much does."""
    outline, judged = survey.outline, survey.units()
    taken = [one for one in judged if one.refusal is None or one.holds_documents][:MOST_SLOTS]
    loose = _loose_spans(outline, [(one.unit.start, one.unit.end) for one in taken])
    gaps = sorted([*loose, *(one.unit.body for one in taken)])
    if not 0 < len(gaps) <= _MOST_GAPS:
        return None
    query = survey.query if survey.query and (taken or values_leave) and not survey.refusal(False) else None
    edges = [edge for one in taken for edge in (one.unit.start, one.unit.end, one.landing)]
    at = text.byte_offsets([*edges, *(edge for gap in gaps for edge in gap), query or 0])
    raw, raw_gaps = text.raw, [(at[start], at[end]) for start, end in gaps]
    keeps_roles = is_system and bool(taken) and not (values_leave and roles.works_on_messages(_static_text(outline)))
    slots = [
        Slot(
            key,
            gaps.index(one.unit.body),
            at[one.unit.body[0]] - at[one.unit.start],
            at[one.unit.end] - at[one.unit.body[1]],
            one.unit.shape,
            one.allowed.content if one.allowed else Content.DATA,
            None if one.refusal else _place(at[one.landing], raw_gaps),
            keeps_roles and not one.refusal and _may_leave(outline, one),
            bool(one.allowed and one.allowed.must_advance),
            one.holds_documents,
            _ticks_alone(outline, one, loose),
        )
        for one, key in zip(taken, _keys(taken), strict=True)
    ]
    runs, covered = cut_into_runs(raw, raw_gaps), {slot.gap for slot in slots}
    refusals = (one.refusal for one in judged if outline.static_size(one.unit.end, len(outline.text)) >= least_gain)
    template = Template(
        fingerprint(scope + b"".join(run.print for run in runs) + bytes(sorted(covered))),
        runs,
        # A gap that stays is checked whenever it differs, so it has no form that is known to be good.
        tuple(Gap(b - a, form_of(raw[a:b]) if index in covered else -1) for index, (a, b) in enumerate(raw_gaps)),
        tuple(slots),
        _stretches(raw, raw_gaps, slots),
        next((refusal for refusal in refusals if refusal and refusal is not Reason.NO_GAIN), ""),
        _place(at[query], raw_gaps) if query and outline.static_size(0, query) >= least_gain else None,
        tuple(
            (gaps.index(span), number, span[0] >= one.unit.end)
            for number, one in enumerate(taken)
            for span in loose
            if not one.refusal and _touch(outline.text, span, (one.unit.start, one.unit.end))
        ),
    )
    return template, raw_gaps


def tagged_template(raw: bytes, start: int, scope: bytes) -> Template:
    """For system text that closes with its dynamic blocks, which can still go past the history."""
    gaps = [(start, len(raw))]
    runs = cut_into_runs(raw, gaps)
    slots = [Slot(b"tagged", 0, 0, 0, Shape.PROSE, Content.DATA, (1, 0), may_leave=True)]
    return Template(fingerprint(scope + runs[0].print), runs, (Gap(0, -1),), tuple(slots), _stretches(raw, gaps, slots))


def _may_leave(outline: Outline, one: Judged) -> bool:
    start, end = outline.message_at(one.unit.start)
    is_all = outline.lines_in(start + 1, end)[0].start >= one.unit.start and not outline.after(one.unit.end)[0]
    return not is_all and (bool(one.allowed and one.allowed.clock) or roles.may_leave(outline, one.unit))


def _ticks_alone(outline: Outline, one: Judged, loose: Sequence[Span]) -> bool:
    """It holds a clock or an id, and what stays around it looks as if it lasts, as a name does and an id does not."""
    if one.allowed is None or not (one.allowed.content or allow_list.clock_among_fields(outline, one.unit)):
        return False
    ahead = "".join(outline.text[start:end] for start, end in loose if start < one.unit.start)
    is_one_text = 2 * sum(end - start for start, end in loose) <= len(outline.text)
    return is_one_text and len(ahead) < _LONGEST_NAME and not any(map(str.isdigit, ahead))


def _static_text(outline: Outline) -> str:
    return "\n".join(line.text for line in outline.lines if not line.changing or len(line.text) < 300)


def _keys(taken: Sequence[Judged]) -> list[bytes]:
    seen, keys = Counter[bytes](), []
    for one in taken:
        label = one.allowed.clock.label if one.allowed and one.allowed.clock else one.unit.name or one.unit.lead_in
        name = without_digits(label.partition(": ")[0].encode())
        seen[name] += 1
        keys.append(fingerprint(b"%b %d" % (name, seen[name]))[:8])
    return keys


def _loose_spans(outline: Outline, units: Sequence[Span]) -> list[Span]:
    """What changes outside the units."""
    text, spans, extends = outline.text, list[Span](), False
    remaining = list(reversed(units))
    for line in outline.lines:
        start = line.start
        while start < line.end:
            while remaining and remaining[-1][1] <= start:
                remaining.pop()
            unit = remaining[-1] if remaining else (len(text), len(text))
            if unit[0] <= start:
                start, extends = unit[1], False
                continue
            end = min(line.end, unit[0])
            if own := text[start:end].strip():
                start = text.index(own[0], start)
                if line.changing:
                    spans.append((spans.pop()[0] if extends else start, start + len(own)))
                extends = line.changing
            start = end
    return spans


def _touch(text: str, one: Span, other: Span) -> bool:
    start, end = min(one[1], other[1]), max(one[0], other[0])
    return end - start < 20 and not text[start:end].strip()


def _place(offset: int, gaps: Sequence[Span]) -> Place | None:
    run = bisect_right(gaps, offset, key=lambda gap: gap[1])
    if run < len(gaps) and gaps[run][0] < offset:
        return None
    return run, offset - (gaps[run - 1][1] if run else 0)


def _stretches(raw: bytes, gaps: Sequence[Span], slots: Sequence[Slot]) -> tuple[Stretch, ...]:
    extents = {s.key: (gaps[s.gap][0] - s.ahead, gaps[s.gap][1] + s.behind) for s in slots}
    landings = sorted({offset_of(slot.landing, gaps) for slot in slots if slot.landing})
    edges = {0, len(raw), *landings, *(edge for span in (*gaps, *extents.values()) for edge in span)}
    numbers, stretches = {gap: number for number, gap in enumerate(gaps)}, []
    for start, end in pairwise(sorted(edges)):
        owner = next((key for key, extent in extents.items() if extent[0] <= start < extent[1]), b"")
        gap = numbers.get((start, end), -1)
        name = fingerprint(memoryview(raw)[start:end]) if gap < 0 else b""
        stretches.append(Stretch(gap, name, end - start, owner, bisect_right(landings, start)))
    return tuple(stretches)
