"""Turns the blocks that change in a client's texts into rules that could be proposed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sors_proxy.planner.moves.rules import Anchors, ApplicationRules, DocumentsRule, Message, MoveRule
from sors_proxy.planner.safety.guards import Guards
from sors_proxy.planner.safety.landing import query_start
from sors_proxy.planner.safety.order import are_ranked
from sors_proxy.planner.survey import Survey
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.documents import find_divider, split_documents
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span
from sors_proxy.planner.text.units import Unit
from sors_proxy.tune.anchors import anchors_for, block_in, first_that_holds, identifying_texts
from sors_proxy.tune.blocks import Surveyed, outlines_of, survey
from sors_proxy.tune.doubts import Doubt, doubts_about, farthest, instructs
from sors_proxy.tune.traffic import LEAST_TEXTS, Client

_NEAR_TO_FAR = list(Destination)


@dataclass(eq=False)
class Proposal:
    """One rule, with an example of what it takes."""

    anchors: Anchors
    text: str
    span: Span
    choices: tuple[Destination, ...] = ()  # the farthest first; none for documents
    doubts: tuple[Doubt, ...] = ()
    instructs: bool = False
    values: int = 0  # how many different ones the log has
    message: Message = "system"
    divider: tuple[str, str] = ("", "")

    @property
    def may_part_text(self) -> bool:
        return any(doubt.parts_text for doubt in self.doubts)

    def rule(self, name: str, to: Destination) -> MoveRule | DocumentsRule:
        return (
            MoveRule(name, self.anchors, to)
            if self.choices
            else DocumentsRule(name, self.anchors, *self.divider, self.message)
        )


def proposals_for(client: Client, existing: ApplicationRules | None) -> list[Proposal]:
    """Every rule that could be written, whether or not it pays."""
    found: list[Proposal] = []
    texts = client.texts if client.has_system_text else []
    if len(texts) >= LEAST_TEXTS:
        outlines = outlines_of(texts)
        found += _moves(client, [survey(outline, texts) for outline in outlines])
        found += _documents(outlines, texts, "system", "")
    asked = list(dict.fromkeys(request.asked for request in client.requests if "\n" in request.asked))
    if len(asked) >= LEAST_TEXTS:
        found += _documents(outlines_of(asked), asked, "user", texts[0] if texts else "")
    return [one for one in found if existing is None or not _is_covered(one, existing)]


def identify(client: Client, others: Sequence[Client], name: str) -> ApplicationRules | None:
    """A match that fits no other client, by its words if they can tell, else with its tools or its model."""
    texts = client.texts
    stretches = list(dict.fromkeys(identifying_texts(outlines_of(texts)[0], texts)))
    narrowing = [("", ())] + [("", tuple(sorted(client.tools)))] * bool(client.tools) + [(client.model, ())]
    for model, tools in narrowing:
        rivals = [
            text
            for other in others
            if ApplicationRules(name, "", model, tools).admits(other.model, other.tools)
            for text in other.texts
        ]
        if match := next((one for one in stretches if not any(one in text for text in rivals)), None):
            return ApplicationRules(name, match, model, tools)
    return None


def _is_covered(proposal: Proposal, existing: ApplicationRules) -> bool:
    block = proposal.text[slice(*proposal.span)]
    rules = existing.moves if proposal.choices else existing.documents
    taken = (block_in(proposal.text, rule.anchors) for rule in rules if rule.message == proposal.message)
    return any(other and (other in block or block in other) for other in taken)


def _moves(client: Client, surveyed: Sequence[Surveyed]) -> list[Proposal]:
    texts = client.texts
    runs = {one.outline.text: dict(_runs(one)) for one in surveyed}
    guards = {one.outline.text: Guards(one.outline) for one in surveyed}

    def is_whole(text: str, block: str) -> bool:
        if text not in runs:  # the survey has not read it, so it must at least be balanced
            return all(container.closed for container in Outline(block).containers)
        return block in runs[text]

    found: list[Proposal] = []
    # The text with the most blocks comes first, and the others add the blocks that it lacks.
    for one in sorted(surveyed, key=lambda one: -len(one.units))[:4]:
        text = one.outline.text
        for units in _neighbours(one):
            marked = [block for proposal in found if (block := block_in(text, proposal.anchors))]
            if any(text[unit.start : unit.end] in block for unit in units for block in marked):
                continue
            spans = [(unit.start, unit.end) for unit in units]
            options = [first_that_holds(anchors_for(one.outline, span, texts), texts, is_whole) for span in spans]
            # Neighbours that no anchor can tell apart move as one.
            if not all(options) and len(spans) > 1:
                whole = (spans[0][0], spans[-1][1])
                if together := first_that_holds(anchors_for(one.outline, whole, texts), texts, is_whole):
                    spans, options = [whole], [together]
            for span, anchors in zip(spans, options, strict=True):
                if anchors is not None:
                    places = [(guards[t], runs[t][block]) for t in runs if (block := block_in(t, anchors))]
                    found.append(_move(client, Proposal(anchors, text, span), places))
    return [one for one in found if one.values >= 2]


def _move(client: Client, proposal: Proposal, places: list[tuple[Guards, list[Unit]]]) -> Proposal:
    """Each place is the block in one text. What holds in any of them holds for the rule."""
    values = {text: block_in(text, proposal.anchors) for text in client.texts}
    first: dict[bytes, str | None] = {}
    changed = {
        r.thread for r in client.requests if r.thread and first.setdefault(r.thread, values[r.lead]) != values[r.lead]
    }
    limit = min((farthest(g.outline, unit) for g, units in places for unit in units), key=_NEAR_TO_FAR.index)
    lifetimes = [Destination.TURN] * bool(changed) + [Destination.CONVERSATION, Destination.SYSTEM]
    proposal.choices = tuple(to for to in lifetimes if _NEAR_TO_FAR.index(to) <= _NEAR_TO_FAR.index(limit))
    proposal.instructs = any(instructs(g.outline, unit) for g, units in places for unit in units)
    doubts = (doubt for g, units in places for doubt in doubts_about(g, _as_one(units)))
    proposal.doubts = tuple(sorted(dict.fromkeys(doubts), key=lambda doubt: not doubt.parts_text))[:5]
    proposal.values = len(set(values.values()))
    return proposal


def _as_one(units: list[Unit]) -> Unit:
    first, last = units[0], units[-1]
    if first is last:
        return first
    return Unit(first.shape, first.start, last.end, (first.body[0], last.body[1]), first.name, first.lead_in, last.note)


def _neighbours(surveyed: Surveyed) -> list[list[Unit]]:
    """Units with only white space between them."""
    groups: list[list[Unit]] = []
    for unit in surveyed.units:
        if groups and not surveyed.outline.text[groups[-1][-1].end : unit.start].strip():
            groups[-1].append(unit)
        else:
            groups.append([unit])
    return groups


def _runs(surveyed: Surveyed) -> Iterator[tuple[str, list[Unit]]]:
    for units in _neighbours(surveyed):
        for run in (units, *([unit] for unit in units)):
            yield surveyed.outline.text[run[0].start : run[-1].end], run


def _documents(outlines: Sequence[Outline], texts: Sequence[str], message: Message, context: str) -> list[Proposal]:
    lists = {outline.text: span for outline in outlines if (span := _document_list(outline, message, context))}
    dividers = sorted(find_divider(text[slice(*span)]) for text, span in lists.items())
    if 2 * len(lists) <= len(outlines):
        return []
    divider = max((list(group) for _, group in groupby(dividers)), key=len)[0]

    def is_whole(text: str, block: str) -> bool:
        documents = [block[start:end] for start, end in split_documents(block, *divider)]
        as_surveyed = text not in lists or text[slice(*lists[text])] == block
        return as_surveyed and (len(documents) < 2 or not are_ranked(documents))

    outline = next(outline for outline in outlines if outline.text in lists)
    span = lists[outline.text]
    anchors = first_that_holds(anchors_for(outline, span, texts, inner=True), texts, is_whole)
    return [Proposal(anchors, outline.text, span, message=message, divider=divider)] if anchors else []


def _document_list(outline: Outline, message: Message, context: str) -> Span | None:
    judged = Survey(outline, (lambda: context) if message == "user" else None, wants_documents=True).units()
    unit = next((one.unit for one in judged if one.holds_documents), None)
    if unit is None:
        return None
    start, end = unit.body
    if message == "user" and unit.shape is Shape.PROSE and start < (query := query_start(outline) or end) < end:
        end = start + len(outline.text[start:query].rstrip())
    return start, end
