"""The estimate of reuse: a model of an engine's prefix cache, in characters. Every figure of reuse comes from here."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sors_proxy.apis import Api
from sors_proxy.insight.rendering import Rendered, render
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

BLOCK = 64  # characters, about 16 tokens
_MESSAGE_OVERHEAD = 24  # what a template prints around a message


class Reuse(NamedTuple):
    size: int
    reused: int
    segment: int  # where reuse ends
    offset: int


class RecentSet:
    """Holds between `capacity` and twice as many of the most recently used items."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._new: set[int] = set()
        self._old: set[int] = set()

    def __contains__(self, item: int) -> bool:
        return item in self._new or item in self._old

    def see(self, item: int) -> bool:
        """Whether it was there already."""
        if item in self._new:
            return True
        if len(self._new) >= self._capacity:
            self._new, self._old = set(), self._new
        self._new.add(item)
        return item in self._old


class PrefixCache:
    def __init__(self, blocks: int) -> None:
        self._held = RecentSet(blocks)

    def admit(self, prompt: Rendered) -> Reuse:
        see, chain = self._held.see, hash(prompt.scope)
        size = reused = 0
        miss: tuple[int, int] | None = None
        for index, (role, text) in enumerate(prompt.segments):
            block, chain = hash((chain, role)), hash((chain, role, text))
            size += len(text) + _MESSAGE_OVERHEAD
            # A message that is known whole costs one hash, so a long history is cheap.
            if see(chain) and miss is None:
                reused = size
                continue
            for offset in range(0, len(text) + 1, BLOCK):
                block = hash((block, text[offset : offset + BLOCK]))
                if not see(block) and miss is None:
                    miss, reused = (index, offset), reused + offset
            if miss is None:
                reused = size
        return Reuse(size, reused, *(miss or (len(prompt.segments), 0)))


class ReuseEstimate:
    """Follows the same traffic as sent, as Sors forwards it, and with each optional move that is off."""

    def __init__(self, settings: Settings, blocks: int) -> None:
        self.totals = Counter[str]()
        self._others = {}
        if settings.dynamic_placement != "turn":
            self._others["turn"] = Rewriter(replace(settings, dynamic_placement="turn"))
        if not settings.enable_document_reorder:
            self._others["documents"] = Rewriter(replace(settings, enable_document_reorder=True))
        self.layouts = ("as_sent", "sors", *self._others)
        self._caches = {layout: PrefixCache(blocks) for layout in self.layouts}

    def observe(self, api: Api, body: bytes, sent: Rendered, forwarded: bytes, count: bool = True) -> dict[str, Reuse]:
        """`sent` is the body, rendered. Without `count`, the request only warms the caches."""
        bodies = {"as_sent": body, "sors": forwarded} | {
            name: other.rewrite(api, body)[1] for name, other in self._others.items()
        }
        rendered = [(body, sent)]
        results = {}
        for layout, data in bodies.items():
            prompt = next((prompt for known, prompt in rendered if known == data), None)
            if prompt is None:
                rendered.append((data, prompt := render(data)))
            results[layout] = reuse = self._caches[layout].admit(prompt)
            if count:
                self.totals[f"{layout}.size"] += reuse.size
                self.totals[f"{layout}.reused"] += reuse.reused
        self.totals["requests"] += count
        return results


def shares(totals: dict[str, int]) -> dict[str, float]:
    """The reusable share of the prompts under each layout."""
    sizes = {name.removesuffix(".size"): size for name, size in totals.items() if name.endswith(".size") and size}
    return {layout: round(totals[f"{layout}.reused"] / size, 4) for layout, size in sizes.items()}
