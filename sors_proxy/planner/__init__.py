"""API-neutral prompt in, plan out. No sockets, no `await`, no clock and no globals.

find slots -> widen to units -> may it move? -> does it pay? -> move
 (finder)       (text/)          (safety/)      (learn/)      (moves/)
"""

from sors_proxy.planner.knowledge import Lesson
from sors_proxy.planner.options import Options
from sors_proxy.planner.planner import Planner
from sors_proxy.planner.request import Plan
from sors_proxy.planner.safety.reasons import Reason

__all__ = ["Lesson", "Options", "Plan", "Planner", "Reason"]
