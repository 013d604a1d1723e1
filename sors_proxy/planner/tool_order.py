"""Forwards a set of tools, and the keys in them, in the order first seen."""

from sors_proxy.planner.learn.tools import ToolOrder, set_id
from sors_proxy.planner.moves.tools import rewrite_tools
from sors_proxy.planner.request import Request
from sors_proxy.planner.safety.order import counts_tools
from sors_proxy.planner.safety.reasons import Reason


def steady_tools(request: Request, before: ToolOrder) -> ToolOrder:
    """`before` is the order that the conversation has had. Returns the one that it has now."""
    tools, prompt = request.tools, request.prompt
    sent = wanted = tools.order
    if before is sent or before == sent or not request.options.auto_detect:
        return before
    if before and set_id(before) == tools.id:
        request.lesson.tools, wanted = sent, before
    else:
        first, shuffles = request.knowledge.tools.first_order(request.lesson.scope, tools)
        request.lesson.tools = sent
        # The engine holds a conversation that Sors meets midway as it came.
        if first is not None and first != sent and (shuffles or not request.has_history):
            if counts_tools("\n".join([request.user_words(), *(text.chars for text in prompt.system)])):
                request.plan.note(Reason.PINNED_BY_COUNT)
                return ()
            wanted = first
    if wanted is sent or len({name for name, _ in sent}) < len(sent):
        return sent
    prompt.new_tools = rewrite_tools(prompt.tools, sent, wanted)
    request.plan.outcome = Reason.REORDERED
    return wanted
