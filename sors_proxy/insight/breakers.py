"""Finds the text that breaks a cache: the first thing that is new, ahead of text that has been seen before."""

import re
from collections import Counter
from dataclasses import dataclass, field

from sors_proxy.insight.rendering import Rendered
from sors_proxy.insight.reuse import BLOCK, RecentSet, Reuse
from sors_proxy.planner import Reason
from sors_proxy.planner.safety.clocks import statement
from sors_proxy.planner.text.lines import field_label, without_bullet
from sors_proxy.planner.text.strings import unescape
from sors_proxy.rewriter import Draft

_PIECE = re.compile(r"(?:[^\n.。]++|\.(?!\s))++[.。]?")  # a sentence, or what a line holds of one
_LEAST_COST = 100  # characters
_MOST_BREAKERS = 2000

_MOVE_IT = "Put it at the end of the message, or wrap it in <dynamic> tags and the unchanging text in <static> tags."
# For each reason: what Sors did, and what the author could change.
EXPLANATIONS = {
    Reason.REORDERED: (
        "moved it",
        "Nothing. Sending it behind the unchanging text would get the same gain from the first request.",
    ),
    Reason.TURN_WOULD_HELP: (
        "keeps it in the system text, so the tools and history behind it are still computed again",
        "Send it in the newest user message, or set DYNAMIC_PLACEMENT=turn after running sors verify.",
    ),
    Reason.LEARNING: ("had not yet seen it change often enough", "Nothing, or use tags, which need no learning."),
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
HISTORY_ADVICE = "Send earlier messages exactly as they were first sent, and trim history in large steps."
DOCUMENT_ADVICE = (
    "Send retrieved documents in one order, or set ENABLE_DOCUMENT_REORDER=true after running sors verify."
)
TOOL_ADVICE = "Send the same tools, in the same order, with nothing in them that changes."


@dataclass
class Breaker:
    text: str
    place: str
    request: int  # one that shows it
    requests: int = 0
    cost: int = 0  # characters behind it that had been seen before, and were computed again
    remaining: int = 0  # of those, with Sors
    reasons: Counter[Reason] = field(default_factory=Counter)
    advice: str = ""  # when there is something better to say than the reason's own

    @property
    def reason(self) -> Reason:
        settled = [reason for reason, _ in self.reasons.most_common() if reason is not Reason.LEARNING]
        return settled[0] if settled else Reason.LEARNING


class Breakers:
    def __init__(self, memory: int) -> None:
        self._seen = RecentSet(memory)
        self._found: dict[tuple[str, str], Breaker] = {}

    def top(self, count: int) -> list[Breaker]:
        return sorted(self._found.values(), key=lambda breaker: -breaker.cost)[:count]

    def observe(self, number: int, prompt: Rendered, draft: Draft, reuse: dict[str, Reuse]) -> None:
        sent = reuse["as_sent"]
        cost, before, culprit = self._trace(prompt, sent)
        if culprit is None or cost < _LEAST_COST:
            return
        role, text = prompt.segments[sent.segment]
        piece = culprit[0].strip()
        said = statement(piece)
        name = (
            ""
            if role == "tools"
            else said.label
            if said
            else field_label(without_bullet(piece)) or re.sub(r"\d", "", before)[:60]
        )
        breaker = self._found.setdefault((role, name), Breaker(piece[:200], "", number))
        breaker.requests += 1
        breaker.cost += cost
        breaker.remaining += max(0, cost - max(0, reuse["sors"].reused - sent.reused))
        reason = _reason(piece, draft, cost, reuse)
        breaker.reasons[reason] += 1
        if reason is breaker.reason and breaker.reasons[reason] == 1:
            place = f"{role} text (message {sent.segment + 1}), line {text.count(chr(10), 0, culprit.start()) + 1}"
            breaker.text, breaker.request, breaker.place = piece[:200], number, "tools" if role == "tools" else place
        if reason is not Reason.REORDERED:
            if role == "tools":
                breaker.advice = TOOL_ADVICE
            elif role != "system" and any(later.role == "assistant" for later in prompt.segments[sent.segment :]):
                breaker.advice = HISTORY_ADVICE
            elif reuse.get("documents", sent).reused > reuse["sors"].reused + _LEAST_COST:
                breaker.advice = DOCUMENT_ADVICE
        if len(self._found) > _MOST_BREAKERS:
            self._found = dict(sorted(self._found.items(), key=lambda item: -item[1].cost)[: _MOST_BREAKERS // 2])

    def _trace(self, prompt: Rendered, sent: Reuse) -> tuple[int, str, re.Match[str] | None]:
        """How much known text lies behind the break, the piece ahead of it, and the piece that it is in."""
        see, cost, before = self._seen.see, 0, ""
        culprit: re.Match[str] | None = None
        scope = hash(prompt.scope)
        for index in range(sent.segment, len(prompt.segments)):
            text = prompt.segments[index].text
            at_break = index == sent.segment
            if see(hash((scope, text))) and not at_break:
                cost += len(text)
                continue
            start = text.rfind("\n", 0, max(0, sent.offset - 200)) + 1 if at_break else 0
            fresh: set[str] = set()
            previous, settled = "", not at_break
            for piece in _PIECE.finditer(text, start):
                words = piece[0]
                known = see(hash((scope, words))) and words not in fresh
                if not known:
                    fresh.add(words)
                if settled or piece.start() >= sent.offset + BLOCK:
                    cost += len(words) + 1 if known else 0
                elif piece.end() > sent.offset and (culprit is None or not known):
                    # The break is in this block: at its first new piece or, if only the order is new, at its start.
                    culprit, before, settled = piece, previous, not known
                previous = words
        return cost, before, culprit


def _reason(piece: str, draft: Draft, cost: int, reuse: dict[str, Reuse]) -> Reason:
    gained = reuse["sors"].reused - reuse["as_sent"].reused
    if draft.turn_would_help and gained < 0.8 * cost:
        return Reason.TURN_WOULD_HELP
    found = next((reason for value, reason in draft.findings if piece in unescape(value)), None)
    if found is None and draft.outcome is Reason.REORDERED:
        return Reason.REORDERED if 2 * gained >= cost else Reason.NOT_SELF_CONTAINED
    reason = found or draft.outcome
    return reason if reason in EXPLANATIONS else Reason.NOT_SELF_CONTAINED
