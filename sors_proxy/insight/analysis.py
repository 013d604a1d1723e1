"""Replays a log under every combination of options, and reports on each application."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, product
from typing import Any

from sors_proxy.insight.advice import Prospects, costs_more_than_direct, next_step, times_less
from sors_proxy.insight.applications import (
    OTHERS,
    Application,
    Applications,
    Counts,
    describe,
    largest,
    mean_size,
    summed,
)
from sors_proxy.insight.breakers import Breakers
from sors_proxy.insight.estimate import Options, Passage, ReuseEstimate, shares
from sors_proxy.insight.logs import Logged
from sors_proxy.insight.rendering import Rendered
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

_BLOCKS = 250_000  # with its older half, a cache of at least four million tokens
_NOTICEABLE = 0.03  # of its application's prefill, for a breaker to be listed


class Analysis:
    def __init__(self, settings: Settings) -> None:
        self._rewriter, self._present = Rewriter(settings, explain=True), Options.of(settings)
        choices = product((False, True) if settings.rules_file else (False,), (False, True), (False, True))
        every = [Options(rules, turn, documents) for rules, documents, turn in choices]
        others = {options.name: options for options in every if options != self._present}
        self._layouts = ["as_sent", *(options.name for options in every), "tune"]
        self._estimate = ReuseEstimate(settings, self._rewriter.planner, self._present.name, others, _BLOCKS)
        self._applications, self._breakers = Applications(Application), Breakers()
        self._outcomes = Counter[str]()
        self._tools_position = "before" if settings.tools_position == "before" else "after"

    def add(self, number: int, request: Logged, sent: Rendered) -> None:
        draft, forwarded = self._rewriter.rewrite(request.api, request.body)
        application, _ = self._applications.of(draft)
        passage = Passage(application.label, request.api, request.body, forwarded, draft.outcome)
        seen = self._estimate.observe(passage, sent)
        self._outcomes[draft.outcome] += 1
        application.outcomes[draft.outcome] += 1
        for name, amount in (seen.counts() | {"estimated": 1, "bytes": len(request.body)}).items():
            application.counts[name] += amount
        self._breakers.observe(number, application.label, draft, seen, self._present.name)

    def report(self, top: int) -> dict[str, Any]:
        rows = {one.label: one.figures() for one in self._applications.rows.values()}
        shown = {label: summed(rows[one] for one in labels) for label, labels in largest(rows).items()}
        total = summed(rows.values())
        return {
            "requests": total["requests"],
            "prompt_chars": total["as_sent.size"],
            "tools_position": self._tools_position,
            "present_layout": self._present.name,
            **self._comparison(total),
            "outcomes": dict(self._outcomes.most_common()),
            "applications": [self._application(label, counts) for label, counts in shown.items()],
            "breakers": list(islice(self._explained_breakers(shown), top)),
        }

    def _explained_breakers(self, shown: dict[str, Counts]) -> Iterator[dict[str, Any]]:
        for breaker in self._breakers.ranked():
            label = breaker.application if breaker.application in shown else OTHERS
            counts = shown[label]
            if breaker.cost < _NOTICEABLE * (counts["as_sent.size"] - counts["as_sent.reused"]):
                continue
            reason, did, advice = breaker.explain(self._prospects(counts))
            yield {
                "text": breaker.text,
                "application": describe(label, counts)["name"],
                "place": breaker.place,
                "example_request": breaker.request,
                "requests": breaker.requests,
                "estimated_chars_lost": breaker.cost,
                "estimated_chars_lost_with_sors": breaker.remaining,
                "reason": reason,
                "what_sors_did": did,
                "what_you_could_change": advice,
            }

    def _application(self, label: str, counts: Counts) -> dict[str, Any]:
        about, prospects = describe(label, counts), self._prospects(counts)
        step = next_step(prospects, about["outcomes"], about["has_rules"], "Run sors tune on this log")
        return about | self._comparison(counts) | {"to_be_had": prospects.to_be_had, "next_step": step}

    def _comparison(self, counts: Counts) -> dict[str, Any]:
        found = shares(counts)
        reuse = {layout: found.get(layout, 0.0) for layout in self._layouts}
        reuse["tune"] = max(reuse.values())  # rules can do all that the options do
        return {
            "estimated_reuse": reuse,
            "times_less_prefill": {layout: times_less(share, reuse["as_sent"]) for layout, share in reuse.items()},
            "costs_more_than_direct": [
                layout for layout in self._layouts[:-1] if costs_more_than_direct(reuse[layout], reuse["as_sent"])
            ],
        }

    def _prospects(self, counts: Counts) -> Prospects:
        reuse, present = self._comparison(counts)["estimated_reuse"], self._present
        options = {name: reuse[options.name] for name, options in present.one_more().items()}
        return Prospects(
            reuse["as_sent"], reuse[present.name], reuse["tune"], options, mean_size(counts) or 0, counts["requests"]
        )
