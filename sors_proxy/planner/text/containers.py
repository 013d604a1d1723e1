"""Finds what encloses text: elements, pairs of markers, fences and brackets.

Each search either consumes what it has read or is done once for the whole text, so the cost is linear.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum

import msgspec

from sors_proxy.planner.text.lines import Kind, Line
from sors_proxy.planner.text.sentences import ends_sentence, words


class Shape(StrEnum):
    ELEMENT = "element"
    MARKERS = "markers"
    FENCE = "fence"
    BRACKETS = "brackets"
    RULED = "ruled"  # between two rule lines
    LIST = "list"  # or a table, or fields
    SECTION = "section"
    PROSE = "prose"
    SENTENCE = "sentence"


class Container(msgspec.Struct, gc=False):
    shape: Shape
    name: str
    start: int
    end: int
    inner_start: int
    inner_end: int
    closed: bool = True


_TAG = re.compile(r"<(/?)([^\W\d][\w.:-]{0,80}+)(?:\s[^<>]{0,500}+)?(?<!/)>")
_PLACEHOLDER = re.compile(r"<[^<>=]* [^<>=]*>")  # such as <your name>
_FENCE = re.compile(r"`{3,}|~{3,}|\"\"\"|'''")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_OPENS_BRACKETS = re.compile(r"""[{\[](?:$|\s*["'{\[])|[^{\[(]{0,80}[:=] ?[{\[(]$""")
_BRACKET_TAG = re.compile(r"\[(/?)([^\W\d][\w ]*)\]")
# The keywords of a pair of markers are syntax, as a tag's slash is.
_MARKER_WORD = re.compile(
    r"\b(?:(begins?|beginning|starts?|anfang|beginnt?|début|inicio|начало)|ends?|ende|endet|einde|fin|конец)\b"
    r"|(开始|開始|ここから|시작)|结束|終了|ここまで|끝"
)
_DECORATION = "-=<[#{【*"
_LONGEST_MARKER = 200


def find_containers(text: str, lines: list[Line]) -> list[Container]:
    """By position, each ahead of those inside it. Of two that overlap in part, the second is left out."""
    found = [*_fences_and_brackets(text, lines), *_markers(text, lines), *_elements(text)]
    nested: list[Container] = []
    around: list[Container] = []
    for container in sorted(found, key=lambda one: (one.start, -one.end)):
        while around and around[-1].end <= container.start:
            around.pop()
        if around and not container.closed:
            container.end = container.inner_end = around[-1].inner_end
        if not around or (container.end <= around[-1].end and around[-1].shape not in (Shape.FENCE, Shape.BRACKETS)):
            nested.append(container)
            around.append(container)
    return nested


def _elements(text: str) -> Iterator[Container]:
    opened: defaultdict[str, list[tuple[int, int, bool]]] = defaultdict(list)
    for tag in _TAG.finditer(text) if "<" in text else ():
        closing, name = tag.groups()
        start, end = tag.span()
        if not closing:
            in_prose = text[max(0, start - 40) : start].rstrip(" \t")[-1:] not in ("", "\n", ">")
            opened[name].append((start, end, in_prose and text[end : end + 1] not in "\r\n"))
            continue
        stack = opened[name]
        # A tag that a sentence mentions opens nothing, unless no other does.
        while len(stack) > 1 and stack[-1][2] and (start - stack[-1][1] > 500 or "\n" in text[stack[-1][1] : start]):
            stack.pop()
        if stack:
            begin, inner, _ = stack.pop()
            yield Container(Shape.ELEMENT, name, begin, end, inner, start)
    for name, stack in opened.items():
        for start, end, _ in stack[:1] if name.lower() not in ("br", "hr", "img", "image") else ():
            if (
                text[start - 1 : start] in "\n"
                and text[end : end + 1] in "\r\n"
                and not _PLACEHOLDER.match(text, start)
            ):
                yield Container(Shape.ELEMENT, name, start, len(text), end, len(text), closed=False)


def _fences_and_brackets(text: str, lines: list[Line]) -> Iterator[Container]:
    remaining = iter(lines)
    for line in remaining:
        if fence := _opening_fence(line.text):
            last = next(
                (
                    other
                    for other in remaining
                    if other.text.endswith(fence) or (other.text.startswith(fence) and fence[0] in "\"'")
                ),
                None,
            )
            yield _between(Shape.FENCE, "", line, last, len(text))
        elif _OPENS_BRACKETS.match(line.text):
            depth, last = _depth(line.text), line
            while depth > 0 and (last := next(remaining, None)):
                depth += _depth(last.text)
            end = last.end if last else len(text)
            yield Container(Shape.BRACKETS, "", line.start, end, line.start, end, last is not None)


def _opening_fence(line: str) -> str | None:
    fence = _FENCE.search(line) if "``" in line or "~~" in line or '""' in line or "''" in line else None
    if fence is None or line.count(fence[0]) % 2 == 0:
        return None
    ahead = line[: fence.start()].rstrip()
    mentioned = ahead and (fence[0][0] == "`" or fence.end() < len(line))
    return (
        None
        if mentioned and (len(ahead) > 30 or not ahead.endswith((":", "：", "=")) or ahead[0].isdigit())
        else fence[0]
    )


def _depth(line: str) -> int:
    bare = _STRING.sub("", line)
    return sum(map(bare.count, "{[(")) - sum(map(bare.count, "}])"))


def _markers(text: str, lines: list[Line]) -> Iterator[Container]:
    opened: list[tuple[Line, set[str], bool]] = []  # with the words that it has, and whether it says that it begins
    for line in lines:
        if len(line.text) > _LONGEST_MARKER or line.kind in (Kind.TAG, Kind.ITEM, Kind.RULE):
            continue
        if (marker := _marker(line.text)) is None:
            continue
        begins, subject = marker
        if begins is not False:
            opened.append((line, subject, bool(begins)))
            continue
        recent = range(len(opened) - 1, max(len(opened) - 16, -1), -1)
        named = (at for at in recent if subject and subject <= opened[at][1])
        depth = next(named, next((at for at in recent if opened[at][2]), None))
        if depth is not None:
            yield _between(Shape.MARKERS, opened[depth][0].text, opened[depth][0], line, len(text))
            del opened[depth:]
    for line, _, begins in opened:
        if begins and "BEGIN" in line.text:
            yield _between(Shape.MARKERS, line.text, line, None, len(text))


def _marker(line: str) -> tuple[bool | None, set[str]] | None:
    """Whether it begins or ends something, or None if it only may begin it; and what it names."""
    if line in ("<<<", ">>>", "<!--", "-->", "/*", "*/"):
        return line in ("<<<", "<!--", "/*"), set()
    loud = line.isupper() or line[0] in _DECORATION
    if not loud and (len(line) > 40 or (ends_sentence(line) and not line.lower().startswith("end of"))):
        return None
    plain = line.replace("_", " ").lower().partition(":")[0]
    keyword = _MARKER_WORD.search(plain)
    subject = set(words(_MARKER_WORD.sub(" ", plain))) - {"of", "the"}
    if (tag := _BRACKET_TAG.fullmatch(line)) and tag[1]:
        return False, subject
    if keyword is None or (line.startswith("# ") and keyword.lastindex):
        return (None, subject) if loud or line.endswith(":") else None
    return (True if loud else None) if keyword.lastindex else False, subject


def _between(shape: Shape, name: str, first: Line, last: Line | None, size: int) -> Container:
    if last is None:
        return Container(shape, name, first.start, size, first.end, size, closed=False)
    return Container(shape, name, first.start, last.end, first.end, last.start)
