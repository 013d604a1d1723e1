"""API-neutral prompt in, plan out. No sockets, no `await`, no clock and no globals."""

from sors_proxy.planner.options import Options
from sors_proxy.planner.planner import Plan, Planner
from sors_proxy.planner.reasons import Reason

__all__ = ["Options", "Plan", "Planner", "Reason"]
