"""Feeds the estimate of reuse with whole conversations: all of them under light load, else a cheap sample."""

from contextlib import suppress
from time import perf_counter

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.insight.rendering import render
from sors_proxy.insight.reuse import RecentSet, ReuseEstimate
from sors_proxy.settings import Settings

_SHARE, _DRY_RUN_SHARE = 0.01, 0.2  # of one core
_LEAST_CHARGE = 0.005  # seconds; so a busy proxy samples two requests a second, and spends far less than its share
_SAVED_UP = 60.0  # seconds whose share may be spent at once
_BLOCKS = 40_000  # with its older half, a cache of about a million tokens


class Sampler:
    def __init__(self, settings: Settings) -> None:
        self.estimate = ReuseEstimate(settings, _BLOCKS)
        self._share = _DRY_RUN_SHARE if settings.dry_run else _SHARE
        self.budget = self._most = self._share * _SAVED_UP  # seconds
        self._followed = RecentSet(2000)

    def refill(self, seconds: float) -> None:
        self.budget = min(self.budget + seconds * self._share, self._most)

    def wants(self, conversation: bytes) -> bool:
        """Conversations that are being followed come first."""
        return self.budget > self._most / 4 or (self.budget > 0 and hash(conversation) in self._followed)

    def observe(self, api: Api, body: bytes, forwarded: Chunks, conversation: bytes) -> None:
        if not self.wants(conversation):
            return
        began = perf_counter()
        with suppress(ValueError):
            sent = render(body)
            # One that is joined midway starts cold, so that request is not counted.
            followed = self._followed.see(hash(conversation))
            self.estimate.observe(api, body, sent, b"".join(forwarded), count=followed or not sent.has_history)
        self.budget -= max(_LEAST_CHARGE, perf_counter() - began)
