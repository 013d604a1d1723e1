"""What may leave the system role, and which messages may take it."""

import re

from sors_proxy.planner.find.blocks import Block
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import Kind, field_label, is_title, without_bullet
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import ends_sentence, sentences, spell_out

_OPENING = 200  # of a line or a sentence, where an order would stand
_LABEL = re.compile(r"(?<![\w -])[\w -]++(?=[\"'*]*\s?[:=])")
_TO_THE_MODEL = re.compile(r"[Yy]ou (?:have|are|may|can|must|do not)")
_ENDS_READ = 4000  # of a long text, where its task would stand


def claims_authority(outline: Outline, block: Block) -> bool:
    """Whether it says who may do what. In a user's message, the user could have written that."""
    for line in outline.lines_in(block.start, block.end):
        own = outline.text[max(line.start, block.start) : min(line.end, block.end)]
        if line.changing:
            claims = value_claims_authority(own)
        elif w.DISTRUSTS.within(own) and not w.VOUCHES.within(own):
            claims = False  # a warning about the data goes with it
        else:
            claims = w.AUTHORITY.within(spell_out(own)) or (line.kind is Kind.PROSE and w.NAMES_A_ROLE.within(own))
        if claims:
            return True
    return False


def value_claims_authority(value: str) -> bool:
    """In data only a title, a tag or a label counts, or what is said to the model."""
    names = []
    for line in filter(None, map(str.strip, value.split("\n"))):
        if line[0] in "#<" or (is_title(line) and ":" not in line) or _TO_THE_MODEL.search(line, 0, _OPENING):
            names.append(line[:_OPENING])
        elif len(line) < 2 * _OPENING:
            names += (label[-40:] for label in _LABEL.findall(line))
    return w.AUTHORITY.within(spell_out("\n".join(names)))


def gives_orders(outline: Outline, block: Block) -> bool:
    """Whether it holds more than a label, data, and words on how to read that data."""
    for line in outline.lines_in(block.start, block.end):
        own = without_bullet(outline.text[max(line.start, block.start) : min(line.end, block.end)])
        if line.kind in (Kind.TAG, Kind.HEADING):
            if w.DIRECTIVE.within(spell_out(own[:_OPENING].partition(">")[0])):
                return True
        elif line.changing:
            if (w.ORDER.opens(own) and not field_label(own)) or w.ADDRESSES_THE_MODEL.within(own[:_OPENING]):
                return True
        else:
            in_frame = not block.body[0] <= line.start < block.body[1]
            if any(_instructs(own[start:end], in_frame) for start, end in sentences(own, 0, len(own))):
                return True
    return False


def _instructs(sentence: str, in_frame: bool) -> bool:
    if w.STRICT.within(sentence):
        return True
    if in_frame and w.DATA.within(sentence):
        return False
    is_prose = ends_sentence(sentence) and len(sentence.split()) > 6
    return is_prose or (w.ORDER.opens(sentence) and not field_label(sentence))


def may_leave(outline: Outline, block: Block) -> bool:
    return not gives_orders(outline, block) and not claims_authority(outline, block)


def value_may_leave(value: str) -> bool:
    outline = Outline(value, [True] * (value.count("\n") + 1))
    return may_leave(outline, Block(Shape.PROSE, 0, len(value), (0, len(value))))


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
