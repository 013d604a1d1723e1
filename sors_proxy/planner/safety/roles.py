"""What may leave the system role, and which messages may take it."""

import re

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.allow_list import is_about_data
from sors_proxy.planner.text.lines import Kind, field_label, without_bullet
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import ends_sentence, sentences, spell_out
from sors_proxy.planner.text.units import Unit

_OPENING = 200  # of a line or a sentence, where an order would stand
_ENDS_READ = 4000  # of a long text, where its task would stand


def claims_authority(outline: Outline, unit: Unit) -> bool:
    """Whether it says who may do what. In a user's message, the user could have written that."""
    for line in outline.lines_in(unit.start, unit.end):
        own = outline.text[max(line.start, unit.start) : min(line.end, unit.end)]
        if line.changing and line.kind is not Kind.TAG:
            own = " ".join(re.findall(r"[\w -]{1,40}(?=[\"']?\s?[:=])", own[:_OPENING])) if len(own) < 400 else ""
        if not line.changing and w.DISTRUSTS.within(own) and not w.VOUCHES.within(own):
            continue  # a warning about the data goes with it
        if w.AUTHORITY.within(spell_out(own[:_OPENING] if line.changing else own)):
            return True
        if line.kind is Kind.PROSE and not line.changing and w.NAMES_A_ROLE.within(own):
            return True
    return False


def gives_orders(outline: Outline, unit: Unit) -> bool:
    """Whether it holds more than a label, data, and words on how to read that data."""
    for line in outline.lines_in(unit.start, unit.end):
        own = without_bullet(outline.text[max(line.start, unit.start) : min(line.end, unit.end)])
        if line.kind in (Kind.TAG, Kind.HEADING):
            if w.DIRECTIVE.within(spell_out(own[:_OPENING].partition(">")[0])):
                return True
        elif line.changing:
            if (w.ORDER.opens(own) and not field_label(own)) or w.ADDRESSES_THE_MODEL.within(own[:_OPENING]):
                return True
        else:
            in_frame = not unit.body[0] <= line.start < unit.body[1]
            if any(_instructs(own[start:end], in_frame) for start, end in sentences(own, 0, len(own))):
                return True
    return False


def _instructs(sentence: str, in_frame: bool) -> bool:
    if w.STRICT.within(sentence):
        return True
    if in_frame and is_about_data(sentence):
        return False
    is_prose = ends_sentence(sentence) and len(sentence.split()) > 6
    return is_prose or (w.ORDER.opens(sentence) and not field_label(sentence))


def may_leave(outline: Outline, unit: Unit) -> bool:
    return not gives_orders(outline, unit) and not claims_authority(outline, unit)


def works_on_messages(system_text: str) -> bool:
    """Whether a value put into a user's message would be translated or edited with it."""
    return any(w.WORKS_ON_MESSAGES.within(line) for line in _ends(system_text).split("\n"))


def asks_for_work(text: str) -> bool:
    """Whether it says that some text is to be translated, edited or reviewed."""
    text = _ends(text)
    return w.WORK_ANYWHERE.within(text) or any(
        w.WORK.opens(text[start:end].removeprefix(field_label(text[start:end]) or "").lstrip(":： "))
        for line in re.finditer(r"\S.*", text)
        for start, end in sentences(text, *line.span())
    )


def _ends(text: str) -> str:
    return text if len(text) < 2 * _ENDS_READ else f"{text[:_ENDS_READ]}\n{text[-_ENDS_READ:]}"
