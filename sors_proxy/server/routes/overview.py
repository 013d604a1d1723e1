"""Answers an operator from the figures of all workers: what has Sors gained, and what is to be done next?"""

from collections.abc import Mapping

from sors_proxy.insight.advice import IN_WORDS, LEAST_REQUESTS, next_step, times_less
from sors_proxy.insight.applications import describe, largest, outcomes_in, summed
from sors_proxy.insight.estimate import shares
from sors_proxy.server.observe.metrics import UNANSWERED, Figures
from sors_proxy.server.routes.sampling import RECENT
from sors_proxy.settings import Settings

_LEAST_REPORTED = 0.8  # of the answers, for the engine's counts to speak for all
_LAST_MINUTE = 60
_WARM = 0.8  # of the prefill that the estimate expects
_FOR_OLLAMA = (
    "Ollama has one cache slot by default, so clients that take turns evict each other. "
    "It also unloads an idle model: raise OLLAMA_KEEP_ALIVE."
)
_FOR_OTHERS = "Check that its prefix cache is on and large enough; on llama.cpp, raise --parallel or --cache-ram."


def overview(figures: Figures, settings: Settings, now: float) -> Figures:
    steps = {int(step): counts for step, counts in figures["timeline"].items()}
    rows, dry_run = figures["applications"], settings.dry_run
    shown = largest({name: row["total"] for name, row in rows.items()})
    engine = {name: figures["tokens"][name] for name in ("reported", "cached")}
    last_minute = summed(counts for step, counts in steps.items() if step > now - _LAST_MINUTE)
    return {
        "estimated_reuse": shares(figures["estimate"]),
        "gain": {
            "recent": _gain(summed(counts for step, counts in steps.items() if step > now - RECENT), dry_run),
            "since_start": _gain(figures["estimate"] | figures["answers"] | engine, dry_run),
            "recent_seconds": RECENT,
        },
        "last_minute": {name: last_minute.get(name, 0) for name in ("answered", *UNANSWERED)},
        "applications": [_application(name, ones, figures, settings) for name, ones in shown.items()],
        "timeline": [{"time": step, "cached": 0, "reported": 0, **steps[step]} for step in sorted(steps)],
        "chart": [{"time": step, **gain} for step in sorted(steps) if (gain := _gain(steps[step], dry_run))],
        "outcome_words": IN_WORDS,
    }


def _engine_share(counts: Mapping[str, float]) -> float | None:
    """What the engine says that it has reused, if it says so of most answers."""
    is_told = counts.get("reported") and counts.get("reports", 0) >= _LEAST_REPORTED * counts.get("answered", 0)
    return counts.get("cached", 0) / counts["reported"] if is_told else None


def _gain(counts: Mapping[str, float], dry_run: bool) -> Figures | None:
    """Reuse without Sors and with it. The engine's count takes the place of the estimate of what it was sent."""
    model, actual = shares(counts), _engine_share(counts)
    if not model:
        return None
    without, with_sors = model["as_sent"], model["sors"]
    if actual is not None and not dry_run and 1 - actual < _WARM * (1 - with_sors):
        actual = None  # it had these prompts before the estimate began, and that is no gain of Sors'
    if actual is not None and dry_run:
        without, with_sors = actual, max(0, min(max(with_sors, actual), actual + with_sors - without))
    elif actual is not None:
        # An engine that gets half of what is possible would have got half of what was possible as sent.
        without, with_sors = min(max(without, actual), without * actual / with_sors) if with_sors else actual, actual
    without, with_sors = round(without, 4), round(with_sors, 4)
    return {
        "without_sors": without,
        "with_sors": with_sors,
        "times_less_prefill": times_less(with_sors, without),
        "counted_by_engine": None if actual is None else "without_sors" if dry_run else "with_sors",
        "answered": counts.get("answered", 0),
    }


def _application(name: str, members: list[str], figures: Figures, settings: Settings) -> Figures:
    """As it has been under its present rules: lately, if it has sent enough lately."""
    total, recent = (summed(figures["applications"][one][span] for one in members) for span in ("total", "recent"))
    before = figures["before_rules"].get(name, {})
    counts = {key: max(0, amount - before.get(key, 0)) for key, amount in total.items()}
    if recent.get("estimated", 0) >= LEAST_REQUESTS and recent["requests"] < counts["requests"]:
        counts = recent
    counts = counts | {"answered": counts["requests"]}
    gain = _gain(counts, settings.dry_run) if counts["requests"] else None
    about: Figures = describe(name, total, figures["ruled"]) | {"recent_requests": recent["requests"], "gain": gain}
    if gain is None:
        return about | {"next_step": "No request since its rules changed." if before else "No estimate yet."}
    # The advice goes by the figure that stands beside it.
    outlook = settings.why_no_review or "Open the review to see what rules would add."
    step = next_step(gain["without_sors"], gain["with_sors"], outcomes_in(counts), about["has_rules"], outlook)
    actual, possible = _engine_share(counts), shares(counts)["as_sent" if settings.dry_run else "sors"]
    is_enough = counts["requests"] >= LEAST_REQUESTS
    if is_enough and actual is not None and possible - actual > 0.15:
        remedy = _FOR_OLLAMA if figures["engine"] == "ollama" else _FOR_OTHERS
        step = f"The engine reuses {actual:.0%} where it could reuse {possible:.0%}. {remedy}"
    elif is_enough and settings.dry_run and gain["times_less_prefill"] > 1.1:
        step = "Turn DRY_RUN off to get this gain."
    elif settings.dry_run and step != outlook:
        step = f"If DRY_RUN were off: {step}"
    return about | {"next_step": step, "needs_attention": step != outlook}
