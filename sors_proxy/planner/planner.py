"""Plans one prompt: its text by the operator's rules if one fires, else by what was learned; then its tools."""

from collections.abc import Sequence
from dataclasses import replace

from sors_proxy.planner.find.alignment import opening_of
from sors_proxy.planner.learned import lay_out_as_learned
from sors_proxy.planner.memory.conversations import Conversation, SystemText, Tools
from sors_proxy.planner.memory.knowledge import Knowledge, Lesson
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.planner.moves.tools import rewrite_tools
from sors_proxy.planner.request import Options, Plan, Request
from sors_proxy.planner.ruled import lay_out_by_rules
from sors_proxy.planner.safety.order import counts_tools
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.edits import Edits, Layout
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import fingerprint


class Planner:
    """Planning only reads what was learned, so it may run in a thread. Learning must not."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.knowledge = Knowledge(options.max_fingerprints)
        self.rules: Sequence[ApplicationRules] = ()
        self.tools_first: dict[str, bool] = {}  # by model, where the engine has said so
        # What a replica has learned under other settings must not apply here.
        self._settings = fingerprint(repr(replace(options, max_fingerprints=0)))[:4]

    def plan(self, prompt: Prompt, edits: Edits, caller: bytes = b"") -> Plan:
        """Adds to `edits`, which holds what the tags have asked for."""
        lesson, chained = Lesson(caller, self._settings + caller + prompt.scope), self.knowledge.chained
        if prompt.layout_matters:
            lesson.chained = _chain_key(lesson.scope, prompt) if prompt.chained else b""
            return Plan(Reason.LAYOUT_DEPENDENT, lesson if prompt.chained else None)
        # The later requests of a chain go as they came, and one chain has one layout.
        if chained and (chained.get(lesson.scope) or chained.get(_chain_key(lesson.scope, prompt))):
            return Plan(Reason.LAYOUT_DEPENDENT)
        if not prompt.turn_count:
            return Plan()

        request = Request(prompt, edits, lesson, self.knowledge, self.options, self.prints_tools_first(prompt.model))
        plan, earlier = request.plan, request.sent_before()
        plan.opening = lesson.scope + request.tools.id + (request.system_text or prompt.turn(0).identity)
        fired, user = lay_out_by_rules(request, self.rules) if self.rules else (False, None)
        system, user = (
            (SystemText(Layout(request.system_text)), user) if fired else lay_out_as_learned(request, earlier)
        )
        tools = (earlier if earlier and request.has_history else request.last).tools
        if prompt.tools and self.options.auto_detect:
            tools = _steady_tools(request, tools)

        if request.mover.has_moved or edits.tools:
            plan.outcome = Reason.REORDERED
        if prompt.conversational:
            lesson.history, lesson.steady = request.key, request.steady
            lesson.conversation = Conversation(request.thread(), plan.application, system, user, tools)
        return plan

    def prints_tools_first(self, model: str) -> bool:
        position = self.options.tools_position
        return self.tools_first.get(model, False) if position == "auto" else position == "before"


def _chain_key(scope: bytes, prompt: Prompt) -> bytes:
    return fingerprint(scope + opening_of(prompt.system[0].chars)) if prompt.system else scope


def _steady_tools(request: Request, before: Tools) -> Tools:
    """Forwards a set of tools, and the keys in them, in the order that the engine has seen."""
    tools, sent = request.tools, fingerprint(request.tools.order)
    goes_on = before.id == tools.id
    wanted = before.forwarded if goes_on else b""
    if not goes_on or before.sent != sent:
        key = request.lesson.scope + tools.id
        known, request.lesson.tools = request.knowledge.tool_orders.get(key), (key, tools.order)
        if known is not None and known.forwarded == tools.order and not known.is_shuffled:
            wanted = b""
        # The engine holds a conversation that Sors meets midway as it came.
        elif known is not None and not wanted and (goes_on or known.is_shuffled or not request.has_history):
            if counts_tools("\n".join([request.user_words(), *(text.chars for text in request.prompt.system)])):
                request.plan.note(Reason.PINNED_BY_COUNT)
            else:
                wanted = known.forwarded if known.forwarded != tools.order else b""
    if wanted and wanted != tools.order:
        request.edits.tools = rewrite_tools(request.prompt.tools, tools.order, wanted)
    # Once their order has changed inside a conversation, each of its requests counts as a vote for an order.
    has_changed = goes_on and before.sent != sent
    return Tools(tools.id, b"", wanted or tools.order) if has_changed else Tools(tools.id, sent, wanted)
