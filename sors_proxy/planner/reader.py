"""Reads a text against its family's history: by template when it is known, else by parsing it."""

from collections.abc import Callable

from sors_proxy.planner.blocks import check_size
from sors_proxy.planner.candidates import Candidate, Shape
from sors_proxy.planner.guards import Guards
from sors_proxy.planner.history import History, Sighting, SlotSighting
from sors_proxy.planner.judgement import Judgement, Parsed
from sors_proxy.planner.options import Options
from sors_proxy.planner.outline import Outline
from sors_proxy.planner.prompt import Text
from sors_proxy.planner.reading import Reading
from sors_proxy.planner.tables import Table, fingerprint
from sors_proxy.planner.templates import Template, Templates


class Reader:
    def __init__(self, options: Options) -> None:
        self.history = History(options)
        self.on_sighting: Callable[[Sighting], None] | None = None
        self._options = options
        self._templates = Templates(max(16, options.max_fingerprints // 8))
        self._verdicts: Table[bool] = Table(options.max_fingerprints)

    def recognise(self, text: Text, scope: bytes) -> Reading | None:
        found = self._templates.match(scope, text.raw)
        if found is None:
            return None
        self.history.touch(found[1])
        return found[0]

    def learn(self, text: Text, scope: bytes) -> Parsed:
        check_size(text.raw)
        outline = Outline(text.chars)
        guards = Guards(outline, self._verdicts)
        most = self.history.most_per_text
        sizes = {atom.print: atom.end - atom.start for atom in outline.atoms[:most]}
        sighting = Sighting(scope, sizes, _slot_sightings(outline, guards, outline.candidates[:most]))
        family, novel = self.history.observe(sighting)
        if self.on_sighting is not None:
            self.on_sighting(sighting)
        return Parsed(outline, guards, family, novel)

    def reparse(self, text: Text, parsed: Parsed) -> Parsed:
        """The same sighting, after its blocks were put in another order."""
        outline = Outline(text.chars)
        return Parsed(outline, Guards(outline, self._verdicts), parsed.family, parsed.novel)

    def conclude(
        self, text: Text, parsed: Parsed, *, context: str | None, fixed_before: bytes = b"", memorable: bool = True
    ) -> Reading:
        """`context` is the text around a user message, and None for system text.

        `fixed_before` is what this text held outside its slots in the conversation's last request.
        """
        judge = Judgement(parsed, self._options, context, self.history.most_per_text)
        reading = judge.reading(text, fixed_before)
        family = parsed.family
        repeats = family.requests > 1 and judge.all_recur and (judge.all_static or family.is_mature)
        if memorable and repeats and (context is None or judge.query_is_plain):
            # What never changes inside a slot must go on counting as seen, too.
            constant = (atom for atom in judge.atoms if family.is_constant(atom.print))
            atoms = frozenset(atom.print for atom in (*judge.fixed_atoms, *constant))
            self._templates.add(family.scope, text.raw, Template(text.raw, reading, family, atoms, context is not None))
        return reading


def _slot_sightings(outline: Outline, guards: Guards, candidates: list[Candidate]) -> list[SlotSighting]:
    sightings = []
    for index, candidate in enumerate(candidates):
        value = own = outline.print_of((candidate.start, candidate.end))
        if candidate.shape is Shape.SECTION:
            pieces, at = [], candidate.start
            for inner in range(index + 1, len(candidates)):
                held = candidates[inner]
                if held.start >= candidate.end:
                    break
                if held.start >= at and not guards.belongs_to_its_place(held):
                    pieces.append(outline.text[at : held.start])
                    at = held.end
            if pieces:
                own = fingerprint("".join([*pieces, outline.text[at : candidate.end]]).encode())
        size = 0 if candidate.shape is Shape.STATEMENT else candidate.end - candidate.start
        sightings.append(SlotSighting(candidate.key, value, own, size, candidate.shape is Shape.STATEMENT))
    return sightings
