"""Counts requests in plain dicts, which costs little and adds up across workers."""

import time
from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from sors_proxy.server.exchanges import Exchange

Figures = dict[str, Any]  # nested dicts and lists of numbers, ready for JSON

PLANNING_BOUNDS = (0.00002, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1.0)
FIRST_BYTE_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0)
TIMELINE_STEP = 10  # seconds
_TIMELINE_STEPS = 360
_MOST_MODELS = 20
_TOKEN_KINDS = ("prompt", "reported", "cached", "completion", "saved")


class Meter:
    def __init__(self) -> None:
        self.requests: defaultdict[tuple[str, int, str, str], int] = defaultdict(int)
        # A count for each bucket, then the sum.
        self._planning = [0.0] * (len(PLANNING_BOUNDS) + 2)
        self._first_byte = {source: [0.0] * (len(FIRST_BYTE_BOUNDS) + 2) for source in ("engine", "cache")}
        self._prompt = self._reported = self._cached = self._completion = self._saved = 0
        self._turn_hints = self._broken = 0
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
            self._planning[bisect_left(PLANNING_BOUNDS, seconds)] += 1
            self._planning[-1] += seconds
        if exchange.status != 200:
            return
        if seconds := exchange.first_byte:
            buckets = self._first_byte["cache" if cache == "hit" else "engine"]
            buckets[bisect_left(FIRST_BYTE_BOUNDS, seconds)] += 1
            buckets[-1] += seconds
        self._turn_hints += exchange.turn_would_help
        if name := exchange.model[:80]:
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
            self._reported += usage.prompt
            self._cached += usage.cached

    def mark_timeline(self) -> None:
        """File what has been counted since the last call under the present step."""
        now = Counter(reported=self._reported, cached=self._cached)
        if gained := now - self._at_last_mark:
            step = str(int(time.time()) // TIMELINE_STEP * TIMELINE_STEP)
            self._timeline.setdefault(step, Counter()).update(gained)
            if len(self._timeline) > _TIMELINE_STEPS:
                self._timeline.popitem(last=False)
            self._at_last_mark = now

    def figures(self) -> Figures:
        self.mark_timeline()
        tokens = (self._prompt, self._reported, self._cached, self._completion, self._saved)
        return {
            "requests": {" ".join(map(str, labels)): count for labels, count in self.requests.items()},
            "planning": list(self._planning),
            "first_byte": {source: list(buckets) for source, buckets in self._first_byte.items()},
            "tokens": dict(zip(_TOKEN_KINDS, tokens, strict=True)),
            "turn_hints": self._turn_hints,
            "broken": self._broken,
            "models": dict(self._models),
            "timeline": {step: dict(counts) for step, counts in self._timeline.items()},
        }


def add(one: Any, other: Any) -> Any:
    """The figures of two workers together."""
    if isinstance(one, dict):
        return one | {key: add(one[key], value) if key in one else value for key, value in other.items()}
    return [a + b for a, b in zip(one, other, strict=True)] if isinstance(one, list) else one + other
