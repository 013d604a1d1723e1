"""Replays a log, and reports on each application: its gain now, its gain with proposals, and its cache breakers."""

from collections import Counter
from typing import Any

from sors_proxy.insight.advice import IN_WORDS, costs_more_than_direct, next_step, times_less
from sors_proxy.insight.applications import Counts, Row, Rows, describe, largest, name_of, summed
from sors_proxy.insight.estimate import ReuseEstimate, shares
from sors_proxy.insight.logs import Logged
from sors_proxy.insight.rendering import render
from sors_proxy.planner import Reason
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings
from sors_proxy.tune.breakers import Breaker, breakers_of
from sors_proxy.tune.held import Collector
from sors_proxy.tune.review import Reviewed, proposers_for, review
from sors_proxy.tune.traffic import Application, Setup, applications_in

_BLOCKS = 250_000  # with its older half, a cache of at least four million tokens
_NOTICEABLE = 0.03  # of its application's prefill, for a breaker to be listed
_TUNE = "Run sors tune on this log"
_EDITS = {
    "system": "Send it last: behind the unchanging text or, if tools or a history follow, in the newest user message.",
    "user": "Put it behind the unchanging text, or wrap it in <dynamic> tags and that text in <static> tags.",
    "tools": "Send the same tools, in the same order, with nothing in them that changes.",
    "history": "Send earlier messages exactly as they were first sent, and trim history in large steps.",
}


class Analysis:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._rewriter = settings, Rewriter(settings)
        self._collector, self._rows = Collector(self._rewriter), Rows(Row)
        self._estimate = ReuseEstimate(self._rewriter.planner, _BLOCKS)

    def add(self, request: Logged) -> None:
        """Raises ValueError for a body that is no request."""
        sent = render(request.body)
        draft, forwarded = self._collector.add(request.api, request.body)
        counts = self._estimate.observe(sent, sent if forwarded == request.body else render(forwarded))
        row = self._rows.of(name_of(draft, self._rewriter.planner))
        row.outcomes[draft.outcome] += 1
        for name, amount in (counts | {"estimated": 1, "bytes": len(request.body)}).items():
            row.counts[name] += amount

    def report(self, top: int) -> dict[str, Any]:
        rows = {name: row.figures() for name, row in self._rows.by_name.items()}
        shown = {name: summed(rows[one] for one in names) for name, names in largest(rows).items()}
        setup, total = Setup.of(self._settings, self._rewriter), summed(rows.values())
        proposers = proposers_for(applications_in(self._collector.held.all(), setup), setup.rules)
        reviews = {
            one.application.name: (one.application, review(one)) for one in proposers if one.application.name in shown
        }
        # What the proposals save on the requests that were held, they are taken to save on all.
        saved = {
            name: (1 - one.proposed / one.accepted) * (shown[name]["sors.size"] - shown[name]["sors.reused"])
            for name, (_, one) in reviews.items()
        }
        breakers = [row for name, pair in reviews.items() for row in _breakers(*pair, shown[name])]
        return {
            "requests": total["requests"],
            "prompt_chars": total["as_sent.size"],
            "tools_position": "before" if self._settings.tools_position == "before" else "after",
            **_comparison(total, sum(saved.values())),
            "outcomes": describe("", total, ())["outcomes"],
            "applications": [
                self._application(name, counts, saved.get(name, 0), reviews[name][1] if name in reviews else None)
                for name, counts in shown.items()
            ],
            "breakers": sorted(breakers, key=lambda one: -one["estimated_chars_lost"])[:top],
        }

    def _application(self, name: str, counts: Counts, saved: float, reviewed: Reviewed | None) -> dict[str, Any]:
        about = describe(name, counts, [rules.name for rules in self._rewriter.planner.rules])
        comparison = _comparison(counts, saved)
        reuse, gain = comparison["estimated_reuse"], comparison["times_less_prefill"]["tune"]
        remarks = " ".join(reviewed.remarks if reviewed else ())
        outlook = f"{_TUNE}: its proposals give {gain:.2f}x." if saved else remarks
        step = next_step(reuse["as_sent"], reuse["sors"], about["outcomes"], about["has_rules"], outlook)
        return about | comparison | {"to_be_had": round(reuse["tune"] - reuse["sors"], 4), "next_step": step}


def _comparison(counts: Counts, saved: float) -> dict[str, Any]:
    reuse = shares(counts)
    reuse["tune"] = round(reuse["sors"] + saved / counts["sors.size"], 4)
    return {
        "estimated_reuse": reuse,
        "times_less_prefill": {layout: times_less(share, reuse["as_sent"]) for layout, share in reuse.items()},
        "costs_more_than_direct": ["sors"] * costs_more_than_direct(reuse["sors"], reuse["as_sent"]),
    }


def _breakers(application: Application, reviewed: Reviewed, counts: Counts) -> list[dict[str, Any]]:
    scale = counts["as_sent.size"] / sum(request.rendered.size for request in application.requests)
    return [
        {
            "text": one.text,
            "application": application.name,
            "place": one.place,
            "example_request": one.request,
            "requests": round(one.requests * counts["requests"] / len(application.requests)),
            "estimated_chars_lost": round(one.cost * scale),
            "estimated_chars_lost_with_sors": round(one.remaining * scale),
            **_explained(one, has_proposals=reviewed.proposed < reviewed.accepted),
        }
        for one in breakers_of(application, application.rules)
        if one.cost >= _NOTICEABLE * application.direct
    ]


def _explained(breaker: Breaker, has_proposals: bool) -> dict[str, str]:
    settled = Counter({reason: count for reason, count in breaker.reasons.items() if reason is not Reason.LEARNING})
    reason, edit = next(iter(settled.most_common()), (Reason.LEARNING,))[0], _EDITS[breaker.kind]
    if 5 * breaker.remaining <= breaker.cost:
        reason, edit = Reason.REORDERED, "Nothing."
    elif breaker.kind in ("tools", "history"):
        reason = Reason.NO_GAIN
    elif has_proposals:
        edit = f"{_TUNE}. Or, if you can edit the prompt: {edit[0].lower()}{edit[1:]}"
    return {"reason": reason, "what_sors_did": IN_WORDS[reason], "what_you_could_change": edit}
