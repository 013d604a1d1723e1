"""Turns what changes in an application's texts into rules that could be accepted, each with its doubts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec

from sors_proxy.planner.find.blocks import Block
from sors_proxy.planner.find.cuts import as_block, changing_runs, cuts_around, grouped
from sors_proxy.planner.moves.rules import Anchors, DocumentsRule, MoveRule, Rule
from sors_proxy.planner.safety import allow_list, order, roles
from sors_proxy.planner.safety.landing import query_start
from sors_proxy.planner.safety.objections import Judge, Objection
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.documents import MOST_DOCUMENTS, find_divider, split_documents
from sors_proxy.planner.text.lines import Kind
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span, trimmed
from sors_proxy.tune.anchors import anchors_for, block_in
from sors_proxy.tune.traffic import Texts

MOST_CUTS = 4
_MOST_RUNS = 24
_EXAMPLES = 3  # texts that are cut


class Cut(msgspec.Struct, frozen=True):
    rule: MoveRule | DocumentsRule
    text: str  # a sample that has the block
    span: Span
    objections: tuple[Objection, ...] = ()
    farthest: Destination = Destination.SYSTEM  # that raises no further doubt
    values: int = 0  # how many different ones the samples have
    is_clock: bool = False

    def overlaps(self, rule: Rule) -> bool:
        span = block_in(self.text, rule.anchors) if type(rule) is type(self.rule) else None
        return (
            span is not None and rule.message == self.rule.message and span[0] < self.span[1] and self.span[0] < span[1]
        )


class Change(msgspec.Struct):
    """Text that changes, and the ways to take it out: none, if no rule could."""

    text: str
    span: Span
    cuts: list[Cut]
    is_part: bool = False  # of a run of changing lines, or a group of such runs


class Cutter:
    def __init__(self, texts: Texts, accepted: Sequence[Rule]) -> None:
        self._texts, self._accepted = texts, accepted
        self._judges: dict[str, Judge] = {}
        self._cuts: dict[tuple[str, Span], Cut | None] = {}

    def moves(self) -> list[Change]:
        """The text with the most runs is cut first, and others add the blocks that it lacks."""
        texts, changes = self._texts, list[Change]()
        outlines = sorted(map(texts.outline, texts.samples), key=lambda one: len(grouped(one, changing_runs(one))))
        examples = 0
        for outline in reversed(outlines) if len(texts.all) > 1 else ():
            known = [*self._accepted, *(cut.rule for change in changes for cut in change.cuts)]
            if (runs := self._runs_outside(outline, known)) and examples < _EXAMPLES:
                examples += 1
                found = self._changes(outline, runs[:_MOST_RUNS])
                changes += [change for change in found if change.cuts or examples == 1]
        return changes

    def selected(self, text: str, span: Span) -> Cut | None:
        outline = self._texts.outline(text)
        return self._cut(outline, as_block(outline, span, allow_list.CUES))

    def documents(self, elsewhere: str) -> list[Change]:
        texts = self._texts
        if len(texts.all) < 2:
            return []
        # In a text that has a usual amount of them.
        outlines = sorted(
            map(texts.outline, texts.samples), key=lambda one: len(one.text) - one.static_size(0, len(one.text))
        )
        outline, changes = outlines[len(outlines) // 2], list[Change]()
        query = (query_start(outline) if texts.message == "user" else None) or len(outline.text)
        runs = [trimmed(outline.text, start, min(end, query)) for start, end in changing_runs(outline) if start < query]
        for group in grouped(outline, runs)[:_MOST_RUNS]:
            for span in dict.fromkeys([(group[0][0], group[-1][1]), *group]):
                blocks = (one for one in cuts_around(outline, span, allow_list.CUES) if one.end <= query)
                cuts = [cut for block in blocks if (cut := self._documents(outline, block, elsewhere))]
                if cuts := self._ranked(
                    [cut for cut in cuts if not any(cut.overlaps(c.cuts[0].rule) for c in changes)]
                ):
                    changes.append(Change(outline.text, span, cuts))
        return changes

    def _runs_outside(self, outline: Outline, rules: Sequence[Rule]) -> list[Span]:
        runs = changing_runs(outline)
        for start, end in self._taken(outline, rules):
            parts = (part for a, b in runs for part in ((a, min(b, start)), (max(a, end), b)) if part[0] < part[1])
            runs = [span for part in parts if (span := trimmed(outline.text, *part))[0] < span[1]]
        return sorted(set(runs))

    def _taken(self, outline: Outline, rules: Sequence[Rule]) -> list[Span]:
        moves = (rule for rule in rules if isinstance(rule, MoveRule) and rule.message == self._texts.message)
        return [span for rule in moves if (span := block_in(outline.text, rule.anchors))]

    def _changes(self, outline: Outline, runs: list[Span]) -> Iterator[Change]:
        seen: set[Span] = set()
        for group in grouped(outline, runs):
            whole = [(group[0][0], group[-1][1])] if len(group) > 1 else []
            parts = [part for run in group for part in self._parts(outline, run)]
            for span in dict.fromkeys([*group, *whole, *parts]):
                blocks = cuts_around(outline, span, allow_list.CUES)
                cuts = self._ranked([cut for block in blocks if (cut := self._cut(outline, block))])
                # Runs in one container have the same likeliest cut.
                if cuts[0].span not in seen if cuts else span in group:
                    yield Change(outline.text, span, cuts, span not in group)
                    seen.update(cut.span for cut in cuts[:1])

    def _parts(self, outline: Outline, run: Span) -> Iterator[Span]:
        """Its first and last line alone, and the rest without each. Of one line, the sentences that change."""
        lines = outline.lines_in(*run)
        if len(lines) == 1:
            sentences = (span for span in outline.sentences_at(outline.index_at(run[0])) if run[0] <= span[0] < run[1])
            yield from (
                s for s in sentences if not all(outline.text[s[0] : s[1]] in one for one in self._texts.samples)
            )
        for own, rest in ((lines[0], lines[1:]), (lines[-1], lines[:-1])) if len(lines) > 1 else ():
            if own.kind is Kind.FIELD or allow_list.CUES.is_clock(own.text):
                yield from ((own.start, own.end), (rest[0].start, rest[-1].end))

    def _ranked(self, cuts: list[Cut]) -> list[Cut]:
        """The fewest doubts first. A clock that can do without what is around it can go farther alone."""
        ranked: dict[Anchors, Cut] = {}
        for cut in sorted(cuts, key=lambda cut: (len(cut.objections), bool(cut.objections) or not cut.is_clock)):
            # An anchor that only one text has is itself a value.
            recurs = sum(cut.rule.anchors.start in text for text in self._texts.all) > 1
            if recurs and not any(map(cut.overlaps, self._accepted)):
                ranked.setdefault(cut.rule.anchors, cut)
        return list(ranked.values())[:MOST_CUTS]

    def _cut(self, outline: Outline, block: Block) -> Cut | None:
        key = outline.text, (block.start, block.end)
        if key not in self._cuts:
            # Rules that would empty a message do not fire.
            taken = [key[1], *self._taken(outline, self._accepted)]
            lines = outline.lines_in(*outline.message_at(block.start))
            is_all = all(any(start <= line.start and line.end <= end for start, end in taken) for line in lines)
            anchors = None if is_all else anchors_for(self._texts, outline, key[1])
            self._cuts[key] = self._judged(outline, block, anchors) if anchors else None
        return self._cuts[key]

    def _judged(self, outline: Outline, block: Block, anchors: Anchors) -> Cut:
        text, span = outline.text, (block.start, block.end)
        judge = self._judges.get(text) or self._judges.setdefault(text, Judge(outline))
        clock = allow_list.clock_in(outline, block)
        objections = {one.words: one for one in judge.objections(block, clock, len(text))}
        values = {sample[slice(*(block_in(sample, anchors) or (0, 0)))] for sample in self._texts.all}
        is_prose = block.shape in (Shape.PROSE, Shape.SENTENCE) and not allow_list.is_background(outline, block)
        if clock is None and (
            roles.claims_authority(outline, block) or any(map(roles.value_claims_authority, list(values)[:8]))
        ):
            farthest = Destination.SYSTEM
        elif clock is None and (is_prose or roles.gives_orders(outline, block)):
            farthest = Destination.CONVERSATION
        else:
            farthest = Destination.TURN
        # Where no closing mark ends it, the client may add anything to it later.
        guarded = farthest is not Destination.SYSTEM and not anchors.holds_end and anchors.end != "\n"
        rule = MoveRule("", anchors, permissions_stay=guarded)
        return Cut(rule, text, span, tuple(objections.values()), farthest, len(values), clock is not None)

    def _documents(self, outline: Outline, block: Block, elsewhere: str) -> Cut | None:
        texts, span = self._texts, trimmed(outline.text, *order.without_label(outline.text, block.body))
        if "\n" not in outline.text[slice(*span)] and outline.text[span[0]] not in "[<":
            return None
        if (anchors := anchors_for(texts, outline, span, outside=True)) is None:
            return None
        lists = [text[slice(*found)] for text in texts.all if (found := block_in(text, anchors))]
        (divider, _), *_ = Counter(map(find_divider, lists)).most_common()
        split = [[text[a:b] for a, b in split_documents(text, *divider)] for text in lists]
        split = [documents for documents in split if 2 <= len(documents) <= MOST_DOCUMENTS]
        if 2 * len(split) <= len(lists) or len(set(chain(*split))) == sum(map(len, split)):
            return None
        if block.shape is Shape.LIST and "\n\n" in outline.text[slice(*span)]:  # paragraphs that open with a field
            block = msgspec.structs.replace(block, shape=Shape.PROSE)
        objections = order.objections_to_reordering(outline, block, split, elsewhere)
        return Cut(DocumentsRule("", anchors, *divider, texts.message), outline.text, span, tuple(objections))
