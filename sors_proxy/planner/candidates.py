"""The places in a text that could move as a whole, if their content turned out to change."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

from sors_proxy.planner import wordings as w
from sors_proxy.planner.blocks import Block, Kind, field_label, strip_bullet
from sors_proxy.planner.prompt import Span
from sors_proxy.planner.sentences import is_lead_in, sentences, spell_out, words
from sors_proxy.planner.statements import LONGEST, statement
from sors_proxy.planner.tables import fingerprint

_CONTAINERS = (Kind.LIST, Kind.ELEMENT, Kind.FENCE, Kind.ENCLOSED, Kind.FIELDS)
# What a clock or an id has, and most prose does not. It begins with a digit, which the regex engine finds quickly.
_CLOCK_OR_ID_HINT = re.compile(
    r"[0-9](?:[:：/.-][0-9]|[0-9a-f-]{4}|[a-fA-Z]|[年月时時]|(?<=2)0[2-9][0-9]|\.? [A-Z]|, 2)"
)
_MATERIAL = w.REFERENCE | w.Wording("summary, recap, zusammenfassung, 摘要, 要約")
_HAS_DIGIT = re.compile(r"\S*\d\S*")


class Shape(Enum):
    STATEMENT = auto()
    FIELDS = auto()
    CONTAINER = auto()  # a list, fence or enclosure, with its lead-in
    ELEMENT = auto()
    PASSAGES = auto()  # prose introduced as reference material
    SECTION = auto()


@dataclass(slots=True)
class Candidate:
    shape: Shape
    start: int
    end: int
    first: int  # the blocks that it lies in
    last: int
    label: str
    introduced: bool = False  # it brings its own lead-in, or is explicit about what it is
    key: bytes = b""
    repeated: bool = False  # another has the same label, so only their places tell them apart


def find_candidates(text: str, blocks: list[Block]) -> list[Candidate]:
    """By position, with a section ahead of what it holds. Nothing else overlaps."""
    found: list[Candidate] = []
    index = 0
    while index < len(blocks):
        block = blocks[index]
        whole = _passages(text, blocks, index) or (
            _container(text, blocks, index) if block.kind in _CONTAINERS else None
        )
        if whole is not None:
            while found and found[-1].end > whole.start:
                found.pop()
            if whole.first == index and block.lines:
                found += (one for one in _statements(text, block, index) if one.end <= whole.start)
            found.append(whole)
            index = whole.last
        elif block.lines:
            found += _statements(text, block, index)
        index += 1
    found += _sections(blocks)
    found.sort(key=lambda candidate: (candidate.start, -candidate.end))
    _assign_keys(found)
    return found


def title_of(blocks: list[Block]) -> int | None:
    """The heading of the whole text: its first, with none of that rank or higher behind it."""
    if not blocks or blocks[0].kind is not Kind.HEADING:
        return None
    rivals = (block for block in blocks[1:] if block.kind is Kind.HEADING and block.level <= blocks[0].level)
    return None if any(rivals) else 0


def field_lines(text: str, candidate: Candidate) -> list[tuple[str, str]]:
    """Label and whole line, for each line of a candidate that has a label."""
    lines = [strip_bullet(line.strip()) for line in text[candidate.start : candidate.end].splitlines()]
    return [(label, line) for line in lines if (label := field_label(line))]


def _assign_keys(candidates: list[Candidate]) -> None:
    labels = {label: " ".join(words(label)) for label in {one.label for one in candidates}}
    names = [f"{one.shape.name} {labels[one.label]}" for one in candidates]
    totals, so_far = Counter(names), Counter[str]()
    for candidate, name in zip(candidates, names, strict=True):
        candidate.key = fingerprint(f"{name} {so_far[name]}".encode())
        candidate.repeated = totals[name] > 1
        so_far[name] += 1


def _statements(text: str, block: Block, index: int) -> list[Candidate]:
    found = []
    for line in block.lines:
        if line[1] - line[0] > 40 and not _may_hold_statement(text, *line):
            continue
        for start, end in sentences(text, *line):
            if end - start > LONGEST or (end - start > 40 and not _may_hold_statement(text, start, end)):
                continue
            said = statement(text[start:end].strip())
            if said is not None and not _is_quoted(
                text[max(line[0], start - 400) : end], text[max(block.start, start - 400) : start]
            ):
                found.append(Candidate(Shape.STATEMENT, start, end, index, index, said.label, said.explicit))
    return found


def _may_hold_statement(text: str, start: int, end: int) -> bool:
    piece = text[start:end]
    return "oday is" in piece or "今天是" in piece or "今日は" in piece or _CLOCK_OR_ID_HINT.search(piece) is not None


def _is_quoted(line: str, before: str) -> bool:
    """Inside quotation marks, or on a line of a quoted mail or a diff."""
    return before.count('"') % 2 == 1 or before.count("“") > before.count("”") or line.lstrip().startswith((">", "+"))


def _container(text: str, blocks: list[Block], index: int) -> Candidate | None:
    block, last = blocks[index], index
    lead = _lead_in(text, blocks, index)
    if block.kind is Kind.FIELDS or (block.kind is Kind.LIST and lead is None):
        return _fields(text, blocks, index, lead)
    label = text[lead[0] : lead[1]] if lead else ""
    shape = Shape.CONTAINER
    if block.element is not None:
        shape, label = Shape.ELEMENT, f"{label} {block.element.name}"
        while last + 1 < len(blocks) and is_sibling(blocks[last + 1], block.element.name):
            last += 1
    elif lead is None:
        label = block.opening.partition("{")[0][:80]
    start, first = (lead[0], index - 1) if lead else (block.start, index)
    labelled = lead is not None or is_lead_in(label.partition("`")[0])
    return Candidate(shape, start, blocks[last].end, first, last, _HAS_DIGIT.sub("", label), labelled)


def is_sibling(block: Block, name: str) -> bool:
    return block.kind is Kind.ELEMENT and block.element is not None and block.element.name == name


def _lead_in(text: str, blocks: list[Block], index: int) -> Span | None:
    """The sentence just before a block, if it introduces that block."""
    if index == 0 or blocks[index - 1].kind is not Kind.PROSE:
        return None
    block = blocks[index]
    start, end = sentences(text, *blocks[index - 1].lines[-1])[-1]
    sentence = text[start:end]
    if len(sentence) > 300:
        return None
    if is_lead_in(sentence):
        return start, end
    if not w.FORWARD.within(sentence) or w.RULES_BELOW.within(sentence):
        return None
    named = block.element is not None and not set(words(block.element.name)).isdisjoint(words(sentence))
    adjoining = block.kind is not Kind.FIELDS and (not block.spaced or w.REFERENCE.within(sentence))
    return (start, end) if named or adjoining or w.FORWARD.opens(sentence) else None


def _fields(text: str, blocks: list[Block], index: int, lead: Span | None) -> Candidate | None:
    """A paragraph of nothing but `Label: value` lines."""
    block, last = blocks[index], index
    lines = _labelled_lines(text, block)
    below = blocks[index + 1] if index + 1 < len(blocks) else None
    above = blocks[index - 1] if index else None
    ends_paragraph = below is None or below.spaced or below.kind in (Kind.HEADING, Kind.RULE)
    opens_paragraph = above is None or block.spaced or lead is not None or above.kind in (Kind.HEADING, Kind.RULE)
    heads_the_text = above is None and below is not None and below.kind is Kind.PROSE and len(lines) > 1
    if not lines or not ((opens_paragraph and ends_paragraph) or heads_the_text):
        return None
    if lead is None and len(lines) == 1 and block.kind is Kind.FIELDS and statement(lines[0][1]):
        return None
    # Neighbouring paragraphs of fields may describe one thing.
    while last + 1 < len(blocks) and blocks[last + 1].kind is Kind.FIELDS:
        more = _labelled_lines(text, blocks[last + 1])
        closed = last + 2 == len(blocks) or blocks[last + 2].spaced
        if not more or not closed or all((said := statement(line)) and said.explicit for _, line in more):
            break
        last += 1
    if lead is not None:
        label = _HAS_DIGIT.sub("", text[lead[0] : lead[1]])
        return Candidate(Shape.CONTAINER, lead[0], blocks[last].end, index - 1, last, label, introduced=True)
    explicit = last == index and all((said := statement(line)) and said.explicit for _, line in lines)
    return Candidate(Shape.FIELDS, block.start, blocks[last].end, index, last, lines[0][0], explicit)


def _labelled_lines(text: str, block: Block) -> list[tuple[str, str]]:
    """Label and line for each of its lines; nothing unless every one of them is a field of data."""
    if block.kind is Kind.FIELDS:
        lines = [text[start:end].strip() for start, end in block.lines]
    else:
        lines = [strip_bullet(line.strip()) for line in text[block.start : block.end].splitlines() if line.strip()]
    found = []
    for line in lines:
        label = field_label(line)
        if label is None or w.DIALOGUE_LABEL.is_all_of(label) or w.STEP.opens(line):
            return []
        if w.DIRECTIVE.is_all_of(label) and line.count(" ") > 3:
            return []
        found.append((label, line))
    return found


def _passages(text: str, blocks: list[Block], index: int) -> Candidate | None:
    """ "Context:" and the prose behind it, up to the next heading, lead-in, container or instruction."""
    block = blocks[index]
    if block.kind is not Kind.PROSE:
        return None
    opening = next((i for i, line in enumerate(block.lines) if _opens_passages(text, *line)), None)
    if opening is None:
        return None
    start, end = block.lines[opening]
    label = field_label(text[start : start + 60].strip()) or text[slice(*sentences(text, start, end)[-1])]
    has_content = not is_lead_in(text[max(start, end - 4) : end])
    if not has_content:
        start = sentences(text, start, end)[-1][0]
    last, rest = index, block.lines[opening + 1 :]
    for following in range(index, len(blocks)):
        if following > index:
            if blocks[following].kind is not Kind.PROSE:
                break
            rest = blocks[following].lines
        stop = next((i for i, line in enumerate(rest) if _ends_passages(text, *line)), len(rest))
        if stop:
            last, end, has_content = following, rest[stop - 1][1], True
        if stop < len(rest):
            break
    return Candidate(Shape.PASSAGES, start, end, index, last, label, introduced=True) if has_content else None


def _opens_passages(text: str, start: int, end: int) -> bool:
    if is_lead_in(text[max(start, end - 4) : end]):
        sentence = text[slice(*sentences(text, max(start, end - 300), end)[-1])]
        return _MATERIAL.within(spell_out(sentence))
    head = text[start : start + 60]
    label = field_label(head.strip()) if ":" in head or "：" in head else None
    return label is not None and _MATERIAL.within(label)


def _ends_passages(text: str, start: int, end: int) -> bool:
    head = text[start : min(end, start + 120)]
    return is_lead_in(text[max(start, end - 4) : end]) or w.INSTRUCTS.opens(head) or w.DIRECTIVE.opens(head)


def _sections(blocks: list[Block]) -> list[Candidate]:
    found, open_headings = [], list[int]()
    title = title_of(blocks)
    for index in range(len(blocks) + 1):
        block = blocks[index] if index < len(blocks) else None
        if block is not None and block.kind is not Kind.HEADING and not block.opening.startswith("</"):
            continue
        while open_headings and (block is None or blocks[open_headings[-1]].level >= block.level):
            first, last = open_headings.pop(), index - 1
            while blocks[last].kind is Kind.RULE:
                last -= 1
            label = _HAS_DIGIT.sub("", blocks[first].opening)
            is_free = open_headings in ([], [title]) or _may_leave_parent(blocks, open_headings[-1], first, last)
            if first != title and last > first and is_free:
                found.append(Candidate(Shape.SECTION, blocks[first].start, blocks[last].end, first, last, label, True))
        if block is not None and block.kind is Kind.HEADING:
            open_headings.append(index)
    return found


def _may_leave_parent(blocks: list[Block], parent: int, first: int, last: int) -> bool:
    """Only if the subsection is plainly data, and its parent does not say whose."""
    is_data = w.REFERENCE.within(blocks[first].opening) or (last == first + 1 and blocks[last].kind in _CONTAINERS)
    return is_data and not w.RECORD.within(blocks[parent].opening)
