"""Whether the order of sibling blocks may change: documents, shuffled sections, tools."""

import re
from collections.abc import Sequence

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.safety.roles import asks_for_work
from sors_proxy.planner.text.lines import field_label
from sors_proxy.planner.text.sentences import spell_out

_NUMBERED = re.compile(
    r"""\s*"?(?:<[^<>]*?(?:\b(?:id|index|idx|n|no|num|number|rank|ref|label)\s*=\s*["']?\D{0,10}\d{1,2}\b|\d>)"""
    r"""|(?:<[^<>]*>\s*)*(?:[#*]*\s*(?:\[\^?\w{0,10}\s?\d+\]|\(?\d{1,2}[.)]\s|\w+ ?#?(?:\d{1,2}|[A-H])\s*[:：\n])"""
    r"""|(?<=[dx]>)\d{1,2}<))"""
)
_ORDER_WORDS = w.COUNT | w.RANKING | w.OVERRIDE


def presents_documents(label: str) -> bool:
    label = spell_out(label)
    return w.REFERENCE.within(label) and not w.NARRATIVE.within(label)


def order_matters(around: str) -> Reason | None:
    """By what the prompt says outside the blocks."""
    if any(_ORDER_WORDS.within(line) for line in around.split("\n") if line):
        return Reason.PINNED_BY_COUNT
    return Reason.TEXT_UNDER_WORK if asks_for_work(around) else None


def are_ranked(blocks: Sequence[str]) -> bool:
    """They are numbered or lettered, or are the turns of a dialogue."""
    openings = [block[:200] for block in blocks]
    if 2 * sum(_NUMBERED.match(opening) is not None for opening in openings) >= len(openings):
        return True
    speakers = [field_label(opening) or "" for opening in openings]
    takes_turns = all(speakers) and len(set(speakers)) > 1
    return takes_turns or any(w.DIALOGUE_LABEL.is_all_of(name) for name in speakers if name)


def counts_tools(text: str) -> bool:
    return w.COUNTS_TOOLS.within(text)
