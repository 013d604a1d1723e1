"""Cuts a text into its top-level blocks. Knows nothing of history, or of what may move."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from sors_proxy.planner import wordings as w
from sors_proxy.planner.enclosures import (
    Element,
    fence_end,
    find_elements,
    is_opening_tag,
    json_end,
    line_holding,
    marker_pairs,
    split_lines,
)
from sors_proxy.planner.prompt import Span
from sors_proxy.planner.sentences import ends_sentence, is_lead_in, sentences, spell_out
from sors_proxy.planner.statements import statement

MAX_TEXT_BYTES = 16 << 20
MAX_LINES = 250_000
MAX_TAGS = 250_000

STYLED_HEADING, PLAIN_HEADING = 7, 8  # levels below Markdown's six

_RULE = re.compile(r"([-=*_#~─━])(?: ?\1){2,}+")
_BULLET = re.compile(r"(?:[-*+•–]|\d{1,3}[.)]|[a-z]\))\s|[・•]|\d{1,2}、|\[\d{1,3}\]")
_HASH_HEADING = re.compile(r"(#{1,6})\s*[^\s#!]")
_STYLED_HEADING = re.compile(
    r"(\*\*|__)[^*_].*\1:?|[-=*~]{2,}\s*\w.*[-=*~]{2,}|\[[^\W\d][^\[\]]*\]|【.+】|[一二三四五六七八九十]+、.+|[■◆▼●]\s?.+"
)
_FIELD = re.compile(
    r"[*_\[(【]*+([^\W\d][\w /&'’().#-]{0,39}?)[*_]*+ ?(?:(?<!\d):(?!//)|:(?= )|：|(?<! )=(?! ))[*_]*+\s*+(?=\S)"
)
_JSON_OPENS = re.compile(r"""(?:[^{\[]{1,60}[:：]\s*)?(?:\{\s*(?:["'}]|$)|\[\s*(?:["{]|$))""")
_WRAPPED_TAIL = re.compile(r"[A-Z]{2,4}[.,]")
_CODE = re.compile(
    r"(?:def|class|import|from \S+ import|function|const|let|var|return|package|SELECT|INSERT|CREATE)\s"
    r"|#!|#include|//|@@ |\+\+\+ |diff --"
    r"|[a-z_][\w.\[\]-]*+(?::\s*$|(?:: \w+)? = |\()|\[[a-z_.]+\]$|[^=(]*+[=(].*[;{}]$"
)
_YAML_KEY = re.compile(r"[a-z_][\w.-]*+:")


class TooLarge(Exception):
    """The text is past a limit, so it is not planned."""


class Kind(Enum):
    PROSE = auto()
    HEADING = auto()
    RULE = auto()
    FIELDS = auto()
    LIST = auto()  # also a table, or lines indented under a lead-in
    ELEMENT = auto()
    FENCE = auto()  # also JSON
    ENCLOSED = auto()  # between two markers or rule lines
    OPAQUE = auto()  # holds something whose bounds are unclear
    UNCLOSED = auto()  # runs to the end of the text


@dataclass(slots=True)
class Block:
    kind: Kind
    start: int
    end: int
    spaced: bool
    opening: str  # its first line
    lines: list[Span] = field(default_factory=list)  # of prose and fields, with hard wraps joined
    level: int = 0
    element: Element | None = None

    @property
    def is_code(self) -> bool:
        """Unfenced code or configuration."""
        if self.kind is Kind.FIELDS:
            return _YAML_KEY.match(self.opening) is not None
        return self.kind in (Kind.PROSE, Kind.HEADING) and _CODE.match(self.opening[:200]) is not None


def check_size(raw: bytes) -> None:
    if len(raw) > MAX_TEXT_BYTES or (len(raw) > MAX_TAGS and raw.count(rb"\n") > MAX_LINES):
        raise TooLarge
    if len(raw) > MAX_TAGS and raw.count(b"<") + raw.count(rb"\u003") > MAX_TAGS:
        raise TooLarge


def field_label(line: str) -> str | None:
    found = _FIELD.match(line)
    return found[1].strip() if found and found[1].count(" ") < 5 else None


def strip_bullet(line: str) -> str:
    bullet = _BULLET.match(line)
    return line[bullet.end() :] if bullet else line


def parse(text: str, start: int = 0, end: int | None = None) -> list[Block]:
    return _Parser(text, start, len(text) if end is None else end).run()


class _Parser:
    def __init__(self, text: str, start: int, end: int) -> None:
        self.text = text
        self.lines = split_lines(text, start, end)
        self.markers = marker_pairs(self.lines)
        self.elements = find_elements(text, start, end)[::-1]
        self.name_counts = Counter(element.name for element in self.elements)
        self.blocks: list[Block] = []
        self.rule_partner: dict[int, int] = {}
        latest: dict[str, int] = {}
        for index, line in enumerate(self.lines):
            if line.text[0] in "-=*_#~─━" and _RULE.fullmatch(line.text):
                if line.text in latest:
                    self.rule_partner[latest[line.text]] = index
                latest[line.text] = index

    def run(self) -> list[Block]:
        index = 0
        while index < len(self.lines):
            last = self._enclosure(index)
            index = (self._plain(index) if last is None else last) + 1
        return self.blocks

    def _add(self, kind: Kind, first: int, last: int, level: int = 0, element: Element | None = None) -> int:
        if last >= len(self.lines):
            kind, last = Kind.UNCLOSED, len(self.lines) - 1
        line = self.lines[first]
        self.blocks.append(Block(kind, line.start, self.lines[last].end, line.spaced, line.text, [], level, element))
        return last

    def _enclosure(self, index: int) -> int | None:
        """Add the block that this line opens and another closes, if there is one, and return its last line."""
        line = self.lines[index].text
        if _RULE.fullmatch(line) and not (line[0] == "~" and len(line) < 5):
            return self._rule(index)
        if (last := fence_end(self.lines, index)) is not None:
            return self._add(Kind.FENCE, index, last)
        if index in self.markers:
            return self._add(Kind.ENCLOSED, index, self.markers[index])
        if "<" in line and (last := self._element(index)) is not None:
            return last
        if _JSON_OPENS.match(line):
            last = json_end(self.lines, index)
            clean = last < len(self.lines) and self.lines[last].text.endswith(("}", "]"))
            return self._add(Kind.FENCE if clean else Kind.OPAQUE, index, last)
        return None

    def _rule(self, index: int) -> int:
        lines, partner = self.lines, self.rule_partner.get(index)
        if partner is None:
            return self._add(Kind.RULE, index, index)
        if partner == index + 2 and _is_title(lines[index + 1].text):
            return self._add(Kind.HEADING, index, partner, STYLED_HEADING)
        above = lines[index - 1].text[-200:] if index else ""
        introduced = is_lead_in(above) or w.FORWARD.within(above)
        hugs = not lines[index + 1].spaced and not lines[partner].spaced
        return self._add(Kind.ENCLOSED, index, partner) if introduced or hugs else self._add(Kind.RULE, index, index)

    def _element(self, index: int) -> int | None:
        line, elements = self.lines[index], self.elements
        while elements and elements[-1].start < line.end:
            element = elements.pop()
            if element.start < line.start:
                continue
            lead = self.text[line.start : element.start].strip() if element.start - line.start < 200 else "."
            stands_alone = not lead or is_lead_in(lead)
            if element.end <= line.end and not (stands_alone and element.end == line.end):
                continue
            last = line_holding(self.lines, element.end - 1)
            if last > index + 1 and is_opening_tag(line.text) and self._holds_instructions(element):
                return self._add(Kind.RULE, index, index)
            whole = stands_alone and self.lines[last].end == element.end
            return self._add(Kind.ELEMENT if whole else Kind.OPAQUE, index, last, element=element)
        return self._add(Kind.UNCLOSED, index, len(self.lines)) if is_opening_tag(line.text) else None

    def _holds_instructions(self, element: Element) -> bool:
        """`<instructions>` is the prompt itself, not something quoted in it, so its content is top-level."""
        name = spell_out(element.name).replace("-", " ").lower()
        return self.name_counts[element.name] == 1 and w.DIRECTIVE.is_all_of(name.removeprefix("system ") or name)

    def _plain(self, index: int) -> int:
        lines, line = self.lines, self.lines[index]
        previous = self.blocks[-1] if self.blocks else None
        if line.text.startswith("</") and line.text.endswith(">"):
            return self._add(Kind.RULE, index, index)
        if heading := self._heading(index):
            return self._add(Kind.HEADING, index, *heading)
        nested = (
            previous is not None
            and previous.kind in (Kind.PROSE, Kind.FIELDS)
            and line.indent > lines[index - 1].indent
            and (is_lead_in(lines[index - 1].text) or lines[index - 1].text.endswith((": |", ": >")))
        )
        if nested or _is_item(line.text):
            return self._add(Kind.LIST, index, self._list_end(index, lines[index - 1].indent if nested else None))
        last = index
        while self._wraps(last):
            last += 1
        span = (line.start, lines[last].end)
        is_field = (
            field_label(line.text) is not None and span[1] - span[0] < 400 and len(sentences(self.text, *span)) == 1
        )
        kind = Kind.FIELDS if is_field else Kind.PROSE
        if previous is None or previous.kind is not kind or line.spaced:
            self._add(kind, index, last)
        self.blocks[-1].end = span[1]
        self.blocks[-1].lines.append(span)
        return last

    def _heading(self, index: int) -> tuple[int, int] | None:
        """Its last line and its level."""
        line = self.lines[index]
        if hashes := _HASH_HEADING.match(line.text):
            return index, len(hashes[1])
        if len(line.text) > 80 or index + 1 == len(self.lines):
            return None
        below = self.lines[index + 1]
        if _STYLED_HEADING.fullmatch(line.text):
            return None if field_label(line.text.strip("*_[]【】")) or statement(line.text) else (index, STYLED_HEADING)
        if not _is_title(line.text) or _is_item(line.text) or statement(line.text):
            return None
        if (
            not below.spaced
            and below.text[0] in "=-"
            and _RULE.fullmatch(below.text)
            and not w.FORWARD.within(line.text)
        ):
            return index + 1, 1 if below.text[0] == "=" else 2
        if line.text.isupper() and (line.spaced or ends_sentence(self.lines[index - 1].text)):
            return index, STYLED_HEADING
        if line.spaced and len(line.text) <= 50 and not w.INSTRUCTS.opens(line.text) and not self._wraps(index):
            return index, PLAIN_HEADING
        return None

    def _list_end(self, index: int, outer_indent: int | None) -> int:
        indent = self.lines[index].indent if outer_indent is None else outer_indent
        while index + 1 < len(self.lines):
            below = self.lines[index + 1]
            if not (below.indent > indent or (outer_indent is None and _is_item(below.text)) or self._wraps(index)):
                break
            closed = fence_end(self.lines, index + 1)
            index = index + 1 if closed is None else closed
        return index

    def _wraps(self, index: int) -> bool:
        """Whether the next line carries on this one's sentence."""
        if index + 1 >= len(self.lines):
            return False
        line, below = self.lines[index].text, self.lines[index + 1]
        if not below.spaced and len(line) < 40 and is_lead_in(line) and below.text[0].isdigit():
            return statement(f"{line} {below.text}") is not None
        if below.spaced or not 30 <= len(line) <= 130 or is_lead_in(line) or index + 1 in self.markers:
            return False
        if not (below.text[0].isalnum() or below.text[0] in '"“(') or _is_item(below.text) or ends_sentence(line):
            return False
        if field_label(below.text) and (field_label(line) or not below.text[0].islower()):
            return False
        if below.text[0].islower() or line[-1] == "," or _WRAPPED_TAIL.match(below.text):
            return True
        return len(line) >= 50 and field_label(line) is None and (line[-1].islower() or below.text[0].isdigit())


def _is_item(line: str) -> bool:
    return line[0] == "|" or _BULLET.match(line) is not None


def _is_title(line: str) -> bool:
    return (
        len(line) <= 80
        and line.count(" ") < 8
        and line[0].isalpha()
        and not line[0].islower()
        and line[-1] not in ".!?,;:。！？，：、"
        and field_label(line) is None
    )
