"""Outcomes in plain words, and the one thing to do next about an application."""

from collections.abc import Mapping

from sors_proxy.planner import Reason

LEAST_REQUESTS = 8  # of an application, before anything is said of it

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


def costs_more_than_direct(share: float, as_sent: float) -> bool:
    return as_sent - share > max(0.002, 0.02 * (1 - as_sent))


def times_less(share: float, as_sent: float) -> float:
    """Prefill going direct, as a multiple of the prefill with this share reused."""
    return round(max(1 - as_sent, 1e-4) / max(1 - share, 1e-4), 2)


def next_step(as_sent: float, now: float, outcomes: Mapping[str, int], has_rules: bool, outlook: str) -> str:
    """`outcomes` has the most frequent first. `outlook` says what proposals would add, or how to get them."""
    if (usual := Reason(next(iter(outcomes), Reason.LEARNING))) in _WHEN_UNTOUCHED:
        return _WHEN_UNTOUCHED[usual]
    if sum(outcomes.values()) >= LEAST_REQUESTS and costs_more_than_direct(now, as_sent):
        remedy = "Its rules do not pay: remove them." if has_rules else "If that lasts, send X-Sors-Reorder: off."
        return f"This costs {1 / times_less(now, as_sent) - 1:.0%} more prefill than going direct. {remedy}"
    return outlook or "Too few requests to tell yet."
