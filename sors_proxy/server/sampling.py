"""Feeds the estimate of reuse with as many whole conversations as a small share of the CPU allows."""

from time import perf_counter

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.insight.rendering import render
from sors_proxy.insight.reuse import RecentSet, ReuseEstimate
from sors_proxy.settings import Settings

_SHARE, _DRY_RUN_SHARE = 0.001, 0.2
_BURST = 120.0  # seconds whose share may be saved up
_BLOCKS = 40_000  # with its older half, a cache of about a million tokens
LARGEST = 1 << 20


class Sampler:
    def __init__(self, settings: Settings) -> None:
        self.estimate = ReuseEstimate(settings, _BLOCKS)
        self._share = _DRY_RUN_SHARE if settings.dry_run else _SHARE
        self.budget = self._most = min(self._share * _BURST, 2.0)  # seconds
        self._followed = RecentSet(2000)

    def refill(self, seconds: float) -> None:
        self.budget = min(self.budget + seconds * self._share, self._most)

    def observe(self, api: Api, body: bytes, forwarded: Chunks) -> None:
        if self.budget <= 0:
            return
        began = perf_counter()
        try:
            sent = render(body)
            name = hash(next((segment for segment in sent.segments if segment.role == "user"), None))
            followed = sent.has_history and name in self._followed
            # Conversations that are being followed come first. One that is joined midway starts cold, so it is not
            # counted yet.
            if followed or self.budget > self._most / 4:
                self._followed.see(name)
                self.estimate.observe(api, body, sent, b"".join(forwarded), count=followed or not sent.has_history)
        except ValueError:
            pass
        self.budget -= perf_counter() - began
