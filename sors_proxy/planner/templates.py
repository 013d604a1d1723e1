"""Recognises a text that differs from a known one only in its slots, without decoding or parsing it.

A template holds a fingerprint for each run of text between two slots, so a known 50 KB prompt costs a few hashes.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from zlib import crc32

from sors_proxy.planner.candidates import Shape
from sors_proxy.planner.guards import is_metadata, is_self_contained
from sors_proxy.planner.history import Family
from sors_proxy.planner.outline import Outline
from sors_proxy.planner.prompt import Span, unescape
from sors_proxy.planner.query import is_plain_query
from sors_proxy.planner.reading import Filled, Reading
from sors_proxy.planner.tables import Table, fingerprint

_PROBE = 32  # bytes of a run by which it is looked up
_MOST_USES = 1024  # before the text is read afresh, so that what is static is kept up to date
_PER_BUCKET = 16
_LONGEST_CHECKED = 1 << 20
# Two values that differ only in digits and hex letters get the same verdict from every rule.
_MASK = bytes.maketrans(b"123456789abcdef", b"0" * 15)


@dataclass(frozen=True, slots=True)
class _Run:
    size: int
    opener: bytes  # its first two bytes: the white space behind a slot
    probe: int
    print: bytes

    @staticmethod
    def of(raw: bytes) -> "_Run":
        return _Run(len(raw), raw[:2], crc32(raw[:_PROBE]), fingerprint(raw))

    def is_at(self, raw: bytes, start: int) -> bool:
        if self.size > 4096 and crc32(raw[start : start + _PROBE]) != self.probe:
            return False
        return fingerprint(memoryview(raw)[start : start + self.size]) == self.print


class Template:
    def __init__(self, raw: bytes, reading: Reading, family: Family, atoms: frozenset[bytes], has_query: bool) -> None:
        self.family = family
        family.support(self)
        self.uses_left = min(_MOST_USES, family.requests)
        self.reading, self.atoms, self.has_query = reading, atoms, has_query
        holes = [(one.start, one.end) for one in reading.filled]
        if has_query:
            holes.append((len(raw) - reading.tail, len(raw)))
        edges = [0, *(edge for hole in holes for edge in hole), len(raw)]
        self.runs = [_Run.of(raw[start:end]) for start, end in zip(edges[::2], edges[1::2], strict=True)]
        self._sizes = [end - start for start, end in holes]
        self._middle = list(zip(self.runs[1:-1], self._sizes, strict=False))
        self._forms = {hash((one.slot.key, raw[one.start : one.end].translate(_MASK))) for one in reading.filled}

    def expire(self) -> None:
        self.uses_left, self.atoms = 0, frozenset()

    def match(self, raw: bytes) -> Reading | None:
        holes = self._holes(raw)
        if holes is None:
            return None
        known = self.reading
        tail = known.tail
        if self.has_query:
            start, end = holes.pop()
            if not is_plain_query(unescape(raw[start:end]), known):
                return None
            tail = end - start
        filled: list[Filled] = []
        for before in known.filled:
            start, end = holes[len(filled)]
            value = raw[start:end]
            form = hash((before.slot.key, value.translate(_MASK)))
            if form not in self._forms and not self._fits(value, before, form):
                return None
            content = unescape(value).encode() if b"\\" in value else value
            filled.append(Filled(before.slot, start, end, fingerprint(content), False))
        for one in filled:
            one.novel = one.slot.history.see(one.value)
        self.uses_left -= 1
        self.family.see_again(self.atoms)
        return Reading(
            filled, tail, known.fixed, known.static_size, known.steady, known.verdict, known.whole, known.assigns_work
        )

    def _holes(self, raw: bytes) -> list[Span] | None:
        first, last = self.runs[0], self.runs[-1]
        at, end = first.size, len(raw) - last.size
        if not self._sizes:
            return [] if not end and first.is_at(raw, 0) else None
        if at and not first.is_at(raw, 0):
            return None
        holes = []
        for run, size in self._middle:
            start = at + size
            if run.size < 8 or crc32(raw[start : start + min(run.size, _PROBE)]) != run.probe:
                start = _seek(raw, run, at)
            if start < 0 or not run.is_at(raw, start):
                return None
            holes.append((at, start))
            at = start + run.size
        holes.append((at, end))
        return holes if at < end and (not last.size or last.is_at(raw, end)) else None

    def _fits(self, value: bytes, before: Filled, form: int) -> bool:
        """Whether new content, read by itself, is still that slot and nothing more."""
        if len(value) > _LONGEST_CHECKED:
            return False
        text, slot = unescape(value), before.slot
        outline = Outline(text + "\n\n# x" if slot.shape is Shape.SECTION else text)
        found = outline.candidates[0] if outline.candidates else None
        if found is None or (found.key, found.start, found.end) != (slot.key, 0, len(text)):
            return False
        if slot.refusal is None and not is_self_contained(text):
            return False
        if slot.refusal is None and self.has_query and slot.shape is not Shape.ELEMENT and not is_metadata(text, found):
            return False
        if len(self._forms) < 256 and len(value) < 1000:
            self._forms.add(form)
        return True


def _seek(raw: bytes, run: _Run, at: int) -> int:
    probed = min(run.size, _PROBE)
    for _ in range(400):
        at = raw.find(run.opener, at + 1)
        if at < 0 or crc32(raw[at : at + probed]) == run.probe:
            return at
    return -1


class Templates:
    """Filed under their last bytes or, where a slot ends the text, their first."""

    def __init__(self, capacity: int) -> None:
        self._buckets: Table[list[Template]] = Table(capacity)

    def add(self, scope: bytes, raw: bytes, template: Template) -> None:
        if template.runs[-1].size >= _PROBE:
            key: Hashable = (scope, crc32(raw[-_PROBE:]))
        else:
            key = (scope, ~crc32(raw[:_PROBE])) if template.runs[0].size >= _PROBE else scope
        others = [other for other in self._buckets.get(key) or () if other.runs != template.runs]
        self._buckets.put(key, [template, *others][:_PER_BUCKET])

    def match(self, scope: bytes, raw: bytes) -> tuple[Reading, Family] | None:
        get = self._buckets.get
        return (
            _match(get((scope, crc32(raw[-_PROBE:]))), raw)
            or _match(get((scope, ~crc32(raw[:_PROBE]))), raw)
            or _match(get(scope), raw)
        )


def _match(bucket: list[Template] | None, raw: bytes) -> tuple[Reading, Family] | None:
    if bucket:
        for template in bucket[:]:
            if template.uses_left <= 0:
                bucket.remove(template)
                continue
            try:
                reading = template.match(raw)
            except ValueError:  # a hole that ends inside an escape or a character
                continue
            if reading is not None:
                return reading, template.family
    return None
