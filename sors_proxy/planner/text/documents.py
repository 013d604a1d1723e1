"""Cuts a list of retrieved documents into its documents."""

import re

from sors_proxy.planner.text.lines import field_label
from sors_proxy.planner.text.strings import Span, trimmed

MOST_DOCUMENTS = 64

_OPENING_TAG = re.compile(r"<([^\W\d][\w.:-]*)[\s>]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_STRING_LIST = re.compile(rf"\[\s*{_STRING.pattern}(?:\s*,\s*{_STRING.pattern})*+\s*\]")
_RULE_LINE = re.compile(r"\n\s*?\n?([-=_*#]{3,})[ \t\r]*\n")
_PARAGRAPH_BREAK = re.compile(r"\n[ \t\r]*\n")


def find_divider(text: str) -> tuple[str, str]:
    """How the documents are set apart, as a rule's key and value. Failing all else, by blank lines."""
    if (tag := _OPENING_TAG.match(text)) and text.endswith(f"</{tag[1]}>"):
        return "element", tag[1]
    if _STRING_LIST.fullmatch(text):
        return "json_strings", ""
    if all(line.startswith("{") and line.rstrip().endswith("}") for line in text.split("\n")):
        return "separator", "\n"
    if label := field_label(text[:200]):
        return "starts_with", text[: text.index(label) + len(label) + 1]
    if rule := _RULE_LINE.search(text):
        return "separator", f"\n{rule[1]}"
    return "paragraphs", ""


def split_documents(text: str, kind: str, divider: str) -> list[Span]:
    """None at all unless they make up the whole text, so that none can be torn."""
    if kind == "json_strings":
        return [found.span() for found in _STRING.finditer(text)] if _STRING_LIST.fullmatch(text.strip()) else []
    if kind == "element":
        return _elements(text, divider)
    if kind == "starts_with":
        if not text.lstrip().startswith(divider):
            return []
        # Where a blank line sets them apart, a line inside a document may start with the same words.
        for gap in (r"\n[ \t\r]*\n", r"\n"):
            if cuts := [found.span() for found in re.finditer(rf"{gap}[ \t]*(?={re.escape(divider)})", text)]:
                break
    else:
        pattern = _PARAGRAPH_BREAK if kind == "paragraphs" else re.compile(re.escape(divider))
        cuts = [found.span() for found in pattern.finditer(text)]
    edges = [0, *(edge for cut in cuts for edge in cut), len(text)]
    spans = (trimmed(text, start, end) for start, end in zip(edges[::2], edges[1::2], strict=True))
    return [(start, end) for start, end in spans if start < end]


def _elements(text: str, name: str) -> list[Span]:
    spans: list[Span] = []
    at, closing = 0, f"</{name}>"
    for opening in re.finditer(rf"<{re.escape(name)}[\s>]", text):
        end = text.find(closing, opening.start())
        if opening.start() < at or end < 0 or text[at : opening.start()].strip():
            return []
        at = end + len(closing)
        spans.append((opening.start(), at))
    return [] if text[at:].strip() else spans
