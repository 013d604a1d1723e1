"""Finds `<static>`, `<dynamic>` and `<query>` blocks, and tells them from tag names in ordinary text."""

import re
from bisect import bisect_right
from typing import NamedTuple

from sors_proxy.planner.text.containers import find_containers
from sors_proxy.planner.text.lines import split_lines
from sors_proxy.planner.text.sentences import ends_sentence
from sors_proxy.planner.text.strings import Span

_NAMES = ("static", "dynamic", "query")
_ANY_TAG = re.compile(r"<(/?)(static|dynamic|query)>")
_MARKUP = re.compile(r"<.*>")
_ONE_LINE_ELEMENT = re.compile(r"<[^<>]+>[^<>]{0,50}</[^<>]+>|<[^<>]+/>")
_INLINE_CODE = re.compile(r"(`++)[^`\n]++\1")


class TaggedBlock(NamedTuple):
    tag: str  # nothing for the text between two
    start: int
    end: int


def tagged_blocks(text: str) -> list[TaggedBlock]:
    """The whole text as tagged and untagged blocks; nothing unless it has tags, all balanced, at its top level."""
    tagged = _pair(text, [])
    # With nothing but white space between the tags, and no code, nothing can enclose them.
    if not tagged or "`" in text or any(text[block.start : block.end].strip() for block in _between(text, tagged)):
        tagged = [block for block in _pair(text, _quoted_spans(text)) if not _is_in_a_sentence(text, block)]
    return sorted([*tagged, *_between(text, tagged)], key=lambda block: block.start) if tagged else []


def is_pasted_xml(text: str, blocks: list[TaggedBlock], is_system: bool, least_gain: int) -> bool:
    """Short elements with no query are someone's XML, if they stand among other elements or amid a few words."""
    if any(
        block.tag == "query" or (block.tag == "static" and block.end - block.start >= least_gain) for block in blocks
    ):
        return False
    around = [text[block.start : block.end] for block in blocks if not block.tag]
    lines = [(one.strip().rpartition("\n")[2].strip(), one.strip().partition("\n")[0].strip()) for one in around]
    neighbours = [last for last, _ in lines[:-1]] + [first for _, first in lines[1:]]
    # An author may well put a tag next to a long element of the system text, but hardly among one-line settings.
    if any((_ONE_LINE_ELEMENT if is_system else _MARKUP).fullmatch(line) for line in neighbours):
        return True
    reusable = sum(block.end - block.start for block in blocks if block.tag != "dynamic")
    return any(one.strip() for one in around) and reusable < least_gain


def _between(text: str, tagged: list[TaggedBlock]) -> list[TaggedBlock]:
    starts = [0, *(block.end + len(block.tag) + 3 for block in tagged)]
    ends = [*(block.start - len(block.tag) - 2 for block in tagged), len(text)]
    return [TaggedBlock("", start, end) for start, end in zip(starts, ends, strict=True)]


def _is_in_a_sentence(text: str, block: TaggedBlock) -> bool:
    start, end = block.start - len(block.tag) - 2, block.end + len(block.tag) + 3
    ahead = text[max(0, start - 80) : start].rpartition("\n")[2].rstrip()
    behind = text[end : end + 80].partition("\n")[0].lstrip()[:1]
    opens_one = not ahead or ends_sentence(ahead) or ahead.endswith(tuple(f"</{name}>" for name in _NAMES))
    return not opens_one or behind.islower() or behind in tuple(",;.?!)，。？")


def _pair(text: str, quoted: list[Span]) -> list[TaggedBlock]:
    blocks: list[TaggedBlock] = []
    name, inner, depth = "", 0, 0
    for tag in _ANY_TAG.finditer(text):
        at = tag.start()
        index = bisect_right(quoted, (at, len(text))) - 1
        glued = not tag[1] and text[at - 1 : at].isalnum()  # as in `List<dynamic>`
        if (index >= 0 and at < quoted[index][1]) or (glued and not name):
            continue
        if not name:
            if tag[1]:
                return []
            name, inner = tag[2], tag.end()
        elif tag[2] == name and not glued:
            depth += -1 if tag[1] else 1
            if depth < 0:
                blocks.append(TaggedBlock(name, inner, at))
                name, depth = "", 0
    return [] if name else blocks


def _quoted_spans(text: str) -> list[Span]:
    """Code, other elements, and text between markers: where a tag is only text. Sorted and disjoint."""
    spans = [found.span() for found in _INLINE_CODE.finditer(text)] if "`" in text else []
    spans += ((c.start, c.end) for c in find_containers(text, split_lines(text)) if c.name not in _NAMES)
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
