"""A text's lines, and what kind each one is."""

import re
from collections.abc import Sequence
from enum import Enum, auto

import msgspec

from sors_proxy.planner.text.sentences import ends_sentence, is_lead_in
from sors_proxy.planner.text.strings import WALL

BANNER, UNMARKED = 0, 7  # heading levels beside Markdown's 1 to 6


class Kind(Enum):
    PROSE = auto()
    FIELD = auto()
    ITEM = auto()
    ROW = auto()
    HEADING = auto()
    RULE = auto()
    TAG = auto()
    WALL = auto()


DATA_KINDS = (Kind.FIELD, Kind.ITEM, Kind.ROW)

_BULLET = re.compile(r"(?:[-*+•–]|\d{1,3}[.)])\s+")
_FIELD = re.compile(r"[*_\"'`]{0,2}([^\W\d][^\n:：=.!?。,，<>\"'*]{0,39}?)[*_\"'`]{0,2}\s?(?::\**\s+|：\s*|=\s*)\S")
_RULE = re.compile(r"([-=_*~#─━═])\1{2,}")
_TITLE = re.compile(r"\*\*[^*]+\*\*|[-=*#]{2,} ?[^\W\d].* ?[-=*#]{2,}|\[[^\W\d][^\[\]]*\]|【[^【】]+】")
_CODE = re.compile(
    r"(?:def|class|import|return|const|let|var|function|#include)\b.*[:;{)]$|import [\w.]+$|from \S+ import |@@ |[>+]"
    r"|-\w|[a-z_][\w.-]*:$|[\w.\[\]]+ = \S|.*[;{}]$"
)
_LONGEST_TITLE = 60


class Line(msgspec.Struct, gc=False):
    """A line that is not blank."""

    start: int  # behind its indentation
    end: int
    text: str
    indent: int
    spaced: bool  # a blank line, or the start of the text, comes before it
    changing: bool
    kind: Kind
    level: int = UNMARKED


def split_lines(text: str, changing: Sequence[bool] = ()) -> list[Line]:
    """`changing` has an entry for each line, blank ones included."""
    lines: list[Line] = []
    at, spaced = 0, True
    for number, raw in enumerate(text.split("\n")):
        if stripped := raw.strip():
            indent = len(raw) - len(raw.lstrip())
            start, changes = at + indent, bool(changing) and changing[number]
            # Clients join their parts with nothing, so that one element ends and the next begins on one line.
            if stripped.startswith("</") and (cut := stripped.find("><") + 1):
                lines.append(Line(start, start + cut, stripped[:cut], indent, spaced, changes, Kind.TAG))
                start, stripped, spaced = start + cut, stripped[cut:], False
            lines.append(Line(start, start + len(stripped), stripped, indent, spaced, changes, *_kind(stripped)))
        spaced = not stripped
        at += len(raw) + 1
    _find_ruled_headings(lines)
    return lines


def _kind(line: str) -> tuple[Kind, int]:
    first = line[0]
    if first == "#" and (title := line.lstrip("#")).startswith(" "):
        return Kind.HEADING, min(len(line) - len(title), 6)
    if first == "<" and line[-1] == ">":
        return Kind.TAG, UNMARKED
    if first == "|" or line == WALL:
        return Kind.ROW if first == "|" else Kind.WALL, UNMARKED
    if not first.isalpha():
        if _RULE.fullmatch(line):
            return Kind.RULE, UNMARKED
        if _BULLET.match(line):
            return Kind.ITEM, UNMARKED
    if _FIELD.match(line):
        return Kind.FIELD, UNMARKED
    if is_title(line) and (_TITLE.fullmatch(line) or (line.isupper() and first.isalpha() and line[-1].isalpha())):
        return Kind.HEADING, UNMARKED
    return Kind.PROSE, UNMARKED


def _find_ruled_headings(lines: list[Line]) -> None:
    """A title with a rule under it, or between two, becomes one heading line."""
    kept: list[Line] = []
    for line in lines:
        title = kept[-1] if kept else line
        underlines = line.kind is Kind.RULE and not line.spaced and title.kind in (Kind.PROSE, Kind.HEADING)
        if underlines and is_title(title.text) and title.level == UNMARKED:
            if len(kept) > 1 and kept[-2].text == line.text and not title.spaced:
                above = kept.pop(-2)
                title.start, title.spaced, title.level = above.start, above.spaced, BANNER
            elif title.changing or not title.spaced:
                kept.append(line)
                continue
            title.kind, title.end = Kind.HEADING, line.end
        else:
            kept.append(line)
    lines[:] = kept


def is_title(line: str) -> bool:
    return len(line) <= _LONGEST_TITLE and not ends_sentence(line) and not is_lead_in(line) and line[-1] not in ",;，"


def without_bullet(line: str) -> str:
    return line[bullet.end() :] if (bullet := _BULLET.match(line)) else line


def field_label(line: str) -> str | None:
    return field[1] if (field := _FIELD.match(line)) else None


def is_numbered(line: Line) -> bool:
    return line.kind is Kind.ITEM and line.text[0].isdigit()


def looks_like_code(line: Line) -> bool:
    return line.kind is Kind.PROSE and len(line.text) < 200 and _CODE.match(line.text) is not None


def wraps(line: Line, below: Line) -> bool:
    """Whether a sentence runs on from one line to the next."""
    if below.spaced or below.kind is not Kind.PROSE or line.kind is not Kind.PROSE:
        return False
    return 35 <= len(line.text) <= 130 and not ends_sentence(line.text) and not is_lead_in(line.text)
