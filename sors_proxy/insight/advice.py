"""Outcomes in plain words, and the one thing to do next about an application."""

from collections.abc import Mapping
from typing import NamedTuple

from sors_proxy.planner import Reason

LEAST_REQUESTS = 8  # of an application, before anything is said of it
_WORTHWHILE = 0.1  # of the prefill that is left
_ROUNDING = 150  # characters a request, which the model can lose by counting in blocks

IN_WORDS = {
    Reason.REORDERED: "Changing text was moved",
    Reason.TAGS_REMOVED: "Tagged text was already in order",
    Reason.NO_GAIN: "Nothing was worth moving",
    Reason.LEARNING: "Still learning",
    Reason.TURN_WOULD_HELP: "Only a move past the tools and history would help",
    Reason.PINNED_BY_REFERENCE: "Other text points at what changes",
    Reason.PINNED_BY_SEQUENCE: "What changes is part of steps or rules in order",
    Reason.PINNED_BY_COUNT: "The prompt counts or ranks its parts",
    Reason.PINNED_BY_SCOPE: "A heading governs what changes",
    Reason.UNKNOWN_LANGUAGE: "Sors cannot read the prompt's language",
    Reason.INSIDE_CODE: "What changes is inside code or data",
    Reason.NOT_SELF_CONTAINED: "What changes is not known to be safe to move",
    Reason.TEXT_UNDER_WORK: "The text is to be translated, edited or reviewed",
    Reason.NO_QUERY: "The message ends in no question",
    Reason.LAYOUT_DEPENDENT: "The answer depends on the prompt's exact layout",
    Reason.OPTED_OUT: "Opted out",
    Reason.DISABLED: "Auto-detect is off",
    Reason.DRY_RUN: "Dry run",
    Reason.TOO_LARGE: "Too large to plan",
    Reason.UNPARSED: "Sors could not read the request",
    Reason.PLANNER_ERROR: "A fault in Sors; sent unchanged",
    Reason.REPLAYED: "Replayed from the response cache",
    Reason.REFUSED: "Refused by Sors",
    Reason.PASSTHROUGH: "Another route, passed through",
}
_WHEN_UNTOUCHED = {
    Reason.OPTED_OUT: "Sors leaves these alone, as SKIP_MODELS or their X-Sors-Reorder header asks.",
    Reason.LAYOUT_DEPENDENT: "Nothing can move: these requests echo, cut or continue their prompt.",
    Reason.UNPARSED: "Sors cannot read these requests. Check their JSON.",
    Reason.PLANNER_ERROR: "Planning fails on these, so they go unchanged. Please report the error in Sors' log.",
}
SETTINGS = {"turn": "DYNAMIC_PLACEMENT=turn", "documents": "ENABLE_DOCUMENT_REORDER=true"}


class Prospects(NamedTuple):
    """Reusable shares of an application's prompts."""

    as_sent: float
    now: float
    tune: float
    options: Mapping[str, float]  # with `turn` or `documents` as well, for those that are off
    size: float  # of a prompt, in characters
    requests: float

    @property
    def to_be_had(self) -> float:
        best = max([self.tune, *self.options.values()])
        return round(best - self.now, 4) if self.is_ahead(best, self.now) else 0.0

    def is_ahead(self, share: float, other: float) -> bool:
        """By more than rounding, and than the one miss that learning a layout costs."""
        noise = min(0.05, _ROUNDING / max(1, self.size)) + 1 / max(1, self.requests)
        return share - other >= max(noise, _WORTHWHILE * (1 - other))

    def pays(self, option: str) -> bool:
        return self.is_ahead(self.options.get(option, 0), self.now)


def costs_more_than_direct(share: float, as_sent: float) -> bool:
    return as_sent - share > max(0.002, 0.02 * (1 - as_sent))


def times_less(share: float, as_sent: float) -> float:
    """Prefill going direct, as a multiple of the prefill with this share reused."""
    return round(max(1 - as_sent, 1e-4) / max(1 - share, 1e-4), 2)


def next_step(prospects: Prospects, outcomes: Mapping[str, int], has_rules: bool, tune: str) -> str:
    """`outcomes` has the most frequent first. `tune` tells how to run `sors tune`, as an order."""
    (as_sent, now, tuned, options, *_), is_ahead = prospects, prospects.is_ahead
    if (usual := Reason(next(iter(outcomes), Reason.LEARNING))) in _WHEN_UNTOUCHED:
        return _WHEN_UNTOUCHED[usual]
    if sum(outcomes.values()) < LEAST_REQUESTS:
        return "Too few requests to tell yet."
    if costs_more_than_direct(now, as_sent):
        remedy = f"Its rules do not pay. {tune} again." if has_rules else "If that lasts, send X-Sors-Reorder: off."
        return f"This costs {1 / times_less(now, as_sent) - 1:.0%} more prefill than going direct. {remedy}"
    option, share = max(options.items(), key=lambda item: item[1], default=("", now))
    # A setting needs no review, so it comes first where rules would do no better.
    if is_ahead(share, now) and not is_ahead(tuned, share):
        return f"Set {SETTINGS[option]} for about {share:.1%} reuse, once sors verify shows that answers hold."
    if is_ahead(tuned, now):
        missed = "text that its rules do not move" if has_rules else "changing system text"
        return f"{tune}{' again' * has_rules}: known text is computed again behind {missed}."
    if is_ahead(now, as_sent):
        return "Nothing to do: Sors gets what there is to get."
    if now >= 0.5:
        return "Nothing to do: its prompts are mostly reused as sent, and no setting would add to that."
    return "No setting would help: what is computed is new text, or is behind text that cannot move."
