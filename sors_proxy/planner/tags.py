"""Tag mode: the author says what is `<static>`, what is `<dynamic>` and what is the `<query>`."""

import re
from bisect import bisect_right
from typing import NamedTuple

from sors_proxy.planner.blocks import TooLarge, check_size
from sors_proxy.planner.enclosures import fence_end, find_elements, marker_pairs, split_lines
from sors_proxy.planner.prompt import BLANK_LINE, Layout, Piece, Prompt, Span, Tagged, Text, escape
from sors_proxy.planner.reading import order_note
from sors_proxy.planner.reasons import Reason

# In JSON, where some clients escape the angle brackets.
CLOSING_TAG = re.compile(rb"/(?:stat|dynam)ic(?:>|\\u003)")
_ANY_CLOSING_TAG = re.compile(rb"/(?:static|dynamic|query)(?:>|\\u003)")
_OPENING_TAG = re.compile(r"<(static|dynamic|query)>")
_ANY_TAG = re.compile(r"</?(?:static|dynamic|query)>")
_INLINE_CODE = re.compile(r"(`++)[^`\n]++\1")
_RANK = {"static": 0, "": 1, "dynamic": 2, "query": 3, "last": 4}


class _Block(NamedTuple):
    tag: str
    start: int
    end: int


def handle_tags(prompt: Prompt, annotate: bool) -> Reason | None:
    """Lay out each tagged text and take its tags away. Returns None if there was none."""
    texts = [(prompt.system, True)] if prompt.system else []
    for turn in prompt.turns_matching(_ANY_CLOSING_TAG):
        if turn.role != "assistant":
            texts += ((text, turn.role == "system") for text in turn.texts)
    found = [(text, is_system, _tagged_blocks(text)) for text, is_system in texts]
    if not any(block.tag in ("static", "dynamic") for _, _, blocks in found for block in blocks):
        return None
    moved = [
        _lay_out(text, blocks, is_system, prompt.layout_matters, annotate)
        for text, is_system, blocks in found
        if blocks
    ]
    return Reason.REORDERED if any(moved) else Reason.TAGS_REMOVED


def _tagged_blocks(text: Text) -> list[_Block]:
    """The whole text as tagged and untagged blocks; nothing unless it has tags, all balanced, at its top level."""
    if not _ANY_CLOSING_TAG.search(text.raw):
        return []
    try:
        check_size(text.raw)
    except TooLarge:
        return []
    chars = text.chars
    blocks = _pair(chars, [])
    # With nothing but white space between the tags, and no code, nothing can enclose them.
    bare = all(block.tag or not chars[block.start : block.end].strip() for block in blocks)
    return blocks if blocks and bare and "`" not in chars else _pair(chars, _quoted_spans(chars))


def _pair(text: str, quoted: list[Span]) -> list[_Block]:
    def is_quoted(offset: int) -> bool:
        index = bisect_right(quoted, (offset, len(text))) - 1
        return index >= 0 and offset < quoted[index][1]

    blocks: list[_Block] = []
    at, name, inner, depth = 0, "", 0, 0
    for tag in _ANY_TAG.finditer(text):
        if quoted and is_quoted(tag.start()):
            continue
        if not name:
            if not (opening := _OPENING_TAG.fullmatch(tag[0])):
                return []
            blocks.append(_Block("", at, tag.start()))
            name, inner = opening[1], tag.end()
        elif tag[0] == f"<{name}>":
            depth += 1
        elif tag[0] == f"</{name}>":
            if depth:
                depth -= 1
                continue
            blocks.append(_Block(name, inner, tag.start()))
            at, name = tag.end(), ""
    return [*blocks, _Block("", at, len(text))] if blocks and not name else []


def _quoted_spans(text: str) -> list[Span]:
    """Code, other elements, and text between begin and end markers: where a tag is only text. Sorted and disjoint."""
    lines = split_lines(text)
    spans = [found.span() for found in _INLINE_CODE.finditer(text)] if "`" in text else []
    pairs, index = marker_pairs(lines), 0
    while index < len(lines):
        if (last := fence_end(lines, index)) is not None:
            pairs[index] = last
            index = last
        index += 1
    for first, last in pairs.items():
        spans.append((lines[first].start, lines[last].end if last < len(lines) else len(text)))
    spans += (element[1:3] for element in find_elements(text, 0, len(text)) if element.name not in _RANK)
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _lay_out(text: Text, blocks: list[_Block], is_system: bool, in_place: bool, annotate: bool) -> bool:
    """Returns whether anything moved."""
    chars = text.chars
    if not is_system:
        blocks[-1] = blocks[-1]._replace(tag="last")
    sent = [trimmed for block in blocks if (trimmed := _trim(chars, block))]
    ordered = sorted(
        sent, key=lambda block: (_RANK[block.tag], block.start - block.end if block.tag == "static" else 0)
    )
    if all(block.tag != "static" and block.tag != "dynamic" for block in sent):
        ordered = sent
    pieces: list[Piece] = []
    moved = ordered != sent and not in_place
    if moved:
        closing = next((i for i, block in enumerate(ordered) if _RANK[block.tag] >= _RANK["query"]), len(ordered))
        for index, block in enumerate(ordered):
            pieces += [BLANK_LINE, block[1:]] if pieces else [block[1:]]
            if annotate and index + 1 == closing:
                pieces.append(order_note([block.start for block in ordered[:closing]]))
    else:
        for index, block in enumerate(blocks):
            # Two tags that touch must not glue their words together.
            if block.start == block.end and 0 < index < len(blocks) - 1 and not in_place:
                left, right = blocks[index - 1], blocks[index + 1]
                if chars[left.start : left.end][-1:].strip() and chars[right.start : right.end][:1].strip():
                    pieces.append(BLANK_LINE)
            pieces.append(block[1:])
    text.apply(Layout(tuple(pieces), False))
    text.tagged = _ending(text, chars, ordered)
    return moved


def _trim(text: str, block: _Block) -> _Block | None:
    content = text[block.start : block.end]
    stripped = content.lstrip()
    if not stripped:
        return None
    blank = len(content) - len(stripped)
    # A block that starts on a new line keeps its indentation.
    start = block.start + (content.rfind("\n", 0, blank) + 1 or blank)
    return _Block(block.tag, start, block.start + len(content.rstrip()))


def _ending(text: Text, old: str, ordered: list[_Block]) -> Tagged:
    """Find the dynamic blocks and the query again, from the end of the text as it now is."""
    at = query = len(text.raw)
    for block in reversed(ordered):
        if _RANK[block.tag] < _RANK["dynamic"]:
            break
        found = text.raw.rfind(escape(old[block.start : block.end]), 0, at)
        if found < 0:  # it lies in several parts
            return Tagged(0, 0)
        at = found
        if block.tag != "dynamic":
            query = at
    return Tagged(len(text.raw) - at, len(text.raw) - query)
