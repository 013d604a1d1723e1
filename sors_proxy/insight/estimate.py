"""Follows the same traffic as sent, as Sors forwards it, and as real planners with other settings would."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from sors_proxy.apis import Api
from sors_proxy.insight.rendering import Rendered, render
from sors_proxy.insight.reuse import Hashes, PrefixCache, RecentSet, Reuse
from sors_proxy.insight.waste import Waste, WasteFinder
from sors_proxy.planner import Planner, Reason
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

_BEYOND_RULES = (Reason.OPTED_OUT, Reason.LAYOUT_DEPENDENT, Reason.UNPARSED)


class Options(NamedTuple):
    """The choices that an operator has."""

    rules: bool
    turn: bool
    documents: bool

    @classmethod
    def of(cls, settings: Settings) -> "Options":
        return cls(bool(settings.rules_file), settings.dynamic_placement == "turn", settings.enable_document_reorder)

    @property
    def name(self) -> str:
        return "_".join(name for name, is_on in zip(self._fields, self, strict=True) if is_on) or "sors"

    def one_more(self) -> dict[str, "Options"]:
        """For each optional move that is off, these options with it on."""
        more = {"turn": self._replace(turn=True), "documents": self._replace(documents=True)}
        return {name: options for name, options in more.items() if options != self}


class Passage(NamedTuple):
    """One request through Sors."""

    application: Hashable
    api: Api
    body: bytes
    forwarded: bytes
    outcome: Reason
    caller: bytes = b""
    lead_is_cached: bool = False  # the engine has had its system text, in a request that the estimate was not shown


class Observation(NamedTuple):
    sent: Rendered
    reuse: dict[str, Reuse]  # by layout
    waste: Waste | None  # as sent

    def counts(self) -> dict[str, int]:
        sizes = {f"{layout}.size": one.size for layout, one in self.reuse.items()}
        return sizes | {f"{layout}.reused": one.reused for layout, one in self.reuse.items()}


class ReuseEstimate:
    """Besides `others`, its layouts are `as_sent`, the `present` one, and `tune`: the most that rules could reach."""

    def __init__(
        self, settings: Settings, planner: Planner, present: str, others: Mapping[str, Options], blocks: int
    ) -> None:
        self._planner, self._present = planner, present
        self._others = {name: (options, _rewriter(settings, options)) for name, options in others.items()}
        self._caches = {layout: PrefixCache(blocks) for layout in ("as_sent", present, *others)}
        self._waste, self._tools = WasteFinder(blocks), RecentSet(1000)

    def observe(self, passage: Passage, sent: Rendered) -> Observation:
        """`sent` is its body, rendered."""
        bodies = {"as_sent": passage.body, self._present: passage.forwarded}
        for name, (options, rewriter) in self._others.items():
            # What the real planner has been told since it started holds for these too.
            rewriter.planner.rules = self._planner.rules if options.rules else ()
            rewriter.planner.tools_first = self._planner.tools_first
            shortcuts_of = None if options.rules else passage.caller  # they would outlast a change of the rules
            draft = rewriter.open(passage.api, passage.body, passage.outcome is Reason.OPTED_OUT, shortcuts_of)
            bodies[name] = b"".join(rewriter.plan(draft, passage.caller))
            rewriter.learn(draft.lessons)
        tools_first = self._planner.prints_tools_first(sent.scope.partition("\0")[0])
        sent = sent.with_tools_first() if tools_first else sent
        rendered, hashes, reuse = [(passage.body, sent)], Hashes(), {}
        same_tools = all(self._tools.see(hash(one)) for one in sent.segments[: sent.lead] if one.role == "tools")
        for layout, body in bodies.items():
            prompt = next((prompt for known, prompt in rendered if known == body), None)
            if prompt is None:
                prompt = render(body).with_tools_first() if tools_first else render(body)
                rendered.append((body, prompt))
            if passage.lead_is_cached:
                lead = [one for one in prompt.segments[: prompt.lead] if same_tools or one.role != "tools"]
                self._caches[layout].admit(Rendered(prompt.scope, lead or prompt.segments[:1]), hashes)
            reuse[layout] = self._caches[layout].admit(prompt, hashes)
        waste = self._waste.observe(passage.application, sent, reuse["as_sent"], hashes)
        reuse["tune"] = self._with_ideal_rules(reuse, None if passage.outcome in _BEYOND_RULES else waste)
        return Observation(sent, reuse, waste)

    def _with_ideal_rules(self, reuse: dict[str, Reuse], waste: Waste | None) -> Reuse:
        """Rules can take what changes out of the system text. What they gain by ordering documents is not counted."""
        sent, present = reuse["as_sent"], reuse[self._present]
        if waste is None or waste.kind != "system" or waste.is_whole_message:
            return present
        return present._replace(reused=max(present.reused, min(present.size, sent.reused + waste.size)))


def _rewriter(settings: Settings, options: Options) -> Rewriter:
    placement = "turn" if options.turn else "system"
    return Rewriter(
        replace(settings, rules_file="", dynamic_placement=placement, enable_document_reorder=options.documents)
    )


def shares(totals: Mapping[str, float]) -> dict[str, float]:
    """The reusable share of the prompts under each layout."""
    sizes = {name.removesuffix(".size"): size for name, size in totals.items() if name.endswith(".size") and size}
    return {layout: round(totals.get(f"{layout}.reused", 0) / size, 4) for layout, size in sizes.items()}
