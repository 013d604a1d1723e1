"""The kinds of text that Sors moves unasked: clocks, request ids, and data whose label says that it is background."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sors_proxy.planner.find.blocks import LITTLE, Block
from sors_proxy.planner.safety import roles
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.clocks import LONGEST, Statement, statement
from sors_proxy.planner.safety.pointers import leans_back
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.lines import Kind, field_label, is_numbered, without_bullet
from sors_proxy.planner.text.outline import Outline, first_sentence
from sors_proxy.planner.text.prompt import Content
from sors_proxy.planner.text.sentences import is_lead_in, spell_out, words

_FIELD_BREAK = re.compile(r" \| |, (?=[\"'])")
_PUNCTUATION_ONLY = re.compile(r"[\W_]*|(?:```|~~~)\w*|</?[\w.:-]+>")
_LOOKS_TIMED = re.compile(r"\d[:/.-]\d|\d, 20\d\d|\d[年년]|oday|urrent")
_LABELLED_JSON = re.compile(r"([^\n:：]{1,40})[:：] ?[{\[].*[}\]]")
_LOOKS_LIKE_A_HEADER = re.compile(
    r"[:=/.\-年년,](?:(?<=\d:)\d\d|(?<=\d[/.-])\d\d?[/.-]\d|(?<=\d[年년])|(?<=\d,) 20\d\d"
    r"|(?<=[Ii][Dd][:=])|(?<=[Dd]ate:)|(?<=stamp:))"
)
_CLOSING_TAG = re.compile(r"</([\w.:-]{1,40})>")
_LONGEST_FIELD = 160
_SHORT_LABEL = 6  # words


class WordCues:
    """What widening needs to know of words."""

    def announces(self, sentence: str) -> bool:
        return w.FORWARD.within(sentence) and not w.RULES_BELOW.within(sentence)

    def shares_subject(self, sentence: str, following: str) -> bool:
        return w.DATA.within(sentence) or w.PRONOUN.opens(following) or w.DEMONSTRATIVE.opens(following)

    def is_note(self, paragraph: str) -> bool:
        return w.NOTE.opens(paragraph) and w.DATA.within(paragraph[:60]) and w.HOW_TO_READ.within(paragraph)

    def points_back(self, paragraph: str) -> bool:
        return self.is_note(paragraph) or leans_back(first_sentence(paragraph), None) is not None

    def is_clock(self, line: str) -> bool:
        return statement(line) is not None


CUES = WordCues()


class Allowed(NamedTuple):
    """A block's entry in the allow list."""

    content: Content
    clock: Statement | None = None  # what it states, if nothing else
    must_advance: bool = False  # its label does not say that its time is the present


def look_up(outline: Outline, block: Block) -> Allowed | None:
    if clock := clock_in(outline, block):
        return Allowed(Content.ID if clock.is_id else Content.CLOCK, clock, not clock.explicit)
    if block.shape is Shape.SENTENCE or block.shares_lead_in:
        return None
    if is_background(outline, block):
        allowed = Allowed(Content.DATA)
    elif among := clock_among_fields(outline, block):
        allowed = Allowed(Content.FIELDS, None, not among.explicit)
    else:
        return None
    return None if block.shape is Shape.SECTION and roles.gives_orders(outline, block) else allowed


def clock_in(outline: Outline, block: Block) -> Statement | None:
    """What the block states, if that is only a clock or an id. Several lines of them are fields instead."""
    if block.end - block.start > LONGEST or block.shape in (Shape.FENCE, Shape.BRACKETS):
        return None
    if block.shape is Shape.LIST and "\n" in outline.text[slice(*block.body)]:
        return None
    return statement(outline.text[block.start : block.end])


def may_hold_a_header(text: str) -> bool:
    """A cheap test, for a user's text: it has a time or an id near its beginning, or an element of background."""
    if _LOOKS_LIKE_A_HEADER.search(text, 0, 2 * LITTLE) is not None:
        return True
    names = set(_CLOSING_TAG.findall(text, 0, 20 * LITTLE))
    return any(w.BACKGROUND.within(name) or w.CLOCK_NOUN.within(name) for name in map(spell_out, names))


def clock_sentences(outline: Outline, index: int) -> Iterator[Block]:
    """The sentences of a changing line that state a clock or an id. A bullet counts only as a whole."""
    line = outline.lines[index]
    if line.kind in (Kind.ROW, Kind.HEADING) or is_numbered(line) or len(line.text) > 100 * LONGEST:
        return
    if len(line.text) > LONGEST and not _LOOKS_TIMED.search(line.text):  # as most lines of an embedded file
        return
    for start, end in [(line.start, line.end)] if line.kind is Kind.ITEM else outline.sentences_at(index):
        if statement(outline.text[start:end]):
            yield Block(Shape.SENTENCE, start, end, (start, end))


def label_of(block: Block, text: str) -> str:
    """A paragraph may carry its label on its own first line."""
    own = field_label(text[block.start : block.start + 100]) if block.shape is Shape.PROSE else None
    lead_in = "" if block.lead_in_is_a_guess else block.lead_in
    return " ".join(filter(None, (lead_in, spell_out(block.name), own if not lead_in else ""))).strip()


def is_background(outline: Outline, block: Block) -> bool:
    name = spell_out(block.name.partition(":")[0])
    lead_in = "" if block.lead_in_is_a_guess else block.lead_in
    # Nothing marks where open prose ends, so a long stretch could be another application's instructions.
    is_open = block.shape is Shape.PROSE
    if (
        is_open
        and (not lead_in or block.end - block.start > LITTLE)
        and not w.REFERENCE.within(label := label_of(block, outline.text))
    ):
        return False
    if is_open and not lead_in:
        name = label
    if (
        block.shape is Shape.LIST
        and not (name or lead_in)
        and (json := _LABELLED_JSON.fullmatch(outline.text, block.start, block.end))
    ):
        name = spell_out(json[1])
    names = [label for label in (name, lead_in) if len(words(label)) <= _SHORT_LABEL]
    if any(_is_foreground(label) for label in names) or block.lead_in_is_a_guess:
        return False
    if len(words(lead_in)) <= 2 * _SHORT_LABEL and w.QUALIFIES.within(lead_in):
        return False
    if w.EXAMPLE.within(lead_in) or w.CONDITION.opens(lead_in) or w.WORK.opens(lead_in):
        return False
    if block.shape is Shape.ELEMENT and name.lower() == "user" and "<assistant" in outline.text.lower():
        return False
    if lead_in and name and (w.WHILE.opens(lead_in) or not (w.DATA.within(lead_in) or w.FORWARD.within(lead_in))):
        return False  # its lead-in says when or to what it applies
    return w.BACKGROUND.within(name) or w.BACKGROUND.within(lead_in)


def _is_foreground(label: str) -> bool:
    if w.DIRECTIVE.within(label) or w.UNTRUSTED.within(label):
        return True
    # "Memories from previous chats" are still memories.
    return w.FOREGROUND.within(label) and not (len(words(label)) > 3 and w.BACKGROUND.opens(label))


def clock_among_fields(outline: Outline, block: Block) -> Statement | None:
    """The plainest clock or id of a block that is nothing but fields. The head of a mail is part of the mail."""
    label = f"{block.lead_in} {spell_out(block.name)}"
    if (
        block.shape in (Shape.PROSE, Shape.RULED)
        or block.lead_in_is_a_guess
        or block.body[1] - block.body[0] > 20 * _LONGEST_FIELD
    ):
        return None
    if w.RECORD.within(label) or _is_foreground(label) or w.CONDITION.opens(label):
        return None
    found: list[Statement] = []
    for line in outline.text[slice(*block.body)].split("\n"):
        for part in _FIELD_BREAK.split(without_bullet(line.strip())):
            if _PUNCTUATION_ONLY.fullmatch(part):
                continue
            field = re.sub(r"[\"'{}]", "", part).rstrip(",")
            name = field_label(field) or ""
            if len(field) > _LONGEST_FIELD or w.MAIL_LABEL.is_all_of(name) or w.DIALOGUE_LABEL.is_all_of(name):
                return None
            said = statement(field)
            if not name and not said and not is_lead_in(field):
                return None
            found += [said] if said and (said.explicit or w.CLOCK_NOUN.within(said.label)) else []
    return max(found, key=lambda said: said.explicit, default=None)
