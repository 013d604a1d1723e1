"""Where moved text may land in its own message: at the end of system text, or just before a user's query."""

from itertools import takewhile

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.safety.roles import asks_for_work
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import DATA_KINDS, Kind, Line, field_label, is_title
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import is_lead_in, sentences, spell_out

_LONGEST_ANNOUNCEMENT = 200
_LONGEST_QUERY = 600  # beyond it, a paragraph is taken to be several, one a line
_LONGEST_CUE = 30
_LINES_READ = 40
_ENDING = 600  # characters of a text in which its closing words are looked for


def end_of_system_text(outline: Outline, offset: int) -> int:
    """The end of the message that holds the offset, but ahead of closing words that announce what comes next."""
    start, landing = outline.message_at(offset)
    lines = outline.lines_in(start, landing)[-_LINES_READ:]
    if unclosed := [one for one in outline.around(landing - 1, landing) if not one.closed and one.start > offset]:
        landing = unclosed[-1].start
        lines = [line for line in lines if line.start < landing]
    while lines and not lines[-1].changing and not outline.around(lines[-1].start, lines[-1].end):
        at = _announcement(outline, lines[-1], len(lines) > 1 and lines[-2].kind is Kind.PROSE)
        if at is None:
            break
        landing = at
        lines.pop()
    # Text to be copied or worked on runs on to the end, with no closing mark.
    for line in reversed(lines):
        if line.kind not in (Kind.PROSE, Kind.FIELD) or outline.around(line.start, line.end):
            break
        if not line.changing and is_lead_in(line.text):
            ending, below = line.text[-_LONGEST_ANNOUNCEMENT:], outline.after(line.end)[0]
            opens_input = below is not None and below.changing and line.start > offset and not w.DATA.within(ending)
            if opens_input or asks_for_work(ending) or w.VERBATIM.within(ending):
                landing = line.start
    return landing


def end_of_text(text: str, after: int) -> int:
    """The same for a text that has not been parsed, from its last paragraphs behind `after`."""
    start = max(after, text.rfind("\n\n", after, max(after, len(text) - _ENDING // 3)))
    if len(text) - start > 10 * _ENDING or not text[start:].strip():
        return len(text)
    opening = "```\n" * (text.count("```", 0, start) % 2) + "\n"
    landing = end_of_system_text(Outline(opening + text[start:]), 0) - len(opening)
    return start + landing if landing >= 0 else len(text)


def _announcement(outline: Outline, line: Line, follows_prose: bool) -> int | None:
    if line.kind is Kind.HEADING or (line.kind is Kind.RULE and follows_prose and not line.spaced):
        return line.start
    if line.kind not in (Kind.PROSE, Kind.FIELD):
        return None
    start, end = outline.sentences_at(outline.index_at(line.start))[-1]
    sentence = outline.text[start:end]
    if is_lead_in(sentence) or (is_title(line.text) and line.text[0] in "-=<[*"):
        return start
    short = len(line.text) < _LONGEST_ANNOUNCEMENT
    return start if (short and w.FORWARD.within(sentence)) or w.ANNOUNCES_USER.within(sentence) else None


def query_start(outline: Outline) -> int | None:
    """Where a last paragraph that asks or instructs begins, with its label ahead of it and any cue behind it."""
    lines = outline.lines[-_LINES_READ:]
    last = len(lines) - 1
    while last >= 0 and len(lines[last].text) <= _LONGEST_CUE and _is_label(lines[last]):
        last -= 1
    if last < 0:
        return None
    first = last
    if holders := outline.around(lines[last].end - 1, lines[last].end):
        asks = holders[-1].shape is Shape.ELEMENT and w.ASKS.within(spell_out(holders[-1].name))
        return holders[-1].start if asks and holders[-1].closed else None
    while first and not lines[first].spaced:
        first -= 1
    if lines[last].end - lines[first].start > _LONGEST_QUERY or outline.around(lines[first].start, lines[first].end):
        first = last
    first -= first > 0 and len(lines[first - 1].text) <= 80 and _is_label(lines[first - 1])
    if not any(_asks(line) for line in lines[first : last + 1]):
        return None
    label = field_label(lines[first].text)
    if label and any(field_label(line.text) == label for line in lines[:first]):
        return None  # the last of several examples: nothing may come between them
    return lines[first].start


def query_landing(outline: Outline) -> int | None:
    """Ahead of the query, and of changing prose that leads up to it. Never in the midst of other material."""
    if (start := query_start(outline)) is None:
        return None
    lines, index = outline.lines, outline.index_at(start)
    query = index
    while index and lines[index - 1].changing:
        index -= 1
    if index < query:
        # Such text may be the newest part of a list or a quoted text, whose older parts look static.
        ahead = takewhile(lambda line: line.kind not in (Kind.HEADING, Kind.TAG), reversed(lines[: index + 1]))
        introduced = [line for line in ahead if line.kind is not Kind.PROSE or is_lead_in(line.text)]
        if any(line is not lines[index - 1] and not line.changing for line in introduced) or not lines[index].spaced:
            return None
    while index and (lines[index].changing or index < query) and _is_label(lines[index - 1]):
        index -= 1
    around = outline.around(lines[index].start, lines[index].end)
    return around[-1].start if around else lines[index].start


def _is_label(line: Line) -> bool:
    return line.kind is Kind.HEADING or (line.kind is Kind.PROSE and is_lead_in(line.text))


def _asks(line: Line) -> bool:
    if line.kind in DATA_KINDS[1:]:
        return False
    ending = line.text[-_LONGEST_QUERY:]
    if "?" in ending[-200:] or "？" in ending[-200:] or w.ASKS.opens(line.text):
        return True
    return any(w.INSTRUCTS.opens(ending[start:end]) for start, end in sentences(ending, 0, len(ending))[-3:])


def query_refusal(query: str, moves_data: bool) -> Reason | None:
    """Whether the query forbids putting something just ahead of it."""
    query = query[:1000] + "\n" + query[-1000:] if len(query) > 2000 else query
    if asks_for_work(query):
        return Reason.TEXT_UNDER_WORK
    if w.PLACE_IN_PROMPT.within(query) or (moves_data and (w.BACK.within(query) or w.ORDINAL.within(query))):
        return Reason.PINNED_BY_REFERENCE
    counted = any(not found[0].endswith("one") for found in w.COUNT.matches(query)) or w.COUNTS_LINES.within(query)
    return Reason.PINNED_BY_COUNT if counted else None
