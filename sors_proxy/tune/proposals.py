"""Proposes rules for one application. Every saving is that of a replay under rules that can really be accepted."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec

from sors_proxy.planner.cost.ledger import CLEARLY_AHEAD, take_back
from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, Rule
from sors_proxy.planner.moves.tools import tool_names
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import fingerprint
from sors_proxy.tune.anchors import LONG_MATCH, block_in, own_wording
from sors_proxy.tune.cuts import Change, Cut, Cutter
from sors_proxy.tune.traffic import Application

Choice = tuple[tuple[Cut, Destination], ...]

_ALIKE = 0.9
_PAYS = 0.99  # of the prefill without it
_NO_WORSE = 1.005
_AS_GOOD = 1.02


class Offer(msgspec.Struct):
    """One cut of a proposal, with its destination."""

    cut: Cut
    to: Destination
    gain: float  # times less prefill than going direct, with it and the other proposals that it needs
    gain_without: float
    pays: bool


class Proposer:
    def __init__(
        self, application: Application, others: Sequence[Application], in_file: Sequence[ApplicationRules]
    ) -> None:
        self.application = application
        # Those that are accepted; None if nothing could match it.
        self.rules = application.rules or _identify(application, others, in_file)
        self._excerpt, self._costs = application.excerpt(), dict[object, int]()
        self._changes: dict[ApplicationRules | None, list[Change]] = {}

    @property
    def changes(self) -> list[Change]:
        """What the accepted rules leave."""
        if self.rules not in self._changes:
            application, accepted = self.application, self.rules.rules if self.rules else ()
            system, user = Cutter(application.system, accepted), Cutter(application.user, accepted)
            asked, told = "\n".join(application.user.samples[:1]), "\n".join(application.system.samples[:1])
            self._changes[self.rules] = [*system.moves(), *system.documents(asked[-2000:]), *user.documents(told)]
        return self._changes[self.rules]

    def id_of(self, cut: Cut) -> str:
        return rule_id(self.rules.name if self.rules else "", cut.rule)

    def cost(self, choice: Choice = (), whole: bool = False) -> int:
        """A part of the traffic is enough to choose by."""
        traffic = self.application if whole else self._excerpt
        key = len(traffic.requests), self.rules, frozenset((cut.rule, to) for cut, to in choice)
        if key not in self._costs:
            self._costs[key] = traffic.cost(self.with_rules(choice))
        return self._costs[key]

    @property
    def _cost_now(self) -> int:
        return min(self.cost(), self._excerpt.direct)

    def _gain(self, cost: int, choice: Choice) -> float:
        """On all the traffic, for a cost on its part. Savings are scaled so that the choice's own is exact."""
        now, saved = self.cost(whole=True), self.cost() - self.cost(choice)
        scale = (now - self.cost(choice, whole=True)) / saved if saved else now / self.cost()
        return self.application.direct / max(1, now - scale * (self.cost() - cost))

    def with_rules(self, choice: Choice) -> ApplicationRules | None:
        rules = self.rules
        for cut, to in choice:
            rules = rules and with_rule(rules, rule_for(cut, to), self.place_of(cut, rules))
        return rules

    def place_of(self, cut: Cut, rules: ApplicationRules) -> int:
        """Among the application's moves. Slow values land first, so that they can be reused ahead of fast ones."""
        own = (cut.values, cut.span[0])
        texts = self.application.system.all
        for index, rule in enumerate(rules.moves):
            values = {text[slice(*(block_in(text, rule.anchors) or (0, 0)))] for text in texts}
            if (len(values), (block_in(cut.text, rule.anchors) or (0, 0))[0]) > own:
                return index
        return len(rules.moves)

    def choice(self, refused: Collection[str] = (), may_dare: bool = True) -> Choice:
        """The moves that pay together, from the first cuts that do not overlap. Nothing, unless they beat today's."""
        changes = self._left(refused)
        runs = sorted(changes, key=lambda change: change.is_part)
        smallest = sorted(changes, key=lambda change: change.span[1] - change.span[0])
        choices = [self._best_of(order, daring=False) for order in (runs, smallest, smallest[::-1])]
        least = min(map(self.cost, choices))
        choice = min((one for one in choices if self.cost(one) <= _AS_GOOD * least), key=_doubts_in)
        # Permissions are proposed for another role only where that gains clearly more.
        if may_dare and self.cost(daring := self._best_of(runs, daring=True)) < CLEARLY_AHEAD * self.cost(choice):
            choice = daring
        return choice if self.cost(choice) <= _PAYS * self._cost_now else ()

    def proposals(self, refused: Collection[str] = (), may_dare: bool = True) -> tuple[list[list[Offer]], Choice]:
        """The most valuable first, and the choice among them that gains most."""
        choice = self.choice(refused, may_dare)
        found = [offers for change in self._left(refused) if (offers := self._offers(change, choice))]
        chosen = {cut for cut, _ in choice}
        found.sort(key=lambda offers: (offers[0].cut not in chosen, 1 / offers[0].gain - 1 / offers[0].gain_without))
        return found, choice

    def offer(self, cut: Cut, choice: Choice, to: Destination | None = None) -> Offer:
        """Beside those of the choice that it leaves room for. Without `to`, where it saves most."""
        others = tuple((other, place) for other, place in choice if not cut.overlaps(other.rule))
        without = min(self.cost(others), self._cost_now)
        daring = any(other.farthest is Destination.SYSTEM is not place for other, place in choice)
        places = [to] if to else [place for other, place in choice if other is cut] or _places(cut, daring)
        best = min(reversed(places), key=lambda place: self.cost((*others, (cut, place))))
        cost = self.cost((*others, (cut, best)))
        pays = (cut, best) in choice or cost <= _PAYS * without
        return Offer(cut, best, self._gain(cost, choice), self._gain(self.cost(others), choice), pays)

    def _left(self, refused: Collection[str]) -> list[Change]:
        cuts = ((change, [cut for cut in change.cuts if self.id_of(cut) not in refused]) for change in self.changes)
        return [msgspec.structs.replace(change, cuts=left) for change, left in cuts if left and self.rules]

    def _offers(self, change: Change, choice: Choice) -> list[Offer]:
        """Cuts that may go equally far save about the same, so one replay stands for them all."""
        replayed: dict[Destination, Offer] = {}
        for cut in sorted(change.cuts, key=lambda cut: all(cut is not other for other, _ in choice)):
            if cut.farthest not in replayed:
                replayed[cut.farthest] = self.offer(cut, choice)
        offers = [msgspec.structs.replace(replayed[cut.farthest], cut=cut) for cut in change.cuts]
        return [offer for offer in offers if offer.pays]

    def _best_of(self, changes: Sequence[Change], daring: bool) -> Choice:
        cuts: list[Cut] = []
        for change in changes:
            free = (cut for cut in change.cuts if not any(cut.overlaps(other.rule) for other in cuts))
            if (cut := next(free, None)) is not None and not any(_covers(other, change) for other in cuts):
                cuts.append(cut)
        cuts.sort(key=lambda cut: (cut.values, cut.span))
        # A first pass may keep a move that pays only beside another, which it then takes back.
        choice = take_back({cut: _places(cut, daring) for cut in cuts}, self.cost, _NO_WORSE)
        return take_back({cut: (to,) for cut, to in choice}, self.cost, _NO_WORSE)


def rule_id(application: str, rule: Rule) -> str:
    """The same for a proposed cut and for the rule that it becomes."""
    return fingerprint(f"{application}\0{type(rule).__name__} {rule.message} {rule.anchors}")[:8].hex()


def rule_for(cut: Cut, to: Destination) -> Rule:
    if isinstance(cut.rule, DocumentsRule):
        return cut.rule
    return replace(cut.rule, to=to, permissions_stay=cut.rule.permissions_stay and to is not Destination.SYSTEM)


def with_rule(rules: ApplicationRules, rule: Rule, place: int) -> ApplicationRules:
    rule = replace(rule, name=repr(rule.anchors))
    if isinstance(rule, DocumentsRule):
        return replace(rules, documents=(*rules.documents, rule))
    return replace(rules, moves=(*rules.moves[:place], rule, *rules.moves[place:]))


def _doubts_in(choice: Choice) -> int:
    return sum(len(cut.objections) for cut, _ in choice)


def _covers(cut: Cut, change: Change) -> bool:
    return (
        type(cut.rule) is type(change.cuts[0].rule)
        and cut.text == change.text
        and cut.span[0] <= change.span[0] < cut.span[1]
    )


def _places(cut: Cut, daring: bool) -> list[Destination]:
    """The farthest first."""
    if isinstance(cut.rule, DocumentsRule) or (cut.farthest is Destination.SYSTEM and not daring):
        return [Destination.SYSTEM]
    return [Destination.TURN] * (cut.farthest is Destination.TURN) + [Destination.CONVERSATION, Destination.SYSTEM]


def _identify(
    application: Application, others: Sequence[Application], in_file: Sequence[ApplicationRules]
) -> ApplicationRules | None:
    """A long stretch of its own wording that no other application has, if need be with its model and its tools."""
    texts = application.system if application.system.all else application.user
    if not texts.all:
        return None
    wording = own_wording(texts.outline(texts.all[-1]), application.leads)
    prompt, rivals = application.requests[-1].prompt, [other for other in others if not _is_alike(other, application)]
    # The file may still hold its name, with a match that an update of its client has ended.
    names = (application.name, *(f"{application.name} ({number})" for number in range(2, len(in_file) + 2)))
    plain = ApplicationRules(next(name for name in names if all(name != one.name for one in in_file)), "")
    narrow = replace(plain, model=prompt.model.replace("*", "?"), tools=_tools_of(application))
    for rules in (plain, narrow):
        admitted = [one for one in rivals if rules is plain or one.requests[-1].is_matched_by(rules)]
        free = (match for match in wording if not any(match in text for one in admitted for text in one.leads))
        if match := next(free, None):
            return replace(rules if len(match) >= LONG_MATCH else narrow, match=match)
    return None


def _is_alike(other: Application, application: Application) -> bool:
    """To a rule it is the same application, if this one has sent nearly all the text that never changes in it."""
    theirs = other.static_lines
    known = theirs.intersection(line for text in application.leads for line in text.split("\n"))
    return sum(map(len, known)) > _ALIKE * sum(map(len, theirs))


def _tools_of(application: Application) -> tuple[str, ...]:
    """Those that all its requests have."""
    listed = (
        msgspec.json.decode(tools or b"[]") for tools in {request.prompt.tools for request in application.requests}
    )
    return tuple(sorted(set.intersection(*(set(tool_names(tools)) for tools in listed))))
