"""Tag mode: the author says what is `<static>`, what is `<dynamic>` and what is the `<query>`."""

import re

from sors_proxy.planner.moves.mover import arrange
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import BLANK_LINE, Piece, Tagged, Text, is_too_large
from sors_proxy.planner.text.tags import Block, tagged_blocks

# In JSON, where some clients escape the angle brackets.
CLOSING_TAG = re.compile(rb"/(?:stat|dynam)ic(?:>|\\u003)")
_ANY_CLOSING_TAG = re.compile(rb"/(?:static|dynamic|query)(?:>|\\u003)")
_RANK = {"static": 0, "": 1, "dynamic": 2, "query": 3, "last": 4}


def follow_tags(prompt: Prompt, annotate: bool, least_gain: int) -> bool | None:
    """Lay out each tagged text and take its tags away. Returns whether anything moved, or None if there were none."""
    texts = [(text, True) for text in prompt.system]
    for turn in prompt.turns_matching(_ANY_CLOSING_TAG):
        if turn.role != "assistant":
            texts += ((text, turn.role == "system") for text in turn.texts)
    found = [(text, is_system, _blocks(text, least_gain)) for text, is_system in texts]
    if not any(block.tag in ("static", "dynamic") for _, _, blocks in found for block in blocks):
        return None
    laid_out = [
        _lay_out(text, blocks, system, prompt.layout_matters, annotate) for text, system, blocks in found if blocks
    ]
    return any(laid_out)


def _blocks(text: Text, least_gain: int) -> list[Block]:
    if not _ANY_CLOSING_TAG.search(text.raw) or is_too_large(text.raw):
        return []
    blocks = tagged_blocks(text.chars)
    # A few short elements amid other text are a piece of someone's XML.
    amid_text = any(not block.tag and text.chars[block.start : block.end].strip() for block in blocks)
    reusable = sum(block.end - block.start for block in blocks if block.tag != "dynamic")
    return [] if amid_text and reusable < least_gain and all(block.tag != "query" for block in blocks) else blocks


def _lay_out(text: Text, blocks: list[Block], is_system: bool, in_place: bool, annotate: bool) -> bool:
    chars = text.chars
    if not is_system:
        blocks[-1] = blocks[-1]._replace(tag="last")
    sent = ordered = [trimmed for block in blocks if (trimmed := _trim(chars, block))]
    if any(block.tag in ("static", "dynamic") for block in sent):
        ordered = sorted(sent, key=lambda b: (_RANK[b.tag], b.start - b.end if b.tag == "static" else 0))
    at = text.byte_offsets(edge for block in (*blocks, *sent) for edge in block[1:])
    spans = [(at[block.start], at[block.end]) for block in ordered]
    contents = [(block.tag, text.raw[start:end]) for block, (start, end) in zip(ordered, spans, strict=True)]
    moved = ordered != sent and not in_place
    if moved:
        arrange(text, spans, sum(_RANK[block.tag] < _RANK["query"] for block in ordered) if annotate else 0)
    else:
        pieces: list[Piece] = []
        for index, block in enumerate(blocks):
            # Two tags that touch must not glue their words together.
            if block.start == block.end and 0 < index < len(blocks) - 1 and not in_place:
                left, right = blocks[index - 1], blocks[index + 1]
                if chars[left.start : left.end][-1:].strip() and chars[right.start : right.end][:1].strip():
                    pieces.append(BLANK_LINE)
            pieces.append((at[block.start], at[block.end]))
        text.apply(pieces)
    text.tagged = _ending(text.raw, contents)
    return moved


def _trim(text: str, block: Block) -> Block | None:
    content = text[block.start : block.end]
    stripped = content.lstrip()
    if not stripped:
        return None
    blank = len(content) - len(stripped)
    # A block that starts on a new line keeps its indentation.
    start = block.start + (content.rfind("\n", 0, blank) + 1 or blank)
    return Block(block.tag, start, block.start + len(content.rstrip()))


def _ending(raw: bytes, contents: list[tuple[str, bytes]]) -> Tagged:
    """Find the dynamic blocks and the query again, from the end of the text as it now is."""
    at = query = len(raw)
    for tag, content in reversed(contents):
        if _RANK[tag] < _RANK["dynamic"]:
            break
        at = raw.rfind(content, 0, at)
        if at < 0:  # it lies in several parts
            return Tagged(0, 0)
        if tag != "dynamic":
            query = at
    return Tagged(len(raw) - at, len(raw) - query)
