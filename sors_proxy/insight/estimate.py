"""Follows the same traffic as sent, and as Sors forwards it, through a model of a prefix cache each."""

from collections.abc import Mapping

from sors_proxy.insight.rendering import Rendered
from sors_proxy.planner import Planner
from sors_proxy.planner.cost.prefix_cache import PrefixCache, RecentSet

_LAYOUTS = ("as_sent", "sors")


class ReuseEstimate:
    def __init__(self, planner: Planner, blocks: int) -> None:
        self._planner, self._blocks = planner, blocks
        self._start_over()

    def _start_over(self) -> None:
        self._rules = self._planner.rules
        self._caches = {layout: PrefixCache(self._blocks) for layout in _LAYOUTS}
        self._tools = RecentSet(1000)

    def observe(self, sent: Rendered, forwarded: Rendered, lead_is_cached: bool = False) -> dict[str, int]:
        """Each layout's size, and how much of it is reused.

        With `lead_is_cached`, the engine has had its system text, in a request that the estimate was not shown.
        """
        if self._planner.rules != self._rules:  # as after a restart: neither layout has a head start
            self._start_over()
        counts: dict[str, int] = {}
        tools_first = self._planner.prints_tools_first(sent.scope.partition("\0")[0])
        tools = [hash(one) for one in sent.segments[: sent.lead] if one.role == "tools"]
        same_tools = self._tools.add(tools) == len(tools)
        for layout, prompt in zip(_LAYOUTS, (sent, forwarded), strict=True):
            cache, size = self._caches[layout], prompt.size
            if lead_is_cached and (same_tools or not tools_first):
                lead = [one for one in prompt.segments[: prompt.lead] if same_tools or one.role != "tools"]
                cache.compute(Rendered(prompt.scope, lead or prompt.segments[:1]).pieces(tools_first))
            counts |= {f"{layout}.size": size, f"{layout}.reused": size - cache.compute(prompt.pieces(tools_first))}
        return counts


def shares(totals: Mapping[str, float]) -> dict[str, float]:
    """The reusable share of the prompts under each layout."""
    sizes = {layout: size for layout in _LAYOUTS if (size := totals.get(f"{layout}.size"))}
    return {layout: round(totals.get(f"{layout}.reused", 0) / size, 4) for layout, size in sizes.items()}
