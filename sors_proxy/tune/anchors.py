"""Finds the literal text that marks a block, or an application, in every sample."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from os.path import commonprefix

from sors_proxy.planner.find.cuts import balanced
from sors_proxy.planner.moves.rules import Anchors
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.text.lines import Kind
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.sentences import ends_sentence
from sors_proxy.planner.text.strings import MESSAGE_BREAK, WALL, Span
from sors_proxy.tune.traffic import Texts

# A word with a digit, a path or an address in it may be someone's, even if every sample has it.
_PERSONAL = re.compile(r"\d|@|(?<![<\[])/|\\|~|\w\.\w(?!d\b)")
_WORD = re.compile(r"\s*(?:<[^<>\s]*>|[\u3040-\u9fff：]|[^\s<\u3040-\u9fff：]+|<)")
_TELLING = 20  # characters, from which an anchor is unlikely to turn up in a value
_LONGEST = 160
_MORE_STATIC = 200  # characters, that a block may hold in one sample beyond those in another
LONG_MATCH, _SHORTEST_MATCH = 60, 20


def block_in(text: str, anchors: Anchors) -> Span | None:
    """What a rule with these anchors takes from a text of one or more messages."""
    base = 0
    for message in text.split(MESSAGE_BREAK):
        if span := anchors.locate(message):
            return base + span[0], base + span[1]
        base += len(message) + len(MESSAGE_BREAK)
    return None


def anchors_for(texts: Texts, outline: Outline, span: Span, outside: bool = False) -> Anchors | None:
    """Those that take the most that changes, and a whole block from each sample that has their start."""
    text, static, best = outline.text, outline.static_size(*span), (-1, None)
    found: tuple[int, Anchors | None] = best
    for start, end in product(_starts(texts, outline, span, outside), _ends(texts, outline, span, outside)):
        anchors, taken = Anchors(*start, *end), 0
        if block_in(text, anchors) != span:
            continue
        for sample in (sample for sample in texts.samples if anchors.start in sample):
            block, other = block_in(sample, anchors), texts.outline(sample)
            if (
                block is None
                or (block[0] < block[1] and balanced(other, block) != block)
                or other.static_size(*block) > static + _MORE_STATIC
            ):
                break
            taken += block[1] - block[0]
        else:
            if taken > found[0] and all(block_in(one, anchors) for one in texts.all if anchors.start in one):
                found = taken, anchors
    return found[1]


def own_wording(outline: Outline, texts: Sequence[str]) -> list[str]:
    """Stretches that all of an application's texts have: the long ones from the top, and then the others."""
    text, found = outline.text, []
    for line in outline.lines:
        end = line.start + _LONGEST
        # Not into a block: if the client renames that, its rule must be seen to miss.
        if change := next((one for one in outline.lines_in(line.start, end) if one.changing), None):
            end = max(line.end, text.rfind("\n\n", line.start, change.start))
        shared = _shared_beginning(text[line.start : min(end, line.start + _LONGEST)].partition(WALL)[0], texts)
        found += [stretch.strip() for stretch in _beginnings(shared, _LONGEST, label_ends=False)[-1:]]
        ending = _endings(text[max(0, line.end - _LONGEST) : line.end].rpartition(WALL)[2])[-1:]
        found += [stretch for stretch in ending if all(stretch in one for one in texts)]
    worded = (one for one in dict.fromkeys(found) if len(one) >= _SHORTEST_MATCH or one == text.strip())
    return sorted(worded, key=lambda one: -min(len(one), LONG_MATCH))


def _shared_beginning(text: str, texts: Sequence[str]) -> str:
    for other in texts:
        if text not in other:
            at = other.find(text[:_SHORTEST_MATCH])
            text = commonprefix([text, other[at : at + len(text)]]).rpartition(" ")[0] if at >= 0 else ""  # noqa: RUF071
    return text


def _starts(texts: Texts, outline: Outline, span: Span, outside: bool) -> Iterator[tuple[str, bool]]:
    text, (start, end) = outline.text, span
    if not outside:
        changes = next((line.start - start for line in outline.lines_in(start, end) if line.changing), end)
        yield from ((one, True) for one in _commonest(_beginnings(text[start:end], changes), texts))
    ahead = text[max(outline.message_at(start)[0], start - _LONGEST - 1) : start]
    # What stands ahead of it in only a few samples is a value.
    usual = (one for one in _endings(ahead) if 2 * sum(one in text for text in texts.samples) > len(texts.samples))
    yield from ((one, False) for one in _commonest(list(usual), texts))


def _ends(texts: Texts, outline: Outline, span: Span, outside: bool) -> Iterator[tuple[str, bool]]:
    """A closing mark is the surest end. A last line that only looks static is the least sure."""
    text, (start, end) = outline.text, span
    last, below = outline.lines[outline.index_at(end - 1)], outline.after(end)[0]
    is_closed = any(one.end == end and one.closed for one in outline.around(end - 1, end)) or last.kind is Kind.RULE
    through = [] if outside or (last.changing and not is_closed) else _commonest(_endings(text[start:end]), texts)
    if is_closed or (ends_sentence(last.text) and last.kind is Kind.PROSE):
        yield from ((one, True) for one in through)
    if "\n" not in text[start:end] and last.kind is not Kind.ITEM:  # a line need not depend on what follows it
        yield "\n", False
    behind = text[end : min(outline.message_at(start)[1], end + _LONGEST)]
    changes = 0 if below and below.changing else _LONGEST
    yield from ((one, False) for one in _commonest(_beginnings(behind, changes), texts))
    yield from [("\n\n", False), ("\n", False)] if behind.strip() else [("", False)]
    yield from ((one, True) for one in through)


def _is_personal(word: str, may_be_a_name: bool) -> bool:
    bare = word.strip(" \n,.:")
    return bool(_PERSONAL.search(word)) or (bare[:1].isupper() and (may_be_a_name or w.CALENDAR.is_all_of(bare)))


def _beginnings(text: str, changes: int, label_ends: bool = True) -> list[str]:
    """Ever longer, word by word, up to the first that may be personal or a value. Lines change from `changes` on."""
    found: list[str] = []
    for word in _WORD.finditer(text, 0, _LONGEST):
        follows_a_word = bool(found) and word[0][0] == " " and found[-1][-1].islower()
        is_value = (
            label_ends and bool(found) and found[-1].rstrip("*").endswith((":", "：", "=")) and "\n" not in word[0]
        )
        may_be_a_name = word.start() >= changes and follows_a_word and len(found) > 2
        if _is_personal(word[0], may_be_a_name) or word.end() == _LONGEST or is_value:
            break
        found.append(text[: word.end()])
    return found


def _endings(text: str) -> list[str]:
    tail, found = text[-_LONGEST:], []
    for word in reversed(list(_WORD.finditer(tail))[len(text) >= _LONGEST :]):
        if _is_personal(word[0], False):
            break
        found.append(tail[word.start() :].lstrip())
    return found


def _commonest(growing: list[str], texts: Texts) -> list[str]:
    """Of those that the most samples have: a whole tag, the shortest that is telling, and the longest."""
    worded = [one for one in growing if len(one.strip()) > 2 or one.strip() in "]}"]
    counts = {one: sum(one in text for text in texts.samples) for one in worded}
    telling = [one for one in worded if len(one) >= _TELLING and re.search(r"[^\W_]", one)] or worded[-1:]
    most = max((counts[one] for one in worded if re.search(r"[^\W_]{4}", one)), default=max(counts.values(), default=0))
    common = [one for one in worded if counts[one] >= most]
    tags = [one for one in common[:1] if one.strip().startswith("<") and one.strip().endswith(">")]
    return list(dict.fromkeys([*tags, *[one for one in telling if one in common][:1], *common[-1:]]))
