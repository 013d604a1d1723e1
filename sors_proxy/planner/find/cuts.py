"""The ways to cut changing text out whole, for a person to choose from. They go by structure alone."""

from collections.abc import Iterator
from copy import copy

from sors_proxy.planner.find.blocks import Block, Cues, add_lead_in, add_note, enclosed, list_around, ruled, section_end
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import DATA_KINDS, Kind
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.strings import Span

_NEAR = 300  # static characters between two runs of one group, or between a heading and its run
_MOST_STATIC = 4000  # characters that a cut may take along


def changing_runs(outline: Outline) -> list[Span]:
    runs: list[Span] = []
    extends = False
    for line in outline.lines:
        if line.changing:
            runs.append((runs.pop()[0] if extends else line.start, line.end))
        extends = line.changing
    return runs


def grouped(outline: Outline, runs: list[Span]) -> list[list[Span]]:
    """Runs with little static text between them."""
    groups: list[list[Span]] = []
    for run in runs:
        is_near = groups and outline.static_size(groups[-1][-1][1] - 1, run[0]) < _NEAR
        if is_near and outline.message_at(run[0]) == outline.message_at(groups[-1][-1][0]):
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups


def cuts_around(outline: Outline, span: Span, cues: Cues) -> list[Block]:
    """The likeliest first. None of them cuts through an element, a fence or brackets."""
    start, end = span = balanced(outline, span)
    found: dict[Span, Block] = {}
    for bare in _shapes(outline, span, cues):
        led = copy(bare)
        add_lead_in(outline, led, cues)
        noted = copy(led)
        add_note(outline, noted, cues.points_back)
        for block in (noted, led, bare):
            extent = (block.start, block.end)
            is_whole = block.start <= start and end <= block.end and balanced(outline, extent) == extent
            if is_whole and outline.static_size(*extent) <= _MOST_STATIC:
                found.setdefault(extent, block)
    return list(found.values())


def as_block(outline: Outline, span: Span, cues: Cues) -> Block:
    """A stretch that a person has selected."""
    changing = [line for line in outline.lines_in(*span) if line.changing]
    around = (
        cuts_around(outline, (max(span[0], changing[0].start), min(span[1], changing[-1].end)), cues)
        if changing
        else ()
    )
    return next((block for block in around if (block.start, block.end) == span), Block(Shape.PROSE, *span, span))


def _shapes(outline: Outline, span: Span, cues: Cues) -> Iterator[Block]:
    lines, (start, end) = outline.lines, span
    first, last = outline.index_at(start), outline.index_at(end - 1)
    if start > lines[first].start or end < lines[last].end:
        yield Block(Shape.SENTENCE, start, end, span)
    containers = [one for one in outline.around(start, end) if one.closed][:3]
    yield from (enclosed(outline, container) for container in containers)
    if between_rules := ruled(outline, first):
        yield between_rules
    if lines[first].kind in DATA_KINDS:
        whole_list = (list_around(outline, first)[0], list_around(outline, last)[1])
        yield Block(Shape.LIST, *whole_list, whole_list)
    holder = outline.holder(start, end)
    if containers and not outline.headings_over(start, holder):  # the section that its element stands in
        start, end = containers[0].start, containers[0].end
        holder = outline.holder(start, end)
    # A heading that changes keeps its text. If the text changes too, they are an embedded file.
    is_heading = lines[first].kind is Kind.HEADING and (first == last or not lines[first + 1].changing)
    for heading in (*[lines[first]] * is_heading, *outline.headings_over(start, holder)[:2]):
        stop = section_end(outline, heading, end, holder, _MOST_STATIC)
        if stop is not None and outline.static_size(heading.start, start) < _NEAR:
            yield Block(Shape.SECTION, heading.start, stop, (start, stop), heading.text)
            # An element behind the run need not belong to the section.
            if (
                (below := outline.after(end)[0])
                and below.spaced
                and outline.opened_by(below)
                and below.kind is Kind.TAG
            ):
                yield Block(Shape.SECTION, heading.start, end, (start, end), heading.text)
            # A paragraph above the heading may announce it, and then a note behind the run may close it.
            if (above := outline.before(heading.start)[0]) and above.spaced and cues.announces(above.text):
                yield Block(Shape.PROSE, above.start, lines[last].end, span, heading.text, above.text)
    own = (lines[first].start, lines[last].end)
    while first and not lines[first].spaced and lines[first - 1].kind not in (Kind.HEADING, Kind.TAG):
        first -= 1
    while last + 1 < len(lines) and not lines[last + 1].spaced and lines[last + 1].kind not in (Kind.HEADING, Kind.TAG):
        last += 1
    if outline.static_size(lines[first].start, lines[last].end) - outline.static_size(*own) < _NEAR:
        yield Block(Shape.PROSE, lines[first].start, lines[last].end, own)
    yield Block(Shape.PROSE, *own, own)


def balanced(outline: Outline, span: Span) -> Span:
    """Widened over each container of which it holds only one mark. A very long one may begin with a stray mark."""
    start, end = span
    for one in (*outline.around(start, start + 1), *outline.around(end - 1, end)):
        holds_marks = (span[0] < max(one.inner_start, one.start + 1), span[1] > min(one.inner_end, one.end - 1))
        if one.closed and any(holds_marks) and outline.static_size(one.start, one.end) <= _MOST_STATIC:
            start, end = min(start, one.start), max(end, one.end)
    return start, end
