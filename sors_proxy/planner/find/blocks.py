"""Widens a changing line to the blocks that hold it: what could move without being torn."""

import re
from collections.abc import Callable
from typing import Protocol

import msgspec

from sors_proxy.planner.text.containers import Container, Shape
from sors_proxy.planner.text.lines import BANNER, DATA_KINDS, Kind, Line, is_title
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import is_lead_in
from sors_proxy.planner.text.strings import Span, trimmed

LITTLE = 1000  # static characters that a block may hold
_FENCE = re.compile(r"```+")
_LONGEST_LABEL = 5  # words, if no colon follows them
_LONGEST_LEAD_IN = 400


class Block(msgspec.Struct):
    shape: Shape
    start: int
    end: int
    body: Span  # all that may change; around it stand its label, brackets and note
    name: str = ""  # an element's name, a marker or a heading
    lead_in: str = ""
    lead_in_is_a_guess: bool = False  # the paragraph above a bare list, which announces nothing
    shares_lead_in: bool = False  # its lead-in stays, since it introduces the block's siblings too


class Cues(Protocol):
    """What only words can tell."""

    def announces(self, sentence: str) -> bool: ...

    def shares_subject(self, sentence: str, following: str) -> bool: ...

    def is_note(self, paragraph: str) -> bool: ...

    def points_back(self, paragraph: str) -> bool: ...

    def is_clock(self, line: str) -> bool: ...


def widen(outline: Outline, index: int, cues: Cues) -> list[Block]:
    """The blocks around a changing line, widest first. There is none if the line cannot be cut out of what holds it."""
    line = outline.lines[index]
    around = outline.around(line.start, line.start + 1)
    around = [one for one in around if one.end >= line.end or one.shape is Shape.ELEMENT]
    small = [one for one in around if one.closed and outline.static_size(one.start, one.end) <= LITTLE]
    if whole := [one for one in small if _stands_alone(outline, one)]:
        blocks = [enclosed(outline, one) for one in reversed(whole)]
        blocks = blocks[:1] if whole[-1].shape is not Shape.ELEMENT else blocks
    elif around and (small or around[0].shape in (Shape.FENCE, Shape.BRACKETS)):
        if around[0].start < line.start or around[0].end > line.end:
            return []
        blocks = [_open_text(outline, index, cues)]
    else:
        blocks = [ruled(outline, index) or _open_text(outline, index, cues)]
    for block in blocks:
        add_lead_in(outline, block, cues)
        add_note(outline, block, cues.is_note)
    # However the text around it was read, half a fence is not a block.
    return [
        block
        for block in (*_sections(outline, blocks[0]), *blocks)
        if len(_FENCE.findall(outline.text, block.start, block.end)) % 2 == 0
    ]


def _stands_alone(outline: Outline, container: Container) -> bool:
    """It is not part of a sentence."""
    first, last = (outline.lines[outline.index_at(at)] for at in (container.start, container.end - 1))
    ahead, behind = outline.text[first.start : container.start].rstrip(), outline.text[container.end : last.end]
    return (not ahead or ahead.endswith(">") or is_lead_in(ahead)) and behind.lstrip()[:1] in ("", "<")


def enclosed(outline: Outline, container: Container) -> Block:
    """A container, with any elements of the same name beside it."""
    first = last = container
    while container.shape is Shape.ELEMENT and (twin := _twin(outline, first, above=True)):
        first = twin
    while container.shape is Shape.ELEMENT and (twin := _twin(outline, last, above=False)):
        last = twin
    start, end = trimmed(outline.text, first.inner_start, last.inner_end)
    opening, closing = (outline.lines[outline.index_at(at)] for at in (first.start, last.end - 1))
    is_run = first is not last
    body = (first.start if opening.changing or is_run else start, last.end if closing.changing or is_run else end)
    return Block(container.shape, first.start, last.end, body, container.name)


def _twin(outline: Outline, element: Container, above: bool) -> Container | None:
    index = outline.index_at(element.start) - 1 if above else outline.index_at(element.end - 1) + 1
    if not 0 <= index < len(outline.lines):
        return None
    line = outline.lines[index]
    if above:
        twin = next((one for one in outline.around(line.end - 1, line.end) if one.end == line.end), None)
    else:
        twin = outline.opened_by(line)
    return twin if twin is not None and twin.name == element.name and twin.closed else None


def ruled(outline: Outline, index: int) -> Block | None:
    """Between two equal rule lines, of which the first hangs on to its text."""
    lines, ends = outline.lines, []
    for step in (-1, 1):
        at, static = index, 0
        while 0 <= at < len(lines) and (lines[at].changing or lines[at].kind not in (Kind.RULE, Kind.WALL)):
            static += 0 if lines[at].changing else len(lines[at].text)
            at += step
            if static > (100 if step < 0 else 200) or (step < 0 and index - at > 8):
                return None
        if not 0 <= at < len(lines) or lines[at].kind is Kind.WALL:
            return None
        ends.append(at)
    top, bottom = ends
    introduced = top > 0 and is_lead_in(lines[top - 1].text)
    if lines[top].text != lines[bottom].text or (lines[top].spaced and lines[top + 1].spaced and not introduced):
        return None
    return Block(Shape.RULED, lines[top].start, lines[bottom].end, (lines[top + 1].start, lines[bottom - 1].end))


def _open_text(outline: Outline, index: int, cues: Cues) -> Block:
    """A list, a table or fields; else all the changing lines in a row."""
    lines = outline.lines
    holder = outline.holder(lines[index].start, lines[index].end)
    limit = holder.inner_end if holder and holder.end > lines[index].end else len(outline.text)
    last = index
    while last + 1 < len(lines) and lines[last + 1].changing and lines[last + 1].end <= limit:
        if lines[last + 1].kind is Kind.WALL or lines[last + 1].level == BANNER:
            break
        last += 1
    while last > index and cues.is_clock(lines[last].text):
        last -= 1
    if lines[index].kind in DATA_KINDS or (index and _continues(lines[index - 1], lines[index])):
        start, end = list_around(outline, index)
        if lines[last].end <= end and outline.static_size(start, end) <= LITTLE:
            return Block(Shape.LIST, start, end, (start, end))
    if lines[index].kind is Kind.HEADING and index == last:  # a heading that changes keeps the text under it
        heading = lines[index]
        if (end := section_end(outline, heading, heading.end, holder) or 0) > heading.end:
            return Block(Shape.SECTION, heading.start, end, (heading.start, end), heading.text)
    start, end = outline.sentences_at(index)[0][0], outline.sentences_at(last)[-1][1]
    # A fence or an element that an embedded file opens is closed within the block, even by a line that looks static.
    for container in outline.around(end - 1, end):
        if container.start >= start and container.closed:
            end = max(end, container.end)
    return Block(Shape.PROSE, start, end, (start, end))


def list_around(outline: Outline, index: int) -> Span:
    lines, top, bottom = outline.lines, index, index
    while top and _continues(lines[top - 1], lines[top]):
        top -= 1
    while bottom + 1 < len(lines) and _continues(lines[bottom], lines[bottom + 1]):
        bottom += 1
    return lines[top].start, lines[bottom].end


def _continues(line: Line, below: Line) -> bool:
    """Whether both belong to one list."""
    if below.spaced:
        return line.kind is below.kind is Kind.ITEM and line.text[0] == below.text[0]
    if line.kind in DATA_KINDS:
        if below.indent > line.indent:
            return below.kind in DATA_KINDS or below.kind is Kind.PROSE
        return below.kind in DATA_KINDS and (
            line.kind is not Kind.ITEM or below.kind is Kind.ITEM or below.indent < line.indent
        )
    return line.indent > 0 and line.kind is Kind.PROSE and below.kind in DATA_KINDS and not is_lead_in(line.text)


def add_lead_in(outline: Outline, block: Block, cues: Cues) -> None:
    if block.shape is Shape.SECTION:
        return
    line, _ = outline.before(block.start)
    if (
        line is None
        or line.kind not in (Kind.PROSE, Kind.FIELD)
        or outline.around(line.start, line.end)
        != [one for one in outline.around(block.start, block.end) if one.start < block.start]
    ):
        return
    text, index = outline.text, outline.index_at(line.start)
    spans = [(a, min(b, block.start)) for a, b in outline.sentences_at(index) if a < block.start]
    said = [text[start:end].strip() for start, end in spans]
    spaced = outline.lines[outline.index_at(block.start)].spaced
    take = 1
    if is_lead_in(said[-1]) or cues.announces(said[-1]):
        while take < len(said) and cues.shares_subject(said[-take - 1], said[-take]):
            take += 1
    elif line.changing or line.kind is Kind.FIELD:
        return
    elif not is_title(line.text) or len(said) > 1 or len(line.text.split()) > _LONGEST_LABEL:
        is_bare = block.shape is Shape.FENCE or outline.lines[index + 1].kind in (Kind.ITEM, Kind.ROW)
        if not is_bare or cues.is_clock(outline.lines[index + 1].text) or block.shape is Shape.PROSE:
            return
        take, block.lead_in_is_a_guess = len(said), True
    elif spaced and block.shape is Shape.ELEMENT:
        return
    if block.start - spans[-take][0] > _LONGEST_LEAD_IN:
        block.lead_in_is_a_guess = False
    elif _introduces_more(outline, block, spaced):
        block.shares_lead_in = True
    else:
        block.lead_in, block.start = " ".join(said[-take:]), spans[-take][0]
        if line.changing:
            block.body = (block.start, block.body[1])


def _introduces_more(outline: Outline, block: Block, spaced: bool) -> bool:
    below, _ = outline.after(block.end)
    if below is None:
        return False
    if block.shape is Shape.PROSE:  # one item of a long list
        return below.kind is Kind.ITEM and outline.lines[outline.index_at(block.start)].kind is Kind.ITEM
    sibling = outline.opened_by(below)
    return sibling is not None and sibling.shape is block.shape and (spaced or not below.spaced)


def add_note(outline: Outline, block: Block, is_note: Callable[[str], bool]) -> None:
    index = outline.index_at(block.end - 1) + 1
    if index == len(outline.lines) or outline.lines[index - 1].end > block.end:
        return
    line, below = outline.lines[index], outline.lines[index + 1 : index + 2]
    ends_paragraph = not below or below[0].spaced or below[0].kind not in (Kind.PROSE, *DATA_KINDS)
    is_prose = line.kind in (Kind.PROSE, Kind.FIELD) and not line.changing and len(line.text) <= _LONGEST_LEAD_IN
    if is_prose and ends_paragraph and not is_lead_in(line.text) and is_note(line.text):
        block.end = line.end


def _sections(outline: Outline, block: Block) -> list[Block]:
    """Those that the block opens, or whose banner it is, if they hold little else."""
    holder, lines = outline.holder(block.start, block.end), outline.lines
    own = lines[outline.index_at(block.start)]
    found: list[Block] = []
    start = block.start + (own.level == BANNER)
    for heading in outline.headings_over(start, holder):
        if outline.before(start)[0] is not heading:
            break
        end = section_end(outline, heading, block.end, holder)
        if end is None:
            break
        body = (heading.start if heading.changing else block.body[0], end if end > block.end else block.body[1])
        found.insert(0, Block(Shape.SECTION, heading.start, end, body, heading.text, block.lead_in))
        start = heading.start
    return found


def section_end(
    outline: Outline, heading: Line, end: int, holder: Container | None, most_static: int = LITTLE
) -> int | None:
    limit = holder.inner_end if holder else outline.message_at(heading.start)[1]
    for line in outline.lines[outline.index_at(end - 1) + 1 :]:
        divides = line.kind is Kind.RULE or (
            line.kind is Kind.HEADING and (line.level <= heading.level or heading.level == BANNER)
        )
        if line.start >= limit or (
            divides and (not line.changing or line.level == BANNER) and outline.holder(line.start, line.end) is holder
        ):
            break
        end = line.end
        if outline.static_size(heading.start, end) > most_static:
            return None
    return end
