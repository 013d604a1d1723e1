"""Replays a client's requests through the real rewriter under a set of rules, against a model of a prefix cache."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sors_proxy.insight.rendering import render
from sors_proxy.insight.reuse import PrefixCache
from sors_proxy.planner.learn.ledger import take_back
from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, MoveRule
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings
from sors_proxy.tune.proposals import Proposal
from sors_proxy.tune.traffic import Client

Choice = tuple[tuple[Proposal, Destination], ...]

_WORTH_A_REVIEW = 0.97
_WORTH_A_RULE = 1.01
_BLOCKS = 2_000_000


class Savings:
    """`base` identifies the client, and holds the rules that it already has."""

    def __init__(self, client: Client, base: ApplicationRules, settings: Settings) -> None:
        self._client, self._base = client, base
        self._settings = replace(settings, rules_file="")
        self._costs: dict[Choice, int] = {}
        self.direct = self._prefill([request.body for request in client.requests])

    def cost(self, choice: Choice) -> int:
        if choice not in self._costs:
            rewriter = Rewriter(replace(self._settings, enable_auto_detect=False) if choice else self._settings)
            rewriter.planner.rules = [with_rules(self._base, choice)]
            self._costs[choice] = self._prefill([rewriter.rewrite(r.api, r.body)[1] for r in self._client.requests])
        return self._costs[choice]

    def best(self, proposals: Sequence[Proposal], refused: Collection[Proposal] = ()) -> Choice:
        """Nothing, unless it beats both going direct and what Sors does without these rules."""
        ordered = sorted((one for one in proposals if one not in refused), key=lambda one: (one.values, one.span))
        choice = take_back({one: one.choices or (Destination.SYSTEM,) for one in ordered}, self.cost, _WORTH_A_RULE)
        choice = take_back({one: (to,) for one, to in choice}, self.cost, _WORTH_A_RULE)
        pays = self.cost(choice) <= _WORTH_A_REVIEW * self.direct and self.cost(choice) < self.cost(())
        return choice if pays else ()

    def _prefill(self, bodies: list[bytes]) -> int:
        cache, first = PrefixCache(_BLOCKS), self._settings.tools_position == "before"
        prompts = (render(body).with_tools_first() if first else render(body) for body in bodies)
        return max(1, sum(reuse.size - reuse.reused for reuse in map(cache.admit, prompts)))


def with_rules(base: ApplicationRules, choice: Choice) -> ApplicationRules:
    rules = [one.rule(f"{base.name}: new {number}", to) for number, (one, to) in enumerate(choice)]
    moves = tuple(rule for rule in rules if isinstance(rule, MoveRule))
    documents = tuple(rule for rule in rules if isinstance(rule, DocumentsRule))
    return replace(base, moves=base.moves + moves, documents=base.documents + documents)
