"""Reorders retrieved documents, so that they repeat a run that the engine has already seen."""

from sors_proxy.planner.finder import Reading
from sors_proxy.planner.learn.documents import Retrieval
from sors_proxy.planner.learn.templates import CUE, Slot, Template
from sors_proxy.planner.moves.mover import reorder
from sors_proxy.planner.request import Request
from sors_proxy.planner.safety.landing import query_start
from sors_proxy.planner.safety.order import are_ranked, order_matters, presents_documents
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.documents import MOST_DOCUMENTS, find_divider, split_documents
from sors_proxy.planner.text.edits import Reorder
from sors_proxy.planner.text.lines import field_label
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.strings import Span, Text, fingerprint, joined, unescape

_QUERY_READ = 2000


def order_found_documents(request: Request, reading: Reading, template: Template) -> None:
    """Those in the slots that learning has found."""
    subject = reading.subject
    for slot in (slot for slot in template.slots if slot.holds_documents):
        text, (start, end) = subject.text, reading.gaps[slot.gap]
        gap = text.stretch(start, end)
        found = _documents_in(request, reading, template, slot, gap.chars)
        if isinstance(found, Reason):
            request.plan.note(found)
        elif change := order_documents(request, template.id + slot.key, gap, start, *found):
            size = len(text.raw)
            reorder(subject.messages, change, request.options.annotate)
            subject.text, reading.reorders = joined(subject.messages), (*reading.reorders, change)
            added = len(subject.text.raw) - size
            reading.fill(template, [(a + added * (a > start), b + added * (a >= start)) for a, b in reading.gaps])


def order_documents(
    request: Request, scope: bytes, listed: Text, offset: int, spans: list[Span], bare: bool
) -> Reorder | None:
    """`listed` lies at `offset` in its text, and `spans` count its characters. `bare`: they are only paragraphs."""
    names = [fingerprint(listed.chars[start:end].encode()) for start, end in spans]
    order = request.knowledge.documents.order(scope, names, [end - start for start, end in spans], bare)
    request.lesson.retrievals += (Retrieval(scope, tuple(names), tuple(names[index] for index in order), bare),)
    if order == sorted(order):
        return None
    at = listed.byte_offsets(edge for span in spans for edge in span)
    blocks = tuple((offset + at[spans[index][0]], offset + at[spans[index][1]]) for index in order)
    return Reorder(blocks, "ranking of the documents")


def _documents_in(
    request: Request, reading: Reading, template: Template, slot: Slot, chars: str
) -> tuple[list[Span], bool] | Reason:
    """Open prose may begin with its label, and in a user's message run on into the query."""
    subject, start, end = reading.subject, 0, len(chars)
    if slot.shape is Shape.PROSE:
        if not subject.is_system and slot.gap + 1 == len(template.gaps) and template.runs[-1].size <= CUE:
            tail = chars.rfind("\n\n", 0, max(0, end - _QUERY_READ)) + 1
            if (query := query_start(Outline(chars[tail:]))) is None:
                return Reason.NO_QUERY
            end = tail + query
        if not slot.ahead and (label := field_label(chars[:200])) and presents_documents(label):
            start = chars.index(label) + len(label) + 1
    start, listed = end - len(chars[start:end].lstrip()), chars[start:end].strip()
    kind, divider = find_divider(listed)
    spans = split_documents(listed, kind, divider)
    if not 2 <= len(spans) <= MOST_DOCUMENTS:
        return Reason.NO_GAIN
    if are_ranked([listed[a:b] for a, b in spans]):
        return Reason.PINNED_BY_COUNT
    others = [(a, b) for index, (a, b) in enumerate(reading.gaps) if index != slot.gap and b - a < _QUERY_READ]
    said = [
        chars[end:],
        *(unescape(subject.text.raw[a:b]) for a, b in others),
        request.user_words() * subject.is_system,
    ]
    return order_matters("\n".join(said)) or ([(start + a, start + b) for a, b in spans], kind == "paragraphs")
