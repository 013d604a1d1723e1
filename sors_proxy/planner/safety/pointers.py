"""Words that point at other text: from the next sentence, or from far away."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.clocks import Statement, statement
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.lines import field_label
from sors_proxy.planner.text.sentences import is_lead_in, words

_SHORT = 70  # late in a longer sentence, a pronoun has its noun in that sentence
_FAR = w.BACK | w.PLACE_IN_PROMPT | w.OVERRIDE | w.SCOPE | w.COUNTS_BLOCKS
_NEAR = 30  # how close a noun must be to its pointer
_PIECE = 4000  # of a line, searched at a time, so that a thread that plans lets others run


class Pointer(NamedTuple):
    """A wording that can bear on a block anywhere in the text."""

    start: int
    words: str
    context: str


def find_pointers(text: str, offset: int = 0) -> Iterator[Pointer]:
    for at in range(0, len(text), _PIECE):
        piece = text[at : at + _PIECE + 100]
        for found in _FAR.matches(piece):
            ahead = re.split(r"[.!?。\n]", piece[max(0, found.start() - _NEAR) : found.start()])[-1]
            behind = re.split(r"[.!?。\n]", piece[found.end() : found.end() + _NEAR])[0]
            yield Pointer(offset + at + found.start(), found[0], f"{ahead}{found[0]}{behind}")


def pins(pointer: Pointer, clock: Statement | None, crossed: bool) -> Reason | None:
    """Whether a pointer far from a block forbids its move."""
    if w.PLACE_IN_PROMPT.is_all_of(pointer.words):
        return Reason.PINNED_BY_REFERENCE
    if w.SCOPE.is_all_of(pointer.words):
        return Reason.PINNED_BY_SCOPE if crossed else None
    if w.BACK.is_all_of(pointer.words):
        if clock is not None:
            return Reason.PINNED_BY_REFERENCE if crossed and names_clock(pointer.context, clock) else None
        if w.OVERRULES.within(pointer.context):
            return Reason.PINNED_BY_SEQUENCE if crossed else None
        elsewhere = w.STANDING_ABOVE.within(pointer.context)
        return Reason.PINNED_BY_REFERENCE if crossed and not elsewhere else None
    if clock is not None:
        return None
    return Reason.PINNED_BY_SEQUENCE if w.OVERRIDE.is_all_of(pointer.words) else Reason.PINNED_BY_COUNT


def leans_back(sentence: str, clock: Statement | None) -> Reason | None:
    """Why a sentence needs what comes just before it: a clock, or else data."""
    if w.CONTINUES.opens(sentence):
        return Reason.PINNED_BY_SEQUENCE
    if w.CAPTION.opens(sentence) or sentence.startswith(("^", "↑", "☝", "⬆")):
        return Reason.PINNED_BY_REFERENCE
    is_field = field_label(sentence) is not None
    runs_on = sentence[:1].islower() and not is_field
    if runs_on or (sentence.startswith(("(", "（", "* ", "†")) and not (clock and clock.explicit)):
        return Reason.NOT_SELF_CONTAINED
    if statement(sentence):
        return None
    if clock is None:
        points = w.PRONOUN.opens(sentence) or w.OBJECT_PRONOUN.within(
            sentence if len(sentence) < _SHORT else sentence[: _SHORT // 2]
        )
    else:  # a clock is no "he" or "they"
        points = (w.PRONOUN.opens(sentence) and not w.PERSON.opens(sentence)) or "it" in words(sentence[:40])[1:3]
    for found in w.DEMONSTRATIVE.matches(sentence):
        noun = " ".join(sentence[found.end() : found.end() + 40].split()[:2])
        if clock is None:
            points = points or not w.STANDING_NOUN.within(noun)
        else:
            bare = not words(noun) or words(noun)[0] in w.FUNCTION_WORDS or words(noun)[0] == "is"
            points = points or names_clock(noun, clock) or (bare and found.start() < 20)
    return Reason.PINNED_BY_REFERENCE if points or w.BACK.within(sentence) else None


def leans_forward(sentence: str, clock: Statement | None) -> Reason | None:
    """Why a sentence that stays needs what comes just behind it."""
    if w.QUOTES.within(sentence[-20:]):
        return Reason.NOT_SELF_CONTAINED
    if clock is not None and clock.explicit:
        announced = w.FORWARD.within(sentence) and names_clock(sentence, clock)
        owned = is_lead_in(sentence) and any(
            wording.within(sentence) for wording in (w.RECORD, w.VERBATIM, w.CONDITION, w.WORK)
        )
        return Reason.PINNED_BY_REFERENCE if announced or owned else None
    if w.CONDITION.opens(sentence) and len(sentence) < 100:
        return Reason.PINNED_BY_SEQUENCE
    if w.FORWARD.within(sentence) and not w.RULES_BELOW.within(sentence):
        return Reason.PINNED_BY_REFERENCE
    return Reason.NOT_SELF_CONTAINED if is_lead_in(sentence) or sentence.endswith(("?", "？")) else None


def names_clock(passage: str, clock: Statement) -> bool:
    return (w.ID_NAME if clock.is_id else w.CLOCK_NOUN).within(passage)
