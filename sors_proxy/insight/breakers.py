"""Names the text that breaks a cache: the first thing that has changed, ahead of text that has not."""

import re
from collections import Counter
from dataclasses import dataclass, field

from sors_proxy.insight.advice import SETTINGS, Prospects
from sors_proxy.insight.estimate import Observation
from sors_proxy.planner import Reason
from sors_proxy.planner.safety.clocks import statement
from sors_proxy.planner.text.lines import field_label, without_bullet
from sors_proxy.planner.text.strings import escape
from sors_proxy.rewriter import Draft

_LEAST_COST = 100  # characters
_MOST_BREAKERS = 2000
_SHOWN = 200  # characters
_DIGITS = re.compile(r"\d+")

_REARRANGED = "(parts that come and go, or change places)"
_TUNE = "Run sors tune, and review the rule that it proposes."
_MOVE_IT = "Put it at the end of the message, or wrap it in <dynamic> tags and the unchanging text in <static> tags."
# For each reason: what Sors did, and what the prompt's author could change.
_EXPLANATIONS = {
    Reason.REORDERED: ("moved it", _MOVE_IT),
    Reason.TURN_WOULD_HELP: (
        "keeps it in the system text, so the tools and history behind it are still computed again",
        "Send it in the newest user message.",
    ),
    Reason.LEARNING: ("had not yet seen it change often enough", "Use tags, which need no learning."),
    Reason.NO_GAIN: ("left it, because no move that it may make would pay", _MOVE_IT),
    Reason.PINNED_BY_REFERENCE: (
        "left it, because other text points at it by position",
        'Name it instead of saying "above", "the following" or "it", or move both together.',
    ),
    Reason.PINNED_BY_SEQUENCE: (
        "left it, because it is part of steps, branches or rules that override each other",
        "Give the step a name for the value, and the value itself at the end.",
    ),
    Reason.PINNED_BY_COUNT: (
        "left it, because the prompt counts, numbers or ranks its blocks",
        "Refer to blocks by name, or send them in one order.",
    ),
    Reason.PINNED_BY_SCOPE: (
        "left it, because a heading or a sentence says how to treat the text under it",
        "Send it in a section of its own, at the end.",
    ),
    Reason.UNKNOWN_LANGUAGE: ("left it, because its guards cannot read the prompt's language", _MOVE_IT),
    Reason.INSIDE_CODE: (
        "left it, because it is part of code or data",
        "Take the changing value out of the code, if it need not be there.",
    ),
    Reason.NOT_SELF_CONTAINED: ("left it, because it cannot tell that it stands on its own", _MOVE_IT),
    Reason.TEXT_UNDER_WORK: (
        "left it, because the text is to be translated, edited or reviewed",
        "Take it out of that text, if it is no part of it.",
    ),
    Reason.NO_QUERY: (
        "left it, because the message ends in no question or instruction",
        "End the message with the question, or use <query> tags.",
    ),
    Reason.LAYOUT_DEPENDENT: (
        "left it, because the request echoes, truncates or continues its prompt",
        "Drop that option, or send this text last.",
    ),
    Reason.OPTED_OUT: ("left it, because the model is in SKIP_MODELS", "Send this text last."),
    Reason.DISABLED: ("left it, because auto-detect is off", _MOVE_IT),
    Reason.TOO_LARGE: ("left it, because the text is past the planner's limits", "Send this text last."),
    Reason.UNPARSED: ("left it, because it could not read the request", "Check the request's JSON."),
}
_BY_KIND = {
    "history": (
        "left it, because it never edits a history",
        "Send earlier messages exactly as they were first sent, and trim history in large steps.",
    ),
    "tools": (
        "left it, because it only puts the same tools in the same order",
        "Send the same tools, in the same order, with nothing in them that changes.",
    ),
}


@dataclass
class Breaker:
    application: str  # its label
    kind: str
    text: str = ""
    place: str = ""
    request: int = 0  # one that shows it
    requests: int = 0
    cost: int = 0  # known characters behind it, which were computed again
    nearby: int = 0  # of those, in its own message
    remaining: int = 0  # of the cost, with Sors
    reasons: Counter[Reason] = field(default_factory=Counter)

    @property
    def reason(self) -> Reason:
        settled = (reason for reason in self.reasons if reason is not Reason.LEARNING)
        return max(settled, key=self.reasons.__getitem__, default=Reason.LEARNING)

    def explain(self, prospects: Prospects) -> tuple[Reason, str, str]:
        """Why, what Sors did, and what could be done. It names only remedies that paid for this application."""
        reason, is_last = self.reason, self.nearby < _LEAST_COST * self.requests
        if 5 * self.remaining <= self.cost:
            return Reason.REORDERED, "moved it", "Nothing."
        if self.kind in _BY_KIND:
            return reason, *_BY_KIND[self.kind]
        if reason is Reason.TURN_WOULD_HELP and not prospects.pays("turn"):
            reason = Reason.NO_GAIN
        did, edit = _EXPLANATIONS[reason]
        if reason is Reason.REORDERED:
            did, is_last = "moved it, but some known text behind it is still computed again", self.kind == "system"
        if self.text == _REARRANGED:
            edit = "Send the same parts in the same order, and optional ones last."
        elif is_last and self.kind == "system":
            edit = "Send it in the newest user message."
        if reason is not Reason.TURN_WOULD_HELP and prospects.pays("documents"):
            edit = f"Send retrieved documents in one order, or set {SETTINGS['documents']} after running sors verify."
        elif self.kind == "system" and prospects.is_ahead(prospects.tune, prospects.now):
            edit = f"{_TUNE} Or, if you can edit the prompt: {edit[0].lower()}{edit[1:]}"
        return reason, did, edit


class Breakers:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str, str], Breaker] = {}

    def ranked(self) -> list[Breaker]:
        """What happened only once is an edit, or a new application."""
        recurring = (breaker for breaker in self._found.values() if breaker.requests > 1)
        return sorted(recurring, key=lambda breaker: -breaker.cost)

    def observe(self, number: int, application: str, draft: Draft, seen: Observation, present: str) -> None:
        waste, sent = seen.waste, seen.reuse["as_sent"]
        if waste is None or waste.size < _LEAST_COST:
            return
        role, text = seen.sent.segments[waste.segment]
        offset, piece = waste.culprit or (sent.offset, _REARRANGED)
        piece = piece.strip()[:_SHOWN]
        name = "" if waste.kind in _BY_KIND else _name(piece, text, offset) if waste.culprit else piece
        if (breaker := self._found.get((application, waste.kind, name))) is None:
            breaker = self._found[application, waste.kind, name] = Breaker(application, waste.kind)
        gained = seen.reuse[present].reused - sent.reused
        breaker.requests += 1
        breaker.cost += waste.size
        breaker.nearby += waste.nearby
        breaker.remaining += max(0, waste.size - max(0, gained))
        reason = _reason(piece, draft, gained / waste.size)
        breaker.reasons[reason] += 1
        if not breaker.text or (breaker.reasons[reason] <= 2 and reason is breaker.reason):
            message = sum(segment.role != "tools" for segment in seen.sent.segments[: waste.segment + 1])
            place = f"{role} text (message {message}), line {text.count(chr(10), 0, offset) + 1}"
            breaker.text, breaker.request, breaker.place = piece, number, "tools" if role == "tools" else place
        if len(self._found) > _MOST_BREAKERS:
            self._found = dict(sorted(self._found.items(), key=lambda item: -item[1].cost)[: _MOST_BREAKERS // 2])


def _name(piece: str, text: str, offset: int) -> str:
    """What stays the same when the piece changes: its label, or else the words ahead of it."""
    if said := statement(piece):
        return said.label
    return field_label(without_bullet(piece)) or _DIGITS.sub("", text[max(0, offset - 60) : offset])[-30:]


def _reason(piece: str, draft: Draft, regained: float) -> Reason:
    if draft.turn_would_help and regained < 0.8:
        return Reason.TURN_WOULD_HELP
    if draft.outcome is Reason.REORDERED and regained >= 0.5:
        return Reason.REORDERED
    spelled = escape(piece[:40])
    reason = next((reason for value, reason in draft.findings if spelled in value), draft.outcome)
    return reason if reason in _EXPLANATIONS else Reason.NO_GAIN
