"""Tag mode: the author says what is `<static>`, what is `<dynamic>` and what is the `<query>`."""

import re

from sors_proxy.planner.moves.mover import Mover
from sors_proxy.planner.text.edits import Cutting, Edits, Tagged
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import BLANK_LINE, Text, is_too_large, trimmed
from sors_proxy.planner.text.tags import TaggedBlock, is_pasted_xml, tagged_blocks

# In JSON, where some clients escape the angle brackets.
CLOSING_TAG = re.compile(rb"/(?:stat|dynam)ic(?:>|\\u003)")
_ANY_CLOSING_TAG = re.compile(rb"/(?:static|dynamic|query)(?:>|\\u003)")
_RANK = {"static": 0, "": 1, "dynamic": 2, "query": 3, "last": 4}


def follow_tags(prompt: Prompt, edits: Edits, annotate: bool, least_gain: int) -> bool:
    """Lay out each tagged text, and take its tags away. Returns whether anything moved."""
    texts = [(text, True) for text in prompt.system]
    for turn in prompt.turns_matching(_ANY_CLOSING_TAG):
        if turn.role != "assistant":
            texts += ((text, turn.role == "system") for text in turn.texts)
    found = [(text, is_system, _blocks(text, is_system, least_gain)) for text, is_system in texts]
    mover = Mover(prompt, edits, annotate)
    if any(block.tag in ("static", "dynamic") for _, _, blocks in found for block in blocks):
        for text, is_system, blocks in found:
            if blocks:
                _lay_out(text, blocks, is_system, prompt.layout_matters, mover, edits)
    return mover.has_moved


def _blocks(text: Text, is_system: bool, least_gain: int) -> list[TaggedBlock]:
    if not _ANY_CLOSING_TAG.search(text.raw) or is_too_large(text.chars):
        return []
    blocks = tagged_blocks(text.chars)
    return [] if is_pasted_xml(text.chars, blocks, is_system, least_gain) else blocks


def _lay_out(
    text: Text, blocks: list[TaggedBlock], is_system: bool, in_place: bool, mover: Mover, edits: Edits
) -> None:
    chars = text.chars
    if not is_system:
        blocks[-1] = blocks[-1]._replace(tag="last")
    sent = ordered = [filled for block in blocks if (filled := _trim(chars, block))]
    if any(block.tag in ("static", "dynamic") for block in sent):
        ordered = sorted(sent, key=lambda b: (_RANK[b.tag], b.start - b.end if b.tag == "static" else 0))
    if ordered != sent and not in_place:
        annotated = sum(_RANK[block.tag] < _RANK["query"] for block in ordered)
        mover.arrange(text, [(block.start, block.end) for block in ordered], annotated)
    else:
        edits.rewrite(text, _without_tags(chars, blocks, in_place))
    edits.tagged[text] = _ending(edits.read(text), chars, ordered)


def _without_tags(text: str, blocks: list[TaggedBlock], in_place: bool) -> list[Cutting]:
    cuttings: list[Cutting] = []
    for index, block in enumerate(blocks):
        # Two tags that touch must not glue their words together.
        if block.start == block.end and 0 < index < len(blocks) - 1 and not in_place:
            left, right = blocks[index - 1], blocks[index + 1]
            if text[left.start : left.end][-1:].strip() and text[right.start : right.end][:1].strip():
                cuttings.append(BLANK_LINE)
        cuttings.append((block.start, block.end))
    return cuttings


def _trim(text: str, block: TaggedBlock) -> TaggedBlock | None:
    start, end = trimmed(text, block.start, block.end)
    # A block that starts on a new line keeps its indentation.
    return TaggedBlock(block.tag, text.rfind("\n", block.start, start) + 1 or start, end) if start < end else None


def _ending(new: str, old: str, ordered: list[TaggedBlock]) -> Tagged:
    """Find the dynamic blocks and the query again, from the end of the text as it now is."""
    at = query = len(new)
    for block in reversed(ordered):
        if _RANK[block.tag] < _RANK["dynamic"]:
            break
        at = new.rfind(old[block.start : block.end], 0, at)
        if at < 0:  # it lies in several parts
            return Tagged(0, 0)
        if block.tag != "dynamic":
            query = at
    return Tagged(len(new) - at, len(new) - query)
