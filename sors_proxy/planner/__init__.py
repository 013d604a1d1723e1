"""An API-neutral prompt in, a plan out. No sockets, no `await`, no clock and no globals.

find what changes -> cut it into blocks -> may it move? -> does it pay? -> move
    (find/)               (find/)            (safety/)       (cost/)      (moves/)
"""

from sors_proxy.planner.memory.knowledge import Lesson
from sors_proxy.planner.planner import Planner
from sors_proxy.planner.request import Options, Plan
from sors_proxy.planner.safety.reasons import Reason

__all__ = ["Lesson", "Options", "Plan", "Planner", "Reason"]
