"""The figures, as `/stats`, `/metrics/json` and Prometheus show them."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING, Any

from sors_proxy import __version__
from sors_proxy.server.observe.metrics import FINE_BOUNDS, FIRST_BYTE_BOUNDS, PLANNING_BOUNDS, TIMELINE_STEP, Figures
from sors_proxy.settings import Settings

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

_LABELS = ("route", "status", "outcome", "cache")
_TOKEN_COUNTERS = {
    "prompt": ("sors_prompt_tokens", "Prompt tokens that the engine reported."),
    "reported": ("sors_cache_reported_prompt_tokens", "Prompt tokens of the answers that also gave cached tokens."),
    "cached": ("sors_cached_tokens", "Prompt tokens that the engine took from its prefix cache."),
    "completion": ("sors_completion_tokens", "Completion tokens that the engine reported."),
    "saved": ("sors_saved_tokens", "Prompt and completion tokens of the responses that were replayed."),
}


def _requests_by(figures: Figures, *labels: str) -> Counter[tuple[str, ...]]:
    totals = Counter[tuple[str, ...]]()
    for key, count in figures["requests"].items():
        values = dict(zip(_LABELS, key.split(" "), strict=True))
        totals[tuple(values[label] for label in labels)] += count
    return totals


def _tally(figures: Figures, label: str) -> dict[str, int]:
    return {value: count for (value,), count in _requests_by(figures, label).most_common() if value}


def stats(figures: Figures, settings: Settings) -> Figures:
    estimate = figures["estimate"]
    return {
        "blocks": figures["blocks"],
        "conversations": figures["conversations"],
        "tables_full": figures["tables_full"],
        "requests": sum(figures["requests"].values()),
        "outcomes": _tally(figures, "outcome"),
        "dry_run": settings.dry_run,
        "dry_run_outcomes": figures["dry_run"],
        "rules": {name: counts | {"stopped": bool(counts["stopped"])} for name, counts in figures["rules"].items()},
        "engine": figures["engine"],
        "tools_position": figures["tools_position"],
        "estimated_reuse": figures["estimated_reuse"],
        "estimated_from_requests": estimate.get("sampled", 0),
        "gain": figures["gain"],
        "applications": figures["applications"],
        "workers": figures["workers"],
    }


def as_json(figures: Figures, settings: Settings) -> Figures:
    rows = sorted(_requests_by(figures, *_LABELS[:3]).items())
    return {
        "version": __version__,
        **stats(figures, settings),
        "by_route": [
            {"route": route, "status": int(status), "outcome": outcome, "count": n}
            for (route, status, outcome), n in rows
        ],
        "in_flight": figures["in_flight"],
        "kept_waiting": figures["kept_waiting"],
        "tasks": figures["tasks"],
        "broken_streams": figures["broken"],
        "planning_seconds": _summary(figures["planning"]),
        "first_byte_seconds": {source: _summary(counts) for source, counts in figures["first_byte"].items()},
        "tokens": figures["tokens"],
        "turn_would_help": figures["turn_hints"],
        "models": figures["models"],
        "response_cache": figures["cache"] and figures["cache"] | {"results": _tally(figures, "cache")},
        "time": int(time.time()),
        "timeline_step": TIMELINE_STEP,
        "timeline": figures["timeline"],
        "chart": figures["chart"],
        "last_minute": figures["last_minute"],
        "outcome_words": figures["outcome_words"],
    }


def _summary(buckets: list[float]) -> Figures:
    bounds, (*counts, total) = FINE_BOUNDS, buckets
    count = int(sum(counts))
    summary: Figures = {"count": count, "mean": total / count if count else None}
    for name, share in (("p50", 0.5), ("p95", 0.95)):
        summary[name], below = None, 0.0
        for low, high, inside in zip((0.0, *bounds), (*bounds, bounds[-1]), counts, strict=True):
            if inside and below + inside >= share * count:
                summary[name] = low + (high - low) * (share * count - below) / inside
                break
            below += inside
    return summary


class Collector:
    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    def collect(self) -> "Iterator[Metric]":
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        figures = self._figures

        def counter(name: str, about: str, labels: tuple[str, ...], rows: Mapping[Any, int]) -> "Metric":
            family = CounterMetricFamily(name, about, labels=labels)
            for values, count in rows.items():
                family.add_metric(values, count)
            return family

        def histogram(name: str, about: str, bounds: tuple[float, ...], by_source: dict[str, list[float]]) -> "Metric":
            family = HistogramMetricFamily(name, about, labels=["source"] if "" not in by_source else [])
            for source, (*counts, total) in by_source.items():
                below = dict(zip((*FINE_BOUNDS, inf), accumulate(counts), strict=True))
                buckets = [*((f"{bound:g}", below[bound]) for bound in bounds), ("+Inf", below[inf])]
                family.add_metric([source] if source else [], buckets, total)
            return family

        yield counter("sors_requests", "Requests.", _LABELS[:3], _requests_by(figures, *_LABELS[:3]))
        yield GaugeMetricFamily("sors_requests_in_flight", "Requests in progress.", figures["in_flight"])
        yield CounterMetricFamily(
            "sors_broken_streams", "Answers that broke off after they had begun.", figures["broken"]
        )
        yield histogram("sors_planning_seconds", "Parsing and planning.", PLANNING_BOUNDS, {"": figures["planning"]})
        yield histogram(
            "sors_first_byte_seconds",
            "From a request to its answer's first byte.",
            FIRST_BYTE_BOUNDS,
            figures["first_byte"],
        )
        for kind, (name, about) in _TOKEN_COUNTERS.items():
            yield CounterMetricFamily(name, about, figures["tokens"][kind])
        yield CounterMetricFamily(
            "sors_turn_would_help", "Requests that DYNAMIC_PLACEMENT=turn would help.", figures["turn_hints"]
        )
        would = {(outcome,): count for outcome, count in figures["dry_run"].items()}
        yield counter("sors_dry_run_requests", "What a dry run would have done.", ("outcome",), would)
        for figure, name, about in (("size", "prompt", "Estimated"), ("reused", "reused", "Estimated reusable")):
            rows = {(key.split(".")[0],): n for key, n in figures["estimate"].items() if key.endswith(f".{figure}")}
            yield counter(f"sors_estimated_{name}_chars", f"{about} prompt characters.", ("layout",), rows)
        blocks = GaugeMetricFamily("sors_blocks", "Fingerprints held.", labels=["state"])
        for state in ("static", "dynamic", "unknown"):
            blocks.add_metric([state], figures["blocks"][state])
        yield blocks
        results = {(result,): count for result, count in _tally(figures, "cache").items()}
        yield counter("sors_response_cache_requests", "Requests by what the response cache did.", ("result",), results)
        for name in ("entries", "bytes") if figures["cache"] and figures["cache"]["available"] else ():
            yield GaugeMetricFamily(
                f"sors_response_cache_{name}", f"The response cache's {name}.", figures["cache"][name]
            )
