"""Finds the literal anchors that mark a block in every text, from words that all of them share."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from sors_proxy.planner.moves.rules import Anchors
from sors_proxy.planner.safety import words as w
from sors_proxy.planner.safety.clocks import statement
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.strings import WALL, Span, escape, unescape

# A word with a digit, a path or an address in it may be someone's, even if the whole log has it.
_PERSONAL = re.compile(r"\d|@|(?<![<\[])/|\\|~|\w\.\w")
_WORD = re.compile(r"\s*(?:<[^<>\s]*>|[\u3040-\u9fff]|[^\s<\u3040-\u9fff]+|<)")
_TELLING = 20  # characters, from which an anchor is unlikely to turn up in a value
_LONGEST = 120
_LEAST_SHARE = 0.5  # of the texts that must have a block


def anchors_for(outline: Outline, span: Span, texts: Sequence[str], inner: bool = False) -> Iterator[Anchors]:
    """The plainest first. With `inner`, only anchors that lie outside the block."""
    text, (start, end) = outline.text, span
    first, last = outline.message_at(start)
    block = text[start:end]
    starts = [(anchor, True) for anchor in _shared(_beginnings(block, _changes(outline, start)), texts) if not inner]
    starts += [(anchor, False) for anchor in _shared(_endings(text[max(first, start - 400) : start]), texts)]
    for opening, holds_start in starts:
        holders = [other for other in texts if opening in other]
        is_closed = not outline.lines[outline.index_at(end - 1)].changing or block.endswith(">")
        ends = [(anchor, True) for anchor in _shared(_endings(block), holders, 1.0) if is_closed and not inner]
        ends += [
            (anchor, False)
            for anchor in _shared(_beginnings(text[end : min(last, end + 400)], _changes(outline, end)), holders, 1.0)
        ]
        if not text[end:last].strip():
            ends.append(("", False))
        if "\n" not in block:  # a clock never runs on to another line, so it need not depend on what follows
            ends.insert(0 if statement(block) and not is_closed else len(ends), ("\n", False))
        yield from (Anchors(opening, holds_start, closing, holds_end) for closing, holds_end in ends)


def block_in(text: str, anchors: Anchors) -> str | None:
    """What a rule with these anchors would take from a text of one or more messages."""
    for message in text.split(f"\n\n{WALL}\n\n"):
        if anchors.start in message and (span := anchors.locate(raw := escape(message))):
            return unescape(raw[span[0] : span[1]])
    return None


def first_that_holds(
    options: Iterator[Anchors], texts: Sequence[str], is_whole: Callable[[str, str], bool]
) -> Anchors | None:
    """In every text that has its start, it must mark a block that is whole."""
    for anchors in islice(options, 40):
        blocks = ((text, block_in(text, anchors)) for text in texts if anchors.start in text)
        if all(block is not None and is_whole(text, block) for text, block in blocks):
            return anchors
    return None


def identifying_texts(outline: Outline, texts: Sequence[str]) -> Iterator[str]:
    """Stretches that all the texts have, from the top."""
    for line in outline.lines:
        yield from (
            one for one in _shared(_beginnings(line.text, line.changing, 2 * _TELLING), texts, 1.0) if len(one) > 4
        )


def _changes(outline: Outline, offset: int) -> bool:
    line, _ = outline.after(offset) if offset else (outline.lines[0], "")
    return line is not None and line.changing


def _is_personal(word: str, may_be_a_name: bool) -> bool:
    bare = word.strip(" \n,.:")
    return bool(_PERSONAL.search(word)) or (bare[:1].isupper() and (may_be_a_name or w.CALENDAR.is_all_of(bare)))


def _beginnings(text: str, changes: bool, telling: int = _TELLING) -> list[str]:
    """Ever longer, word by word, up to the first that may be personal or the value of a field."""
    found: list[str] = []
    for word in _WORD.finditer(text, 0, _LONGEST):
        if (
            _is_personal(word[0], changes and word[0][0] == " " and bool(found) and found[-1][-1].isalpha())
            or word.end() == _LONGEST
            or (found and _is_label(found[-1]) and "\n" not in word[0])
        ):
            break
        found.append(text[: word.end()])
    return _worth_trying(found, telling)


def _endings(text: str) -> list[str]:
    tail, found = text[-_LONGEST:], []
    for word in reversed(list(_WORD.finditer(tail))[len(text) > _LONGEST :]):
        if _is_personal(word[0], False):
            break
        found.append(tail[word.start() :].lstrip())
    return _worth_trying(found, _TELLING)


def _is_label(words: str) -> bool:
    return words.endswith((":", "：", "="))


def _worth_trying(growing: list[str], telling: int) -> list[str]:
    """A whole tag, then the shortest that is telling and longer ones; the short ones come last."""
    worded = [one for one in growing if re.search(r"[^\W_]", one)]
    tags = [one for one in worded[:1] if one.strip().startswith("<") and one.strip().endswith(">")]
    return [
        *tags,
        *(one for one in worded if len(one) >= telling),
        *(one for one in reversed(worded) if 3 < len(one) < telling),
    ]


def _shared(options: list[str], texts: Sequence[str], share: float = _LEAST_SHARE) -> list[str]:
    """Those that most texts have, and of those only the ones that no shorter one outnumbers."""
    counts = {one: sum(one in text for text in texts) for one in options}
    most = max(counts.values(), default=0)
    common = [one for one, count in counts.items() if count == most >= share * len(texts)]
    return list(dict.fromkeys([*common[:2], *common[-1:], *sorted(common, key=len)[-1:]]))
