"""Counts requests in plain dicts, which costs little and adds up across workers."""

import time
from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from typing import Any

from sors_proxy.server.exchanges import Exchange

Figures = dict[str, Any]  # nested dicts and lists of numbers, ready for JSON

PLANNING_BOUNDS = (0.00002, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0)
FIRST_BYTE_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0)
# Durations are counted in steps of 4%, so that a median can be read off. Prometheus gets only the bounds above.
FINE_BOUNDS = tuple(sorted({*PLANNING_BOUNDS, *FIRST_BYTE_BOUNDS, *(1e-5 * 1.04**step for step in range(470))}))
LONGEST_MODEL = 80  # characters of its name
TIMELINE_STEP = 10  # seconds
UNANSWERED = ("failed", "refused", "abandoned")  # with a 5xx, with a 4xx, and by their client
_TIMELINE_STEPS = 360
_MOST_MODELS = 20
_TOKEN_KINDS = ("prompt", "reported", "cached", "completion", "saved")


class Meter:
    def __init__(self) -> None:
        self.requests: defaultdict[tuple[str, int, str, str], int] = defaultdict(int)
        # A count for each bucket, then the sum.
        self._planning = [0.0] * (len(FINE_BOUNDS) + 2)
        self._first_byte = {source: [0.0] * (len(FINE_BOUNDS) + 2) for source in ("engine", "cache")}
        self._prompt = self._reported = self._cached = self._completion = self._saved = 0
        self._turn_hints = self._broken = self._answered = self._reports = 0
        self._unanswered = dict.fromkeys(UNANSWERED, 0)
        self._models: dict[str, int] = {}
        self._timeline: OrderedDict[str, Counter[str]] = OrderedDict()
        self._at_last_mark = Counter[str]()

    def count(self, exchange: Exchange) -> None:
        api, cache, usage = exchange.api, exchange.cache, exchange.usage
        self.requests[api.path if api else "other", exchange.status, exchange.outcome, cache] += 1
        if exchange.response is not None and not exchange.complete and exchange.status != 499:
            self._broken += 1
        if api is None:
            return
        if cache != "hit" and (seconds := exchange.planning):
            self._planning[bisect_left(FINE_BOUNDS, seconds)] += 1
            self._planning[-1] += seconds
        if not exchange.was_answered:
            if (status := exchange.status) >= 400:
                self._unanswered["failed" if status >= 500 else "abandoned" if status == 499 else "refused"] += 1
            return
        self._answered += cache != "hit"
        if seconds := exchange.first_byte:
            buckets = self._first_byte["cache" if cache == "hit" else "engine"]
            buckets[bisect_left(FINE_BOUNDS, seconds)] += 1
            buckets[-1] += seconds
        self._turn_hints += exchange.turn_would_help
        if name := exchange.model[:LONGEST_MODEL]:
            if name not in self._models and len(self._models) >= _MOST_MODELS:
                name = "(others)"
            self._models[name] = self._models.get(name, 0) + 1
        if usage is None:
            return
        if cache == "hit":
            self._saved += usage.prompt + usage.completion
            return
        self._prompt += usage.prompt
        self._completion += usage.completion
        if usage.cached is not None:
            self._reports += 1
            self._reported += usage.prompt
            self._cached += usage.cached

    def mark_timeline(self, estimate: Mapping[str, float]) -> None:
        """File what has been counted and estimated since the last call under the present step."""
        now = Counter(self._answers() | {"reported": self._reported, "cached": self._cached})
        now.update({name: round(amount) for name, amount in estimate.items()})
        if gained := now - self._at_last_mark:
            step = str(int(time.time()) // TIMELINE_STEP * TIMELINE_STEP)
            self._timeline.setdefault(step, Counter()).update(gained)
            if len(self._timeline) > _TIMELINE_STEPS:
                self._timeline.popitem(last=False)
            self._at_last_mark = now

    def figures(self) -> Figures:
        tokens = (self._prompt, self._reported, self._cached, self._completion, self._saved)
        return {
            "requests": {" ".join(map(str, labels)): count for labels, count in self.requests.items()},
            "planning": list(self._planning),
            "first_byte": {source: list(buckets) for source, buckets in self._first_byte.items()},
            "tokens": dict(zip(_TOKEN_KINDS, tokens, strict=True)),
            "answers": self._answers(),
            "turn_hints": self._turn_hints,
            "broken": self._broken,
            "models": dict(self._models),
            "timeline": {step: dict(counts) for step, counts in self._timeline.items()},
        }

    def _answers(self) -> dict[str, int]:
        """The engine's good answers, those of them that gave cached tokens, and the requests that got none."""
        return {"answered": self._answered, "reports": self._reports, **self._unanswered}


def add(one: Any, other: Any) -> Any:
    """The figures of two workers together."""
    if isinstance(one, dict):
        return one | {key: add(one[key], value) if key in one else value for key, value in other.items()}
    return [a + b for a, b in zip(one, other, strict=True)] if isinstance(one, list) else one + other
