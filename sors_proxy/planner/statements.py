"""Recognises a complete statement of a clock or a request id.

A statement is complete when, its values aside, it has no word beyond a small vocabulary. "Your flight leaves at 10:00"
has such words, so it is not one.
"""

import re
from typing import NamedTuple

from sors_proxy.planner import wordings as w
from sors_proxy.planner.sentences import ends_sentence, spell_out, words

LONGEST = 200

_CLOCK_VALUE = re.compile(
    r"\d[:：h]\d\d|\d{4}\s?[-/.年년]\s?\d|\d[-/.]\d\d?[-/.]\d|\d\s?(?:[ap]\.?m\b|uhr|[时時点月시])|\b(?:20|1[6-9])\d{6}"
)
_VALUE = re.compile(r"(?<![A-Za-z0-9_-])[A-Za-z_-]*+\d[A-Za-z0-9_-]*|\b[a-f]{4,}\b(?<!added)|\b[A-Z]\w+/[A-Z][\w/]+")
_ZONE = re.compile(r"\b[A-Z]{1,4}[TZK]\b")
_ID_FIELD = re.compile(r"([^:：=]{2,40})[:：=]\W*[\w.:/+=-]+\W*")
_IMPERSONAL = re.compile(r"\W*(?:it is|it['’]s|es ist|il est|son las|são|sono le)\s")
_CLOCK_WORDS = w.NOW | w.CLOCK_NOUN | w.CALENDAR | w.CLOCK_FILLER
_ID_WORDS = w.REQUEST_NOUN | w.ID_FILLER | _CLOCK_WORDS
_ANY_CUE = w.NOW | w.CLOCK_NOUN | w.REQUEST_NOUN


class Statement(NamedTuple):
    label: str
    # "Current time" means the same anywhere. A bare "Time" may be that of whatever stands next to it.
    explicit: bool


def statement(sentence: str) -> Statement | None:
    if len(sentence) > LONGEST:
        return None
    lowered = sentence.lower()
    has_time = _CLOCK_VALUE.search(lowered) is not None
    if not has_time and not _ANY_CUE.within(spell_out(sentence)):
        return None
    if sentence.count('"') % 2 or sentence.count("(") != sentence.count(")") or sentence.endswith(("?", ",", ":")):
        return None
    if (field := _ID_FIELD.fullmatch(sentence)) and _names_a_request(spell_out(field[1]).lower()):
        return Statement(" ".join(words(field[1])), explicit=True)
    masked, values = _VALUE.subn(" ", sentence)
    masked = spell_out(masked if masked.isupper() else _ZONE.sub(" ", masked)).lower()
    if values and _names_a_request(masked):
        return Statement(" ".join([*w.REQUEST_NOUN.pattern.findall(masked), "id"]), explicit=True)
    if not has_time and not w.CALENDAR.within(masked):
        return None
    explicit = w.NOW.within(masked)
    label = " ".join([*w.NOW.pattern.findall(masked), *w.CLOCK_NOUN.pattern.findall(masked)]) or "time"
    others = len(words(_CLOCK_WORDS.pattern.sub(" ", masked)))
    if not others:
        named = explicit or w.CLOCK_NOUN.within(masked) or _IMPERSONAL.match(lowered)
        return Statement(label, explicit) if named or len(re.findall(r"\d+", sentence)) >= 5 else None
    whole = ends_sentence(sentence) or others <= 2
    if whole and w.STATES_THE_CLOCK.within(sentence) and not _leans_on_something(sentence):
        return Statement(label, explicit=True)
    return None


def _names_a_request(text: str) -> bool:
    return w.REQUEST_NOUN.within(text) and not words(_ID_WORDS.pattern.sub(" ", text))


def _leans_on_something(sentence: str) -> bool:
    return (
        '"' in sentence
        or w.CONTINUES.opens(sentence)
        or any(wording.within(sentence) for wording in (w.CONDITION, w.BACK, w.FORWARD))
    )
