"""Plans one prompt: by the operator's rules if one fires, else by what was learned."""

from collections.abc import Sequence
from functools import lru_cache

from sors_proxy.planner.knowledge import Knowledge, Lesson
from sors_proxy.planner.learn.alignment import opening_of
from sors_proxy.planner.learn.tools import NO_TOOLS, ToolSet, identify
from sors_proxy.planner.learned import lay_out
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.planner.options import Options
from sors_proxy.planner.request import Plan, Request
from sors_proxy.planner.ruled import follow_rules
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import fingerprint

_MOST_TOOL_LISTS = 256


class Planner:
    """Planning only reads what was learned, so it may run in a thread. Learning must not."""

    def __init__(self, options: Options, explain: bool = False) -> None:
        self.options, self.explain = options, explain
        self.knowledge = Knowledge(options)
        self.learn = self.knowledge.learn
        self.rules: Sequence[ApplicationRules] = ()
        self.tools_first: dict[str, bool] = {}  # by model, where the engine has said so
        self._tool_sets: dict[bytes, ToolSet] = {}

    def plan(self, prompt: Prompt, caller: bytes = b"") -> Plan:
        """Edit the prompt in place. Tags must have been followed."""
        lesson, chained = Lesson(caller, _scope(caller, prompt.scope)), self.knowledge.chained
        if prompt.layout_matters:
            lesson.chained = _chain_key(lesson.scope, prompt) if prompt.chained else b""
            return Plan(Reason.LAYOUT_DEPENDENT, lesson if prompt.chained else None)
        # The later requests of a chain go as they came, and one chain has one layout.
        if chained.load and (chained.get(lesson.scope) or chained.get(_chain_key(lesson.scope, prompt))):
            return Plan(Reason.LAYOUT_DEPENDENT)
        if not prompt.turn_count:
            return Plan()
        tools = self.tool_set(prompt.tools) if prompt.tools else NO_TOOLS
        request = Request(
            prompt,
            lesson,
            self.knowledge,
            tools,
            bool(prompt.tools) and self.prints_tools_first(prompt.model),
            self.explain,
        )
        request.plan.opening = lesson.scope + tools.names + (request.whole or prompt.turn(0).identity)
        memory = (follow_rules(request, self.rules) if self.rules else None) or lay_out(request)
        if prompt.conversational:
            lesson.history, lesson.memory, lesson.steady = request.key, memory, request.steady
        return request.plan

    def prints_tools_first(self, model: str) -> bool:
        position = self.options.tools_position
        return self.tools_first.get(model, False) if position == "auto" else position == "before"

    def tool_set(self, tools: bytes) -> ToolSet:
        key = fingerprint(tools)
        if (found := self._tool_sets.get(key)) is None:
            if len(self._tool_sets) >= _MOST_TOOL_LISTS:
                self._tool_sets.clear()
            found = self._tool_sets[key] = identify(tools)
        return found


@lru_cache(maxsize=1024)
def _scope(caller: bytes, scope: bytes) -> bytes:
    return fingerprint(caller + scope)


def _chain_key(scope: bytes, prompt: Prompt) -> bytes:
    return fingerprint(scope + opening_of(prompt.system[0].raw)) if prompt.system else scope
