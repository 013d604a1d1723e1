"""Finds the query of a user message or raw prompt: a last paragraph that asks or instructs."""

from sors_proxy.planner import wordings as w
from sors_proxy.planner.blocks import Block, Kind, field_label, parse
from sors_proxy.planner.candidates import Shape
from sors_proxy.planner.guards import asks_for_work
from sors_proxy.planner.reading import Reading
from sors_proxy.planner.reasons import Reason
from sors_proxy.planner.sentences import is_lead_in, sentences, spell_out

_LONGEST_PARAGRAPH = 600  # beyond it, the text is taken to have one paragraph a line
_LONGEST_CUE = 30
_COUNTED_LINE = w.Wording(
    "the (?:first|last|opening|final|top) (?:line|sentence)s?, how many (?:lines|words|paragraphs)"
)


def query_start(text: str, blocks: list[Block]) -> int | None:
    """Where the query begins, with its label ahead of it and any cue ("Answer:") behind it."""
    units = [(block, span) for block in blocks[-8:] for span in (block.lines or [(block.start, block.end)])][-40:]
    lines = [text[start:end].strip() for _, (start, end) in units]
    last = len(units) - 1
    while last >= 0 and len(lines[last]) <= _LONGEST_CUE and _is_label(units[last][0], lines[last]):
        last -= 1
    if last < 0:
        return None
    first = last
    while first and not (units[first][0].spaced and units[first][1][0] == units[first][0].start):
        first -= 1
    if units[last][1][1] - units[first][1][0] > _LONGEST_PARAGRAPH or not units[first][0].spaced:
        first = last
    labelled = first > 0 and len(lines[first - 1]) <= 80 and _is_label(units[first - 1][0], lines[first - 1])
    first -= labelled
    if not any(_asks(units[i][0], lines[i]) for i in range(first, last + 1)):
        return None
    label = field_label(lines[first])
    if label and any(field_label(line) == label for line in lines[:first]):
        return None  # the last of several examples: nothing may come between them
    return units[first][1][0]


def _is_label(block: Block, line: str) -> bool:
    return block.kind is Kind.HEADING or (block.kind is Kind.PROSE and is_lead_in(line))


def _asks(block: Block, line: str) -> bool:
    if block.element is not None:
        return w.ASKS.within(spell_out(block.element.name))
    if block.kind not in (Kind.PROSE, Kind.FIELDS, Kind.HEADING):
        return False
    if "?" in line[-200:] or "？" in line[-200:] or w.ASKS.opens(line):
        return True
    return any(w.INSTRUCTS.opens(line[start:end]) for start, end in sentences(line, 0, len(line))[-3:])


def query_refusal(query: str, moves_an_element: bool) -> Reason | None:
    """Whether the query forbids putting something just ahead of it."""
    query = query[:1000] + "\n" + query[-1000:] if len(query) > 2000 else query
    if asks_for_work(query):
        return Reason.TEXT_UNDER_WORK
    if w.PLACE_IN_PROMPT.within(query) or (moves_an_element and (w.BACK.within(query) or w.ORDINAL.within(query))):
        return Reason.PINNED_BY_REFERENCE
    counted = w.COUNT.pattern.search(query.lower()) or _COUNTED_LINE.pattern.search(query.lower())
    return Reason.PINNED_BY_COUNT if counted and not counted[0].endswith("one") else None


def is_plain_query(text: str, reading: Reading) -> bool:
    """Whether this text, by itself, is a query that lets the reading's slots move."""
    moves_an_element = any(one.slot.shape is Shape.ELEMENT for one in reading.filled)
    return query_start(text, parse(text)) == 0 and query_refusal(text, moves_an_element) is None
