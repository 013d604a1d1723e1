"""Whether the order of sibling blocks may change: documents, shuffled sections, tools."""

import re
from collections.abc import Iterator, Sequence

from sors_proxy.planner.find.blocks import Block
from sors_proxy.planner.find.templates import Slot, Template
from sors_proxy.planner.safety import allow_list
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.landing import query_start
from sors_proxy.planner.safety.objections import Objection
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.safety.roles import asks_for_work
from sors_proxy.planner.text.containers import Container, Shape
from sors_proxy.planner.text.documents import MOST_DOCUMENTS, find_divider, split_documents
from sors_proxy.planner.text.lines import Kind, field_label
from sors_proxy.planner.text.outline import Outline, last_sentence
from sors_proxy.planner.text.sentences import is_lead_in, spell_out
from sors_proxy.planner.text.strings import WALL, Span, trimmed

_NUMBERED = re.compile(
    r"""\s*"?(?:<[^<>]*?(?:\b(?:id|index|idx|n|no|num|number|rank|ref|label)\s*=\s*["']?\D{0,10}\d{1,2}\b|\d>)"""
    r"""|(?:<[^<>]*>\s*)*(?:[#*]*\s*(?:\[\^?\w{0,10}\s?\d+\]|\(?\d{1,2}[.)]\s|\w+ ?#?(?:\d{1,2}|[A-H])\s*[:：\n])"""
    r"""|(?<=[dx]>)\d{1,2}<))"""
)
_ORDER_WORDS = w.COUNT | w.RANKING | w.OVERRIDE
_AUTHOR_SPEAKS = w.ORDER | w.ROLE | w.QUERY_LABEL
_QUERY_READ = 2000


def objections_to_reordering(
    outline: Outline, block: Block, lists: Sequence[Sequence[str]], elsewhere: str
) -> Iterator[Objection]:
    """`lists` are the documents that the block has held, as far as they are known."""
    label, whole = allow_list.label_of(block, outline.text), (block.start, block.end)
    (above, _), (below, after) = outline.before(block.start), outline.after(block.end)
    if not label and above is not None and allow_list.CUES.announces(above.text):
        label = above.text
    if block.shape in (Shape.FENCE, Shape.LIST) or not _presents_documents(label):
        yield Objection(Reason.NOT_SELF_CONTAINED, "Nothing says that these are documents to look things up in.", whole)
    # Open prose ends where the author speaks again. Any other paragraph may be a passage that has come before.
    if block.shape is Shape.PROSE and below is not None and below.kind in (Kind.PROSE, Kind.FIELD, Kind.ITEM):
        asks = len(below.text) < 160 and (below.text.endswith(("?", "？")) or is_lead_in(below.text))
        if not (asks or outline.opened_by(below) or _AUTHOR_SPEAKS.opens(after)):
            yield Objection(
                Reason.NOT_SELF_CONTAINED, "Nothing marks the end of the last one.", (below.start, below.end)
            )
    if any(map(are_ranked, lists)):
        yield Objection(Reason.PINNED_BY_COUNT, "They are numbered, or are the turns of a dialogue.", whole)
    static = (line for line in outline.lines if not line.changing and not block.body[0] <= line.start < block.body[1])
    if reason := order_matters("\n".join([*(line.text for line in static), elsewhere])):
        yield Objection(reason, "The prompt counts or ranks them, or asks for work on them.", whole)


def without_label(text: str, span: Span) -> Span:
    """Open prose may carry its label on its own first line."""
    label = field_label(text[span[0] : span[0] + 200])
    return (text.index(label, span[0]) + len(label) + 1, span[1]) if label and _presents_documents(label) else span


def documents_in(
    template: Template, slot: Slot, text: str, gaps: Sequence[Span], asked: str | None
) -> tuple[list[Span], bool] | Reason:
    """Those that a slot holds now, and whether they are bare paragraphs. `asked` is None in a user's own text."""
    start, end = gaps[slot.gap]
    # Open prose may begin with its label, and in a user's message run on into the query.
    if slot.shape is Shape.PROSE and asked is None and template.ends_with_gap(slot.gap):
        tail = text.rfind("\n\n", start, max(start, end - _QUERY_READ)) + 1 or start
        if (query := query_start(Outline(text[tail:end]))) is None:
            return Reason.NO_QUERY
        end = tail + query
    has_label = slot.shape is Shape.PROSE and not slot.ahead
    start, end = trimmed(text, *without_label(text, (start, end)) if has_label else (start, end))
    kind, divider = find_divider(text[start:end])
    spans = [(start + a, start + b) for a, b in split_documents(text[start:end], kind, divider)]
    if not 2 <= len(spans) <= MOST_DOCUMENTS or WALL in text[start:end]:
        return Reason.NO_GAIN
    if are_ranked([text[a:b] for a, b in spans]):
        return Reason.PINNED_BY_COUNT
    others = (text[a:b] for index, (a, b) in enumerate(gaps) if index != slot.gap and b - a < _QUERY_READ)
    return order_matters("\n".join([text[end : gaps[slot.gap][1]], *others, asked or ""])) or (
        spans,
        kind == "paragraphs",
    )


def order_of_elements_matters(text: str, elements: Sequence[Container], elsewhere: str) -> Reason | None:
    ahead, name = text[: elements[0].start], spell_out(elements[0].name)
    label = f"{last_sentence(ahead) if ahead.strip() else ''} {name}"
    is_series = w.ALTERNATIVES.is_all_of(name) or w.NARRATIVE.within(label) or w.EXAMPLE.within(label)
    if is_series or are_ranked([text[one.start : one.end] for one in elements]):
        return Reason.PINNED_BY_COUNT
    return order_matters(f"{ahead}\n{text[elements[-1].end :]}\n{elsewhere}")


def _presents_documents(label: str) -> bool:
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
