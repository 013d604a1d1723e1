"""A text that has been read before: runs of static text, known by their fingerprints, and the gaps between them.

A request that fits a template is laid out without being parsed, or even decoded.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from zlib import crc32

import msgspec

from sors_proxy.planner.learn.alignment import without_digits
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.strings import Span, cuts_an_escape, fingerprint

Place = tuple[int, int]  # a run, and an offset into it

CUE = 16  # bytes of a last run, such as "Answer:", that are too few to be the query
_PROBE = 32
# A gap ends where a line or a sentence does, or ahead of a tag.
_MAY_END_GAP = re.compile(rb"(?=\\[nr]|<|\\u003[cC])|(?<=[.!?])|(?<=\\u3002)|(?<=\xe3\x80\x82)")
_LINE_END = re.compile(rb"\\[nr]")
_MOST_TRIES = 5000


class Content(IntEnum):
    """What a unit holds."""

    DATA = 0
    FIELDS = 1  # with a clock or an id among them
    CLOCK = 2
    ID = 3


class Run(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size: int
    print: bytes
    probe: int  # a checksum of its beginning
    ends_line: bool  # the gap ahead of it ends with its line


class Gap(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size: int
    form: int  # a checksum of a content that passed the guards, whatever its digits


class Slot(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A unit around one gap."""

    key: bytes  # the same in every template of an application
    gap: int
    ahead: int  # static bytes of the unit on either side of the gap
    behind: int
    shape: Shape
    content: Content
    landing: Place | None  # None if it may not move
    may_leave: bool = False
    must_advance: bool = False
    holds_documents: bool = False
    ticks: bool = False  # it holds a clock or an id, so its value will not come back


class Stretch(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A gap, or static text that no cut or landing divides."""

    gap: int  # -1 for static text
    print: bytes
    size: int
    slot: bytes  # the key of the slot that it belongs to, or nothing
    stage: int  # how many landings come before it


class Template(msgspec.Struct, frozen=True, array_like=True, gc=False):
    id: bytes
    runs: tuple[Run, ...]  # one more than gaps
    gaps: tuple[Gap, ...]
    slots: tuple[Slot, ...]
    stretches: tuple[Stretch, ...]
    refusal: str = ""  # why the first slot that stays had to
    query: Place | None = None
    neighbours: tuple[tuple[int, int, bool], ...] = ()  # a gap that stays, a slot that it touches, and if it is behind


def form_of(content: bytes) -> int:
    return crc32(without_digits(content))


def cut_into_runs(raw: bytes, gaps: Sequence[Span]) -> tuple[Run, ...]:
    edges = [0, *(edge for gap in gaps for edge in gap), len(raw)]
    runs = (raw[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return tuple(Run(len(run), fingerprint(run), crc32(run[:_PROBE]), bool(_LINE_END.match(run))) for run in runs)


def locate(template: Template, raw: bytes) -> list[Span] | None:
    """The gaps, if the text fits."""
    runs, view = template.runs, memoryview(raw)
    first, last = runs[0], runs[-1]
    at, end = first.size, len(raw) - last.size
    if end < at or (last.size and (fingerprint(view[end:]) != last.print or raw[end - 1] == 0x5C)):
        return None
    if at and fingerprint(view[:at]) != first.print:
        return None
    gaps: list[Span] = []
    for index in range(1, len(runs) - 1):
        start = _find(runs[index], raw, at, end, template.gaps[index - 1])
        if start < 0:
            return None
        gaps.append((at, start))
        at = start + runs[index].size
    gaps.append((at, end))
    return gaps


def _find(run: Run, raw: bytes, at: int, end: int, gap: Gap) -> int:
    size, reach = run.size, min(run.size, _PROBE)

    def is_at(start: int) -> bool:
        if start + size > end or crc32(raw[start : start + reach]) != run.probe:
            return False
        return fingerprint(raw[start : start + size]) == run.print and not cuts_an_escape(raw, start)

    if is_at(at + gap.size) and (size >= _PROBE or form_of(raw[at : at + gap.size]) == gap.form):
        return at + gap.size
    ends = (_LINE_END if run.ends_line else _MAY_END_GAP).finditer(raw, at + 1, end + 2)
    return next((found.start() for _, found in zip(range(_MOST_TRIES), ends, strict=False) if is_at(found.start())), -1)


def offset_of(place: Place, gaps: Sequence[Span]) -> int:
    return place[1] + (gaps[place[0] - 1][1] if place[0] else 0)


def accounts_for(template: Template, gaps: Sequence[Span], size: int) -> bool:
    """Whether static text and units are half of the text. If not, another application's may fit the template too."""
    if len(gaps) == len(template.slots):
        return True
    covered = {slot.gap for slot in template.slots}
    return 2 * sum(end - start for index, (start, end) in enumerate(gaps) if index not in covered) <= size
