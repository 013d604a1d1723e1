"""Recognises a statement of a clock or a request id that states nothing else."""

import re
from functools import lru_cache
from typing import NamedTuple

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.text.lines import without_bullet
from sors_proxy.planner.text.sentences import sentences, spell_out, words

LONGEST = 200
_MOST_UNKNOWN_WORDS = 5

_CLOCK_VALUE = re.compile(
    r"\d[:：h]\d\d|\d{4}\s?[-/.年년]\s?\d|\d[-/.]\d\d?[-/.]\d|\d\s?(?:[ap]\.?m\b|uhr|[时時点月시])|\b(?:20|1[6-9])\d{6}"
)
_VALUE = re.compile(r"(?<![A-Za-z0-9_-])[A-Za-z_-]*+\d[A-Za-z0-9_-]*|\b[a-f]{4,}\b(?<!added)|\b[A-Z]\w+/[A-Z][\w/]+")
_ZONE_OR_PLACE = re.compile(r"\b[A-Z]{1,4}[TZK]\b|(?<=\bin )[A-Z]\w+(?: [A-Z]\w+)?")
_ID_FIELD = re.compile(r"([^:：=]{2,40})[:：=]\W*[\w.:/+=-]+\W*")
_CLOCK_WORDS = w.NOW | w.CLOCK_NOUN | w.CALENDAR | w.CLOCK_FILLER
_ID_WORDS = w.REQUEST_NOUN | w.ID_FILLER


class Statement(NamedTuple):
    label: str
    # "Current time" means the same anywhere. A bare "Time", or a label in an unknown language, may be that of whatever
    # stands next to it, and is a clock only if it keeps advancing.
    explicit: bool
    is_id: bool = False


def statement(text: str) -> Statement | None:
    """Of a sentence or a line, or of an element or a section with its markup."""
    if len(text) > LONGEST:
        return None
    text = " ".join(without_bullet(text.strip()).split())
    if text.count('"') % 2 or text.count("(") != text.count(")") or text.endswith(("?", ",", ":")):
        return None
    if (field := _ID_FIELD.fullmatch(text)) and (found := _request_id(spell_out(field[1]))):
        return found
    masked, values = _VALUE.subn(" ", text)
    return _by_wording(masked, values > 0, bool(_CLOCK_VALUE.search(text.lower())), len(re.findall(r"\d+", text)) >= 5)


@lru_cache(maxsize=256)  # with its values taken out, a label is asked about again and again
def _by_wording(masked: str, has_value: bool, has_time: bool, is_full_stamp: bool) -> Statement | None:
    masked = spell_out(masked if masked.isupper() else _ZONE_OR_PLACE.sub(" ", masked))
    if has_value and (found := _request_id(masked)):
        return found
    others = words(_CLOCK_WORDS.removed_from(masked))
    label = " ".join(found[0] for found in w.CLOCK_NOUN.matches(masked)) or "time"
    if not others:
        if not has_time and not w.CALENDAR.within(masked):
            return None
        if w.NOW.within(masked):
            return Statement(label, explicit=not w.RELATIVE.within(masked))
        named = w.CLOCK_NOUN.within(masked) or w.IMPERSONAL.opens(masked)
        return Statement(label, explicit=False) if named or is_full_stamp else None
    if not has_time or len(others) > _MOST_UNKNOWN_WORDS or len(sentences(masked, 0, len(masked))) > 1:
        return None
    # Words that Sors can read, but that are not a clock's, say something else.
    readable = w.FUNCTION_WORDS.intersection(words(masked)) or w.CLOCK_NOUN.within(masked) or w.NOW.within(masked)
    is_log_line = masked.lstrip("[(*")[:1].isspace()  # its time comes first
    if readable or is_log_line or w.EVENT.within(masked) or w.RECORD.within(masked):
        return None
    return Statement(" ".join(others), explicit=w.NOW_ELSEWHERE.within(masked))


def _request_id(label: str) -> Statement | None:
    if not w.REQUEST_NOUN.within(label) or words(_CLOCK_WORDS.removed_from(_ID_WORDS.removed_from(label))):
        return None
    return Statement(" ".join(words(label)), explicit=True, is_id=True)
