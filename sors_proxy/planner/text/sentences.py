"""Where sentences begin and end."""

import re

from sors_proxy.planner.text.strings import Span

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts in which a word boundary says nothing
TERMINALS = tuple(".!?。！？")
COLONS = (":", "：")

# It opens with one class of characters, which the regex engine finds quickly.
_BREAK = re.compile(r"""[.!?。！？](?:(?<=[.!?])["'”’)\]*]*+\s++(?=[^a-z])|(?<=[。！？])[」”）]?\s*)""")
# "9. März", "Mar. 9" and "3 p.m. EST" are one date each.
_NO_BREAK = re.compile(
    r"(?:(?<![\d:./-])\d\d?\.\s+(?:Jan|Feb|Mär|Apr|Mai|Ju[nl]|Aug|Sep|Okt|Nov|Dez)"
    r"|\b(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\.\s+\d"
    r"|[ap]\.m\.\s+[A-Z]{2}|\b(?:Mrs?|Ms|Dr|St|No|e\.g|i\.e|vs)\.\s+\S)"
)
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W\d_{UNSPACED}]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


def sentences(text: str, start: int, end: int) -> list[Span]:
    spans = []
    for found in _BREAK.finditer(text, start, end):
        stop, resume = found.span()
        if resume == end:
            break
        near = _NO_BREAK.search(text, max(start, stop - 4), min(end, resume + 3))
        if near is None or not near.start() <= stop < near.end():
            spans.append((start, stop + len(found[0].rstrip())))
            start = resume
    return [*spans, (start, end)]


def ends_sentence(line: str) -> bool:
    return line.rstrip("\"'”’)]*」）").endswith(TERMINALS)


def is_lead_in(line: str) -> bool:
    return line.rstrip("*_ ").endswith(COLONS)


def spell_out(name: str) -> str:
    """`requestId` and `request_id` as two words."""
    return _CAMEL_HUMP.sub(" ", name)


def words(text: str) -> list[str]:
    """In lower case; two characters count as a word in scripts without spaces."""
    return _WORD.findall(spell_out(text).lower())
