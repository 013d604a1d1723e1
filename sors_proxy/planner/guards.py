"""Refuses a move that could change what a prompt means."""

import re
from bisect import bisect_left
from functools import cached_property

from sors_proxy.planner import wordings as w
from sors_proxy.planner.blocks import PLAIN_HEADING, Block, Kind, field_label
from sors_proxy.planner.candidates import Candidate, Shape, field_lines
from sors_proxy.planner.outline import Outline
from sors_proxy.planner.prompt import Span
from sors_proxy.planner.reasons import Reason
from sors_proxy.planner.sentences import ends_sentence, is_lead_in, sentences, spell_out, words
from sors_proxy.planner.statements import statement
from sors_proxy.planner.tables import Table

_REACH = 400  # how much of a neighbouring sentence is read
_NEAR = 40  # how close a noun must be to a pointer
_CLOSE = 150  # a pointer this soon behind a slot means the slot, even across a heading
_VAGUELY_ABOVE = w.GIVEN_ABOVE | w.Wording("the above(?=[.,;:]| is| are| to| in| and)")
_CLOSING_PRONOUN = w.Wording("(?:it|them|him|her)(?=[.!,;]), (?:in|inside|from|within|of|with|on) (?:it|them)")
_NOT_A_SPEAKER = w.DIRECTIVE | w.REFERENCE
_FAR_WORDINGS = w.BACK | w.PLACE_IN_PROMPT | w.OVERRIDE | w.SCOPE | w.COUNT
_CLOCK_NAMES = w.CLOCK_NOUN | w.DATA_NOUN
_ID_NAMES = w.REQUEST_NOUN | w.DATA_NOUN | w.Wording("ids?, identifier")
_CONTAINER_NAMES = w.DATA_NOUN | w.REFERENCE | w.Wording("list, table, json, block, section, text, items?, code")
_COUNTED_BLOCK = w.Wording("section, paragraph, block, list, table, abschnitt, 段")
_NOT_A_NOUN = w.Wording("""
    is, are, was, were, has, have, must, should, may, can, will, means, to, for, when\\w*, as, in, if, with, and,
    only""")
_COMMON = w.CLOCK_FILLER | w.FORWARD | w.INSTRUCTS | w.Wording("about, from, with, this, these, are, what, know")


def is_self_contained(text: str) -> bool:
    """A slot's own words must not lean on what comes before it, or announce what comes behind."""
    opening = text[:_REACH].lstrip().partition("\n")[0]
    return not (
        w.CONTINUES.opens(opening)
        or w.STEP.opens(opening)
        or w.CONDITION.opens(opening)
        or w.UNTRUSTED.within(spell_out(opening))
        or w.RULES_BELOW.within(opening)
        or w.RULES_BELOW.within(text[-_REACH:].rpartition("\n")[2])
        or (is_lead_in(opening) and w.BACK.within(opening))
    )


def counts_siblings(text: str) -> bool:
    return w.COUNT.within(text) or w.RANKING.within(text) or w.OVERRIDE.within(text)


def asks_for_work(text: str) -> bool:
    """Whether it says that some text is to be translated, edited or reviewed."""
    return w.WORK_ANYWHERE.within(text) or any(
        w.WORK.opens(text[start:end].removeprefix(field_label(text[start:end]) or "").lstrip(":： "))
        for line in re.finditer(r"\S.*", text)
        for start, end in sentences(text, *line.span())
    )


def is_metadata(text: str, candidate: Candidate) -> bool:
    """Times and ids, perhaps with short fields beside them. The head of a mail is part of the mail."""
    if candidate.shape is Shape.STATEMENT:
        return True
    lines = field_lines(text, candidate)
    return (
        candidate.shape is Shape.FIELDS
        and any(statement(part.strip()) for _, line in lines for part in line.split("|"))
        and not any(w.MAIL_LABEL.is_all_of(label) or len(line) > 120 for label, line in lines)
    )


class Guards:
    """Judges the candidates of one text. `verdicts` remembers which atoms hold no wording of interest."""

    def __init__(self, outline: Outline, verdicts: Table[bool]) -> None:
        self.outline, self.text, self.blocks = outline, outline.text, outline.blocks
        self._verdicts = verdicts
        self.mere_data: set[bytes] = set()  # what changes inside slots: its wordings are not the author's

    def refusal(self, slot: Candidate, landing: int) -> Reason | None:
        if is_ambiguous(slot):
            return Reason.NOT_SELF_CONTAINED
        if self._in_code(slot):
            return Reason.INSIDE_CODE
        before, after, heading_between = self._sentence_before(slot), *self._sentence_after(slot)
        if self._in_sequence(slot, before, after):
            return Reason.PINNED_BY_SEQUENCE
        if self.belongs_to_its_place(slot) or not is_self_contained(self.text[slot.start : slot.end]):
            return Reason.NOT_SELF_CONTAINED
        if self._announces(before, slot) or (not heading_between and self._points_back(after, slot)):
            return Reason.PINNED_BY_REFERENCE
        return self._far_refusal(slot, landing)

    def end_of_system_text(self) -> int:
        """Where moved text lands: the end, unless the end is an opening that would swallow it."""
        blocks, landing = self.blocks, len(self.text)
        index = len(blocks) - 1
        if blocks and blocks[-1].kind is Kind.UNCLOSED:
            landing, index = blocks[-1].start, index - 1
        while index >= 0 and self._awaits_content(blocks[index]):
            landing, index = self._last_sentence(blocks[index])[0], index - 1
        # Text to be translated or copied runs on to the end, and has no closing mark.
        while index >= 0 and blocks[index].kind in (Kind.PROSE, Kind.FIELDS):
            for start, end in blocks[index].lines:
                line = self.text[max(start, end - _REACH) : end]
                if is_lead_in(line) and (asks_for_work(line) or w.VERBATIM.within(line)):
                    landing = min(landing, start)
            index -= 1
        scopes = (start for start, found in self._far_wordings if w.SCOPE.is_all_of(found))
        return min([landing, *(self._block_at(start).start for start in scopes)])

    def belongs_to_its_place(self, slot: Candidate) -> bool:
        """Whether a heading, a label or a neighbour says what the slot is."""
        block = self.blocks[slot.first]
        explicit = _is_explicit(slot)
        if is_ambiguous(slot):
            return True
        if slot.shape is Shape.SECTION:
            return w.DIRECTIVE.within(slot.label) and not w.REFERENCE.within(slot.label)
        heading = self._heading_over(slot.first)
        if heading is not None and w.EXAMPLE.within(self.blocks[heading].opening):
            return True
        if any(self._is_dialogue(index) for index in (slot.first - 1, slot.first, slot.last + 1)):
            return True
        if self._continues_as_prose(slot) or self._has_a_postscript(slot):
            return True
        before = self._sentence_before(slot)
        label, opens_text = self._label_over(slot)
        if slot.shape is Shape.STATEMENT:
            after, _ = self._sentence_after(slot)
            if not ends_sentence(self.text[slot.end - 3 : slot.end]) and after[:1].islower() and not field_label(after):
                return True
            if explicit:
                return is_lead_in(before) and (w.RECORD.within(before) or w.VERBATIM.within(before))
            among_fields = block.kind is Kind.FIELDS and not all(statement(self.text[a:b]) for a, b in block.lines)
            if among_fields or w.GREETING.opens(after) or w.RECORD.within(label or before):
                return True
            return bool(label) and not (opens_text or w.AMBIENT.within(label))
        if slot.shape is Shape.CONTAINER and not slot.introduced and block.kind is Kind.FENCE and before:
            return True
        if not label or (slot.introduced and not w.RECORD.within(label) and self._opens_after_prose(slot)):
            return False
        under_title = opens_text and heading == self.outline.title and self.blocks[0].level == 1
        return w.RECORD.within(label) or not (under_title or (explicit and opens_text))

    def _has_a_postscript(self, slot: Candidate) -> bool:
        """A unit in brackets, a footnote, or the rest of its sentence comes behind it."""
        if slot.shape in (Shape.STATEMENT, Shape.SECTION, Shape.ELEMENT) or _is_explicit(slot):
            return False
        after, _ = self._sentence_after(slot)
        marked = (
            self.text[slot.end - 1] in "*†‡" and self.text[slot.end - 2] != "*" and after[:1] == self.text[slot.end - 1]
        )
        return marked or after.startswith(("(", "（")) or (after[:1].islower() and not field_label(after))

    def _continues_as_prose(self, slot: Candidate) -> bool:
        """In a transcript, a short turn looks like a field and a long one like prose."""
        if self.blocks[slot.last].kind is not Kind.FIELDS or _is_explicit(slot):
            return False
        neighbours = (self.blocks[i] for i in (slot.first - 1, slot.last + 1) if 0 <= i < len(self.blocks))
        labels = (field_label(block.opening) for block in neighbours if block.kind is Kind.PROSE)
        return any(label and " " not in label and not _NOT_A_SPEAKER.is_all_of(label) for label in labels)

    def _opens_after_prose(self, slot: Candidate) -> bool:
        return slot.start > self.blocks[slot.first].start or self.blocks[slot.first - 1].kind is not Kind.HEADING

    def _label_over(self, slot: Candidate) -> tuple[str, bool]:
        """The lead-in or heading close above a slot, and whether that opens the text."""
        before = self._sentence_before(slot)
        if is_lead_in(before):
            return before, self.text[: slot.start].strip() == before if slot.start < _REACH else False
        heading = self._heading_over(slot.first)
        if heading is None or slot.start - self.blocks[heading].end > 200:
            return "", False
        close = slot.first - heading <= 1 or (slot.shape is Shape.FIELDS and slot.first - heading <= 2)
        label = self.blocks[heading].opening
        return (label, heading == 0) if close or w.RECORD.within(label) else ("", False)

    def _heading_over(self, index: int) -> int | None:
        position = bisect_left(self.outline.headings, index)
        return self.outline.headings[position - 1] if position else None

    def _is_dialogue(self, index: int) -> bool:
        if not 0 <= index < len(self.blocks) or self.blocks[index].kind is not Kind.FIELDS:
            return False
        labels = [field_label(self.text[start:end].strip()) or "" for start, end in self.blocks[index].lines]
        return sum(map(w.DIALOGUE_LABEL.is_all_of, labels)) > 0 and index + 1 < len(self.blocks)

    def _in_code(self, slot: Candidate) -> bool:
        if slot.shape is Shape.ELEMENT or self.blocks[slot.last].kind is Kind.FENCE:
            return False
        own = self.blocks[slot.first : slot.last + 1] if slot.shape is Shape.SECTION else []
        neighbours = [self.blocks[i] for i in (slot.first - 1, slot.last + 1) if 0 <= i < len(self.blocks)]
        holder = self.blocks[slot.first]
        if slot.shape is Shape.STATEMENT and holder.kind is Kind.PROSE and holder.start < slot.start:
            neighbours.append(holder)
        return any(block.is_code for block in neighbours) or any(b.is_code and b.kind is Kind.PROSE for b in own)

    def _in_sequence(self, slot: Candidate, before: str, after: str) -> bool:
        below = self.blocks[slot.last + 1] if slot.last + 1 < len(self.blocks) else None
        if below is not None and below.kind is Kind.HEADING and slot.end == self.blocks[slot.last].end:
            after = below.opening if w.STEP.opens(below.opening) and not _is_explicit(slot) else ""
        if w.CONTINUES.opens(after):
            return True
        if _is_explicit(slot):
            return False
        heading = self._heading_over(slot.first + (slot.shape is Shape.SECTION))
        above = self.blocks[slot.first - 1].opening if slot.first and slot.shape is not Shape.SECTION else ""
        title = self.blocks[heading].opening if heading is not None else ""
        # A numbered chapter is not a step, so what has a label of its own may leave it.
        labelled = slot.shape is Shape.ELEMENT or (slot.introduced and slot.shape is not Shape.SECTION)
        return (
            (w.STEP.opens(title) and not (labelled and title.lstrip("#* ")[:1].isdigit()))
            or (w.STEP.opens(above) and self.blocks[slot.first - 1].kind is not Kind.LIST)
            or (w.CONDITION.opens(before) and not slot.introduced and slot.shape is not Shape.ELEMENT)
        )

    def _announces(self, before: str, slot: Candidate) -> bool:
        """Whether text that stays behind says that the slot comes next."""
        if slot.shape is Shape.SECTION or slot.first == 0 == slot.start:
            return False
        if slot.shape is Shape.STATEMENT or _is_explicit(slot):
            return any(self._names(window, slot) for window in _around(w.FORWARD, before))
        if any(self._names(window, slot) for window in _around(w.NEXT, before)):
            return True
        holder = self.blocks[slot.first]
        above = holder if slot.start > holder.start else self.blocks[slot.first - 1]
        paragraph = self.text[max(above.start, slot.start - _REACH) : slot.start] if above.kind is Kind.PROSE else ""
        if w.FORWARD.within(before) and not slot.introduced and not w.RULES_BELOW.within(before):
            return True
        # "Below" stays true of text that moves down. "The following" does not, unless its lead-in moves along.
        return not slot.introduced and any(self._names(window, slot) for window in _around(w.FORWARD, paragraph))

    def _points_back(self, sentence: str, slot: Candidate) -> bool:
        if w.BACK.within(sentence):
            return True
        opening = words(sentence[:80])[:5]
        for index, word in enumerate(opening):
            if w.DEMONSTRATIVE.is_all_of(word) and (word != "that" or index < 2):
                noun = " ".join(opening[index + 1 : index + 3])
                if not noun or _NOT_A_NOUN.opens(noun) or self._names(noun, slot):
                    return True
                return slot.shape is not Shape.STATEMENT and not _is_explicit(slot) and not w.STANDING_NOUN.within(noun)
        if slot.shape is Shape.STATEMENT or _is_explicit(slot):
            # A clock is no "he" or "they".
            about_a_person = _PERSON.is_all_of(opening[0]) if opening else False
            return (w.PRONOUN.opens(sentence) and not about_a_person and not statement(sentence)) or (
                "it" in opening[1:3] and w.OBJECT_PRONOUN.within(" ".join(opening[:3]))
            )
        return (
            w.PRONOUN.opens(sentence)
            or w.OBJECT_PRONOUN.within(" ".join(opening[:4]))
            or _CLOSING_PRONOUN.within(sentence[:120])
        )

    def _names(self, passage: str, slot: Candidate) -> bool:
        own = {word.rstrip("s") for word in words(slot.label) if not _COMMON.is_all_of(word)}
        if slot.shape is Shape.FIELDS:
            own |= {word.rstrip("s") for label, _ in field_lines(self.text, slot) for word in words(label)}
        lowered = passage.lower()
        if any(word in lowered for word in own if not word.isascii()) or own & {x.rstrip("s") for x in words(passage)}:
            return True
        if slot.shape is Shape.STATEMENT:
            return (_ID_NAMES if slot.label.endswith("id") else _CLOCK_NAMES).within(passage)
        return (w.DATA_NOUN if slot.shape is Shape.FIELDS else _CONTAINER_NAMES).within(passage)

    def _far_refusal(self, slot: Candidate, landing: int) -> Reason | None:
        is_rule = slot.shape is not Shape.STATEMENT and not _is_explicit(slot)
        for start, found in self._far_wordings:
            if slot.start <= start < slot.end:
                continue
            window = self.text[max(0, start - _NEAR) : start + len(found) + _NEAR]
            if w.PLACE_IN_PROMPT.is_all_of(found):
                return Reason.PINNED_BY_REFERENCE
            if is_rule and w.OVERRIDE.is_all_of(found):
                return Reason.PINNED_BY_SEQUENCE
            if (
                is_rule
                and w.COUNT.is_all_of(found)
                and _COUNTED_BLOCK.pattern.search(self.text, start, start + len(found))
            ):
                return Reason.PINNED_BY_COUNT
            if slot.end <= start < landing and w.BACK.is_all_of(found):
                beside = self.text[max(0, start - 24) : start + len(found) + 16]
                elsewhere = w.STANDING_NOUN.within(beside[:24].rpartition("\n")[2] + beside[24:].partition("\n")[0])
                vague = is_rule and _VAGUELY_ABOVE.within(window)
                if is_rule and w.OVERRULES.within(window):
                    return Reason.PINNED_BY_SEQUENCE
                if ((vague or start - slot.end < _CLOSE) and not elsewhere) or self._names(window, slot):
                    return Reason.PINNED_BY_REFERENCE
        return None

    @cached_property
    def _far_wordings(self) -> list[tuple[int, str]]:
        """Each wording that can bear on a slot anywhere in the text, with its offset."""
        found: list[tuple[int, str]] = []
        for atom in self.outline.atoms:
            if atom.print in self.mere_data or self._verdicts.get(atom.print) is False:
                continue
            lowered = self.text[atom.start : atom.end].lower()
            here = [
                (atom.start + match.start(), match[0]) for match in _FAR_WORDINGS.pattern_for(lowered).finditer(lowered)
            ]
            self._verdicts.put(atom.print, bool(here))
            found += here
        return found

    def _awaits_content(self, block: Block) -> bool:
        if block.kind is Kind.HEADING:
            return True
        if block.kind is not Kind.PROSE:
            return False
        sentence = self.text[slice(*self._last_sentence(block))]
        return is_lead_in(sentence) or (len(sentence) < 120 and _NEXT_COMES.within(sentence))

    def _last_sentence(self, block: Block) -> Span:
        return sentences(self.text, *block.lines[-1])[-1] if block.lines else (block.start, block.end)

    def _block_at(self, offset: int) -> Block:
        return self.blocks[max(bisect_left(self.blocks, offset + 1, key=lambda block: block.start) - 1, 0)]

    def _sentence_before(self, slot: Candidate) -> str:
        index = slot.first if slot.start > self.blocks[slot.first].start else slot.first - 1
        if index < 0 or not self.blocks[index].lines:
            return ""
        lines = self.blocks[index].lines
        start, end = lines[bisect_left(lines, (slot.start,)) - 1]
        end = min(end, slot.start)
        return self.text[slice(*sentences(self.text, max(start, end - _REACH), end)[-1])].strip()

    def _sentence_after(self, slot: Candidate) -> tuple[str, bool]:
        """The next sentence, and whether it is a heading, which starts a new subject."""
        index = slot.last if slot.end < self.blocks[slot.last].end else slot.last + 1
        while index < len(self.blocks) and self.blocks[index].kind is Kind.RULE:
            index += 1
        if index == len(self.blocks):
            return "", False
        block = self.blocks[index]
        if not block.lines:
            sure_heading = block.kind is Kind.HEADING and block.level < PLAIN_HEADING
            return block.opening[:_REACH] if block.kind in (Kind.HEADING, Kind.LIST) else "", sure_heading
        start, end = block.lines[bisect_left(block.lines, slot.end + 1, key=lambda line: line[1])]
        start = max(start, slot.end)
        return self.text[slice(*sentences(self.text, start, min(end, start + _REACH))[0])].strip(), False


_PERSON = w.Wording("they, their, he, she, his, her, er, sie, ils?, elles?")
_NEXT_COMES = w.Wording("follows, (?:is|are|begins|starts|comes) (?:below|next|now|here), 如下, 以下の通り")


def is_ambiguous(slot: Candidate) -> bool:
    """Only its place tells it from another with the same label."""
    return slot.repeated and not _is_explicit(slot)


def _is_explicit(slot: Candidate) -> bool:
    """A clock or an id that means the same wherever it stands."""
    return slot.introduced and slot.shape in (Shape.STATEMENT, Shape.FIELDS)


def _around(wording: w.Wording, text: str) -> list[str]:
    return [text[max(0, m.start() - _NEAR // 2) : m.end() + _NEAR // 2] for m in wording.pattern.finditer(text.lower())]
