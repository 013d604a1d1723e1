"""A text that has been read before: runs of static text, known by their fingerprints, and the gaps between them.

A request that fits a template is laid out without being parsed.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from zlib import crc32

import msgspec

from sors_proxy.planner.find.cuts import changing_runs
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import LANDING, Content
from sors_proxy.planner.text.strings import BLANK_LINE, Span, fingerprint, trimmed, without_digits

Place = tuple[int, int]  # a run, and an offset into it
Stretch = tuple[bytes, int, bytes]  # a fingerprint, a size, and the key of its slot if it has one

MOST_SLOTS = 32
_PROBE = 32
_LONGEST_CUE = 16
# A gap ends where a line or a sentence does, or ahead of a tag.
_MAY_END_GAP = re.compile(r"(?=[\n\r<])|(?<=[.!?。])")
_LINE_END = re.compile(r"[\n\r]")
_MOST_TRIES = 5000
_LONG_VALUE, _MOST_PARAGRAPHS = 500, 24


class Run(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size: int
    print: bytes
    probe: int  # a checksum of its beginning
    ends_line: bool  # the gap ahead of it ends with its line


class Gap(msgspec.Struct, frozen=True, array_like=True, gc=False):
    size: int
    form: int  # a checksum of the content that was judged, whatever its digits


class Verdict(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What may be done with a block."""

    content: Content
    may_move: bool
    may_leave: bool = False  # its message
    must_advance: bool = False  # it is a clock only if its time does
    ticks: bool = False  # its value will not come back
    opens_message: bool = False
    holds_documents: bool = False


class Found(msgspec.Struct, gc=False):
    """A block of one text, which becomes a slot of its template."""

    label: str
    extent: Span
    body: Span
    shape: Shape
    landing: int
    verdict: Verdict


class Slot(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A block around one gap."""

    key: bytes  # the same in every template of an application
    gap: int
    ahead: int  # static characters of the block on either side of the gap
    behind: int
    shape: Shape
    landing: Place | None  # None if it may not move
    verdict: Verdict

    def extent(self, gaps: Sequence[Span]) -> Span:
        return gaps[self.gap][0] - self.ahead, gaps[self.gap][1] + self.behind


class Template(msgspec.Struct, frozen=True, array_like=True, gc=False):
    id: bytes
    runs: tuple[Run, ...]  # one more than gaps
    gaps: tuple[Gap, ...]
    slots: tuple[Slot, ...]
    stretches: tuple[Stretch, ...]  # the text, cut at each edge and landing; a gap has no fingerprint, and its number
    query: Place | None = None  # where a value may go, if static text comes before the user's question
    refusal: str = ""  # why the first block that stays had to

    @property
    def keys(self) -> set[bytes]:
        return {slot.key for slot in self.slots}

    def locate(self, text: str) -> list[Span] | None:
        """The gaps, if the text fits."""
        first, last = self.runs[0], self.runs[-1]
        at, end = first.size, len(text) - last.size
        if end < at or not _is_at(last, text, end) or not _is_at(first, text, 0):
            return None
        gaps: list[Span] = []
        for gap, run in zip(self.gaps, self.runs[1:-1], strict=False):
            if (start := _find(run, text, at, end, gap)) is None:
                return None
            gaps.append((at, start))
            at = start + run.size
        return [*gaps, (at, end)]

    def accounts_for(self, gaps: Sequence[Span], size: int) -> bool:
        """Whether static text and slots are half of the text. If not, another application's may fit too."""
        sizes = [end - start for start, end in gaps]
        for slot in self.slots:
            if slot.verdict.content is Content.DATA or sizes[slot.gap] < 2 * self.gaps[slot.gap].size:
                sizes[slot.gap] = 0
        return 2 * sum(sizes) <= size

    def ends_with_gap(self, index: int) -> bool:
        """A cue such as "Answer:" aside."""
        return index == len(self.gaps) - 1 and self.runs[-1].size <= _LONGEST_CUE

    def pieces(self, text: str, gaps: Sequence[Span]) -> tuple[Stretch, ...]:
        """A long value counts by its paragraphs, since an engine reuses it as far as it is the same."""
        pieces: list[Stretch] = []
        for stretch in self.stretches:
            if stretch[0]:
                pieces.append(stretch)
                continue
            value = text[slice(*gaps[stretch[1]])]
            for part in value.split(BLANK_LINE, _MOST_PARAGRAPHS) if len(value) > _LONG_VALUE else (value,):
                pieces.append((fingerprint(part), len(part), stretch[2]))
        return tuple(pieces)


def form_of(content: str) -> int:
    return crc32(without_digits(content))


def offset_of(place: Place, gaps: Sequence[Span]) -> int:
    return place[1] + (gaps[place[0] - 1][1] if place[0] else 0)


def draft_template(
    text: str, blocks: Sequence[Found], other_gaps: Sequence[Span], query: int | None = None, refusal: str = ""
) -> tuple[Template, list[Span]] | None:
    """With the text's gaps. None if nothing changes in it, or too much does."""
    gaps = sorted([*other_gaps, *(block.body for block in blocks)])
    if not 0 < len(gaps) <= 4 * MOST_SLOTS:
        return None
    edges = [0, *(edge for gap in gaps for edge in gap), len(text)]
    static = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    runs = tuple(Run(len(run), fingerprint(run), _probe(run), bool(_LINE_END.match(run))) for run in static)
    slots, labels = [], Counter[bytes]()
    for block in blocks:
        labels[label := without_digits(block.label)] += 1
        key = fingerprint(b"%b %d" % (label, labels[label]))[:8]
        ahead, behind = block.body[0] - block.extent[0], block.extent[1] - block.body[1]
        landing = _place(block.landing, gaps) if block.verdict.may_move else None
        slots.append(Slot(key, gaps.index(block.body), ahead, behind, block.shape, landing, block.verdict))
    return Template(
        fingerprint(b"".join([run.print for run in runs]) + bytes([slot.gap for slot in slots])),
        runs,
        tuple(Gap(end - start, form_of(text[start:end])) for start, end in gaps),
        tuple(slots),
        _stretches(text, gaps, slots),
        _place(query, gaps) if query else None,
        refusal,
    ), gaps


def changing_spans(outline: Outline, outside: Sequence[Span]) -> list[Span]:
    """What changes, outside these spans, which are in order."""
    spans = []
    for start, end in changing_runs(outline):
        edges = [start, *(min(max(edge, start), end) for span in outside for edge in span), end]
        spans += [trimmed(outline.text, a, b) for a, b in zip(edges[::2], edges[1::2], strict=True)]
    return [(start, end) for start, end in spans if start < end]


def _probe(text: str) -> int:
    return crc32(text[:_PROBE].encode())


def _is_at(run: Run, text: str, start: int) -> bool:
    end = start + run.size
    if not run.size or _probe(text[start : min(end, start + _PROBE)]) != run.probe:
        return not run.size
    return fingerprint(text[start:end]) == run.print


def _find(run: Run, text: str, at: int, end: int, gap: Gap) -> int | None:
    last, usual = end - run.size, at + gap.size
    if usual <= last and _is_at(run, text, usual) and (run.size >= _PROBE or form_of(text[at:usual]) == gap.form):
        return usual
    ends = (_LINE_END if run.ends_line else _MAY_END_GAP).finditer(text, at + 1, last + 1)
    starts = (found.start() for found in islice(ends, _MOST_TRIES))
    return next((start for start in starts if start <= last and _is_at(run, text, start)), None)


def _place(offset: int, gaps: Sequence[Span]) -> Place | None:
    run = bisect_right(gaps, offset, key=lambda gap: gap[1])
    if run < len(gaps) and gaps[run][0] < offset:
        return None
    return run, offset - (gaps[run - 1][1] if run else 0)


def _stretches(text: str, gaps: Sequence[Span], slots: Sequence[Slot]) -> tuple[Stretch, ...]:
    extents = {slot.key: slot.extent(gaps) for slot in slots if slot.landing}
    landings = {offset_of(slot.landing, gaps) for slot in slots if slot.landing}
    edges = {0, len(text), *landings, *(edge for span in (*gaps, *extents.values()) for edge in span)}
    stretches: list[Stretch] = []
    for start, end in pairwise(sorted(edges)):
        owner = next((key for key, extent in extents.items() if extent[0] <= start < extent[1]), b"")
        is_gap = (start, end) in gaps
        stretches.append(
            (b"", gaps.index((start, end)), owner) if is_gap else (fingerprint(text[start:end]), end - start, owner)
        )
        if end in landings:
            stretches.append((LANDING, 0, LANDING))
    return tuple(stretches)
