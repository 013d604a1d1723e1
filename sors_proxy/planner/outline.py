"""A text taken apart: its blocks, its candidates for moving, and the atoms by which it is recognised."""

from bisect import bisect_left
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from sors_proxy.planner.blocks import Block, Kind, parse
from sors_proxy.planner.candidates import Candidate, Shape, find_candidates, title_of
from sors_proxy.planner.prompt import Span
from sors_proxy.planner.sentences import sentences
from sors_proxy.planner.tables import fingerprint

_LONG_BLOCK = 2000
_FINEST_SPLIT = 256  # atoms in one block


class Atom(NamedTuple):
    start: int
    end: int
    print: bytes


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text
        self.blocks = parse(text)
        self.candidates = find_candidates(text, self.blocks)

    @cached_property
    def title(self) -> int | None:
        return title_of(self.blocks)

    @cached_property
    def headings(self) -> list[int]:
        return [index for index, block in enumerate(self.blocks) if block.kind is Kind.HEADING]

    @cached_property
    def atoms(self) -> list[Atom]:
        """Blocks, less the clocks in them.

        A block that is much of the text is cut finer, so one change costs little.
        """
        clocks: dict[int, list[Candidate]] = {}
        for candidate in self.candidates:
            if candidate.shape is Shape.STATEMENT:
                clocks.setdefault(candidate.first, []).append(candidate)
        edges = sorted(
            {edge for one in self.candidates if one.shape is not Shape.SECTION for edge in (one.start, one.end)}
        )
        long = min(_LONG_BLOCK, len(self.text) // 4)
        atoms = []
        for index, block in enumerate(self.blocks):
            skipped = {clock.start for clock in clocks.get(index, ())}
            cuts = [block.start, *edges[bisect_left(edges, block.start + 1) : bisect_left(edges, block.end)], block.end]
            if block.end - block.start > long:
                cuts = sorted({*cuts, *self._finer(block)})
            for start, end in pairwise(cuts):
                if start not in skipped and (piece := self.text[start:end].strip()):
                    atoms.append(Atom(start, end, fingerprint(piece.encode())))
        return atoms

    def atoms_within(self, start: int, end: int) -> list[Atom]:
        starts = self._atom_starts
        return self.atoms[bisect_left(starts, start) : bisect_left(starts, end)]

    def print_of(self, span: Span) -> bytes:
        return fingerprint(self.text[span[0] : span[1]].encode())

    @cached_property
    def _atom_starts(self) -> list[int]:
        return [atom.start for atom in self.atoms]

    def _finer(self, block: Block) -> list[int]:
        if block.lines:
            starts = [start for line in block.lines for start, _ in sentences(self.text, *line)]
        else:
            starts, at = [], block.start
            while (at := self.text.find("\n", at, block.end) + 1) > 0:
                starts.append(at)
        return starts[:: len(starts) // _FINEST_SPLIT + 1]
