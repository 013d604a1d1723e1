"""Finds where something that a line opens is closed: a fence, an element, JSON, or a pair of markers.

Every search either consumes what it has read or is done once for the whole text, so the cost is linear.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from sors_proxy.planner import wordings as w
from sors_proxy.planner.sentences import words

_TAG = re.compile(r"<(/?)([^\W\d][\w.:-]*+)(?:\s[^<>]*+)?(?<!/)>")
_FENCE = re.compile(r"`{3,}|~{3,}|\"\"\"|'''")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_BRACKET_TAG = re.compile(r"\[(/?)([^\W\d][\w ]*)\]")
_MARKER_WORDS = w.BEGINS | w.ENDS
_LONGEST_MARKER = 80


class Line(NamedTuple):
    """A line that is not blank."""

    start: int  # of its indentation
    end: int
    text: str  # stripped
    indent: int
    spaced: bool  # a blank line, or the start of the text, comes before it


class Element(NamedTuple):
    name: str
    start: int
    end: int
    inner_start: int
    inner_end: int


def split_lines(text: str, start: int = 0, end: int | None = None) -> list[Line]:
    lines, spaced = [], True
    for raw in text[start:end].split("\n"):
        stripped = raw.strip()
        if stripped:
            indent = len(raw) - len(raw.lstrip())
            lines.append(Line(start, start + indent + len(stripped), stripped, indent, spaced))
        spaced = not stripped
        start += len(raw) + 1
    return lines


def find_elements(text: str, start: int, end: int) -> list[Element]:
    """Every balanced element at any depth, by position."""
    opened: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    found = []
    for tag in _TAG.finditer(text, start, end):
        closing, name = tag.groups()
        if not closing:
            opened[name].append(tag.span())
        elif opened[name]:
            begin, inner = opened[name].pop()
            found.append(Element(name, begin, tag.end(), inner, tag.start()))
    return sorted(found, key=lambda element: element.start)


def is_opening_tag(line: str) -> bool:
    tag = _TAG.fullmatch(line)
    return tag is not None and not tag[1] and tag[2].lower() not in ("br", "hr", "img", "image")


def fence_end(lines: list[Line], index: int) -> int | None:
    """The line that closes a fence opened on this one, `len(lines)` if none does, or None if it opens none."""
    line = lines[index].text
    fence = _FENCE.search(line) if "`" in line or "~" in line or '"""' in line or "'''" in line else None
    if fence is None or line.count(fence[0]) % 2 == 0:
        return None
    if fence.start() and not line[: fence.start()].rstrip().endswith((":", "：", "=")) and fence.end() < len(line) - 12:
        return None  # prose that mentions a fence
    return next((i for i in range(index + 1, len(lines)) if fence[0] in lines[i].text), len(lines))


def json_end(lines: list[Line], index: int) -> int:
    depth = 0
    for i in range(index, len(lines)):
        bare = _JSON_STRING.sub("", lines[i].text)
        depth += bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
        if depth <= 0:
            return i
    return len(lines)


def marker_pairs(lines: list[Line]) -> dict[int, int]:
    """From each begin marker's line to its end marker's, or to `len(lines)` if a clear one is never closed."""
    pairs: dict[int, int] = {}
    opened: list[tuple[int, list[str], bool]] = []
    for index, line in enumerate(lines):
        if len(line.text) > _LONGEST_MARKER or (marker := _marker(line.text)) is None:
            continue
        begins, subject, loud = marker
        if begins:
            opened.append((index, subject, loud))
            continue
        for depth in range(len(opened) - 1, max(len(opened) - 8, -1), -1):
            begin, begin_subject, begin_loud = opened[depth]
            if subject == begin_subject or (loud and begin_loud):
                pairs[begin] = index
                del opened[depth:]
                break
    return pairs | {index: len(lines) for index, _, loud in opened if loud and "BEGIN" in lines[index].text}


def _marker(line: str) -> tuple[bool, list[str], bool] | None:
    """Whether it begins, what it names, and whether it is written so that it can only be a marker."""
    if tag := _BRACKET_TAG.fullmatch(line):
        if not _MARKER_WORDS.within(line.replace("_", " ")):
            return not tag[1], words(tag[2]), False
    elif line in ("<<<", ">>>"):
        return line == "<<<", [], True
    plain = line.replace("_", " ").lower()
    word = _MARKER_WORDS.pattern.search(plain)
    if word is None or re.search(r"[:：]\s*\S", line):
        return None
    subject = [x for x in words(plain[: word.start()] + " " + plain[word.end() :]) if x not in ("of", "the")]
    loud = line.isupper() or (line[0] in "-=<[#{【" and line[-1] in "-=>]#}】")
    return w.BEGINS.is_all_of(word[0]), subject, loud


def line_holding(lines: list[Line], offset: int) -> int:
    return bisect_right(lines, offset, key=lambda line: line.start) - 1
