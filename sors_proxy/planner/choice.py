"""Asks an application's ledger which layout pays, and turns that layout into the moves of one text."""

from sors_proxy.planner.finder import Reading
from sors_proxy.planner.learn.ledger import UNDECIDED, Decision, Ledger, Visit
from sors_proxy.planner.learn.moments import Moment, moment_in
from sors_proxy.planner.learn.templates import Template, offset_of
from sors_proxy.planner.request import Request
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.edits import Move
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import unescape

_LONGEST_CLOCK = 2000  # bytes of fields in which a time is looked for


def choose(request: Request, reading: Reading, template: Template, visit: Visit) -> tuple[Decision, tuple[Move, ...]]:
    application = reading.application
    reading.findings[0].visit = visit
    decision = UNDECIDED if application is None else application.decision
    if application is not None and application.is_due_for_review:
        application.begin_review()
        visits, options = [*application.visits.copy(), visit], request.options
        unvisited = {sample.whole for sample in application.samples} - {one.whole for one in visits[:-1]}
        ledger = Ledger(visits, (template, *application.templates), request.tools_first, unvisited)
        decision = ledger.decide(decision.layout, options.into_turn, application.lasts, options.min_block_length)
        reading.findings[0].decision = decision
    if reading.refusal is not None or (visit.midway and not decision.restless):
        return decision, ()
    gaps, moves = reading.gaps, []
    for key, to in decision.layout:
        for slot in template.slots:
            if slot.key == key and slot.landing is not None:
                start, end = gaps[slot.gap]
                to = to if slot.may_leave and key not in reading.keeping_role else Destination.SYSTEM
                landing = offset_of(slot.landing, gaps)
                moves.append(Move(start - slot.ahead, end + slot.behind, to, landing, reading.names[slot.gap]))
    return decision, tuple(moves)


def moments_of(reading: Reading, template: Template) -> tuple[tuple[bytes, Moment], ...]:
    moments: tuple[tuple[bytes, Moment], ...] = ()
    for slot in template.slots:
        if slot.must_advance:
            start, end = reading.gaps[slot.gap]
            if end - start < _LONGEST_CLOCK:
                moments += ((slot.key, moment_in(unescape(reading.subject.text.raw[start:end]))),)
    return moments


def report(request: Request, reading: Reading, decision: Decision, moves: tuple[Move, ...]) -> None:
    """Say why the slots that stay do so."""
    template, plan = reading.template, request.plan
    if template is None:
        return
    movable = {slot.gap for slot in template.slots if slot.landing}
    staying = Reason(template.refusal or Reason.NO_GAIN)
    waiting = reading.refusal or (Reason.LEARNING if decision.learning else Reason.NO_GAIN)
    plan.note(waiting if movable and waiting is not Reason.NO_GAIN else staying)
    if request.explain:
        raw = reading.subject.text.raw
        plan.findings += tuple((raw[one.start : one.end], Reason.REORDERED) for one in moves)
        plan.findings += tuple(
            (raw[a:b], waiting if i in movable else staying) for i, (a, b) in enumerate(reading.gaps)
        )
