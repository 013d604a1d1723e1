"""The review of held requests. The server, `sors tune` and `sors analyze` all show this."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, MoveRule
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span
from sors_proxy.tune.anchors import block_in
from sors_proxy.tune.breakers import breakers_of
from sors_proxy.tune.cuts import Cut
from sors_proxy.tune.proposals import Choice, Offer, Proposer, rule_for, rule_id, with_rule
from sors_proxy.tune.traffic import Application

PLACES = {
    Destination.SYSTEM: "the end of its own message",
    Destination.CONVERSATION: "the start of the first user message",
    Destination.TURN: "the newest user message or tool result",
}
_QUOTED = 60  # characters
_NOTICEABLE = 0.1  # of the prefill


class Doubt(msgspec.Struct, frozen=True):
    words: str
    about: Span  # in the cut's text


class Proposed(msgspec.Struct, frozen=True):
    """One cut, with all that it takes to show it and to accept it."""

    cut: Cut
    to: Destination
    application: ApplicationRules  # with the rules that it had
    place: int  # among those
    requests: tuple[int, ...]  # the numbers of one request for each text that has the block; its own comes first
    gain: float  # times less prefill than going direct, with it and the other proposals
    gain_without: float

    @property
    def id(self) -> str:
        return rule_id(self.application.name, self.cut.rule)

    @property
    def is_move(self) -> bool:
        return isinstance(self.cut.rule, MoveRule)

    def rule(self, to: Destination) -> MoveRule | DocumentsRule:
        return rule_for(self.cut, to)

    def rules(self, to: Destination) -> ApplicationRules:
        return with_rule(self.application, self.rule(to), self.place)

    def doubts(self, to: Destination) -> list[Doubt]:
        cut = self.cut
        doubts = [Doubt(f'{one.words} See "{_quoted(cut.text, one.about)}"', one.about) for one in cut.objections]
        if self.is_move and cut.farthest is Destination.SYSTEM and to is not Destination.SYSTEM:
            doubts.append(
                Doubt("It speaks of permissions or safety. In a user's message it loses authority.", cut.span)
            )
        elif self.is_move and cut.farthest is Destination.CONVERSATION and to is Destination.TURN:
            doubts.append(Doubt("It may hold instructions, which could then become part of a tool's result.", cut.span))
        return doubts

    def note(self, to: Destination) -> str:
        """What changes beside the position."""
        if not self.is_move:
            return "The retriever's ranking is lost."
        if to is Destination.SYSTEM:
            return "It stays system text."
        role = "It is system text now, and becomes part of " + PLACES[to].removeprefix("the start of ") + "."
        return f"{role} It may hold instructions." if self.cut.farthest is Destination.CONVERSATION else role


class Reviewed(msgspec.Struct, frozen=True):
    """One application. Its costs are characters of prefill on its held requests."""

    name: str
    requests: tuple[int, ...]  # by number
    conversations: int
    direct: int
    accepted: int  # under the rules that it has
    proposed: int  # and with the best of the proposals too
    proposals: list[list[Proposed]]  # the most valuable first, each with its likeliest cut first
    remarks: list[str]  # why there is no proposal, or why one is missing


def review(proposer: Proposer, refused: Collection[str] = (), may_dare: bool = True) -> Reviewed:
    application = proposer.application
    offers, choice = proposer.proposals(refused, may_dare)
    accepted = proposer.cost(whole=True)
    return Reviewed(
        application.name,
        tuple(request.held.number for request in application.requests),
        application.conversations,
        application.direct,
        accepted,
        min(accepted, proposer.cost(choice, whole=True)),
        [[proposed(proposer, offer) for offer in cuts] for cuts in offers],
        list(_remarks(proposer, choice, bool(refused))),
    )


def proposers_for(applications: Sequence[Application], rules: Sequence[ApplicationRules]) -> Iterator[Proposer]:
    earlier: list[Proposer] = []
    for application in applications:
        proposer = Proposer(application, [other for other in applications if other is not application], rules)
        # The first match wins, so rules that were accepted meanwhile for one like it are this one's too.
        accepted = (one.rules for one in reversed(earlier) if one.rules and one.rules.rules and not application.rules)
        proposer.rules = next(filter(application.requests[-1].is_matched_by, accepted), proposer.rules)
        earlier.append(proposer)
        yield proposer


def proposed(proposer: Proposer, offer: Offer) -> Proposed:
    cut, rules, application = offer.cut, proposer.rules, proposer.application
    assert rules is not None  # with no match, nothing is offered
    texts = application.system if cut.rule.message == "system" else application.user
    holders = (text for text in (cut.text, *reversed(texts.all)) if block_in(text, cut.rule.anchors))
    gains = round(offer.gain, 2), round(offer.gain_without, 2)
    requests = tuple(dict.fromkeys(texts.sent_in[text] for text in holders))
    return Proposed(cut, offer.to, rules, proposer.place_of(cut, rules), requests, *gains)


def _quoted(text: str, span: Span) -> str:
    """A few words alone are shown with those around them."""
    start, end = span
    if end - start < _QUOTED // 3:
        start = max(start - _QUOTED // 2, text.rfind("\n", 0, start) + 1)
        end = start + _QUOTED
    return text[start : min(end, start + _QUOTED)].strip().partition("\n")[0]


def _remarks(proposer: Proposer, choice: Choice, has_refusals: bool) -> Iterator[str]:
    """Nothing that costs prefill is passed over in silence."""
    application = proposer.application
    breakers = breakers_of(application, proposer.rules)
    costs = {one.kind for one in breakers if one.remaining > _NOTICEABLE * application.direct}
    if "tools" in costs:
        yield "Its tools change from request to request, so all that follows them is computed again. No rule can help."
    if "history" in costs:
        yield "Its client rewrites earlier messages, so the history is computed again. No rule can help."
    if proposer.rules is None and proposer.changes:
        yield "No long stretch of its wording is its own, so a rule could not tell it from other applications."
    for change in (change for change in proposer.changes if not change.cuts):
        yield (
            f'No rule can take "{_quoted(change.text, change.span)}": it is all of its message, '
            "or no unchanging text marks it in every request."
        )
    if choice or proposer.rules is None or costs & {"tools", "history"}:
        return
    if has_refusals:
        yield "Nothing that is left would pay."
    elif len(application.leads) < 2 and application.conversations < 6:
        yield (
            "Too few different texts to tell: its system text has not changed yet. "
            "Use it in a new conversation, in another project or on another day."
        )
    elif "user" in costs:
        yield "What changes is in the user's message, ahead of text that does not. Write a rule by hand, or tag it."
    else:
        yield "Nothing more to gain: no move of what changes would save prefill."
