"""Repeats a plan for a request that differs from its own only in its question and in the digits of its slots."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from sors_proxy.planner.knowledge import Knowledge, Lesson
from sors_proxy.planner.learn.applications import Application, Finding
from sors_proxy.planner.learn.conversations import Memory
from sors_proxy.planner.learn.ledger import Decision, Visit, pieces_of
from sors_proxy.planner.request import Plan
from sors_proxy.planner.text.strings import Span, fingerprint


class Precedent(msgspec.Struct, gc=False):
    plan: Plan
    lesson: Lesson
    memory: Memory
    gaps: Sequence[Span]  # in which digits may differ
    application: Application | None
    decision: Decision | None
    visit: Visit | None


def precedent_of(knowledge: Knowledge, plan: Plan) -> Precedent | None:
    """For the plan of a conversation's first request, if it has taught nothing new."""
    lesson = plan.lesson
    if lesson is None or lesson.memory is None or plan.gaps is None or lesson.retrievals or lesson.is_lasting:
        return None
    if not lesson.findings:
        return Precedent(plan, lesson, lesson.memory, plan.gaps, None, None, None)
    finding = lesson.findings[0]
    application = knowledge.finder.applications.get(finding.application)
    if len(lesson.findings) > 1 or finding.keys or finding.sample or application is None:
        return None
    if finding.visit is not None and (finding.visit.moments or any(len(one) > 1 for one in finding.visit.values)):
        return None
    return Precedent(plan, lesson, lesson.memory, plan.gaps, application, application.decision, finding.visit)


def repeat_plan(knowledge: Knowledge, precedent: Precedent, system: bytes, question: bytes) -> Plan | None:
    """None if the planner might now decide otherwise."""
    application, visit, lesson, memory = precedent.application, precedent.visit, precedent.lesson, precedent.memory
    if application is not None and (
        application.decision is not precedent.decision
        or application.matched >= application.patience
        or (visit is not None and application.is_due_for_review)
    ):
        return None
    whole, key = fingerprint(system), lesson.scope + fingerprint(question)
    same = knowledge.conversations.with_system_text(lesson.scope, whole)
    if same is not None and same.edits is not memory.edits:
        return None
    thread, values, names, findings = key[-8:] + whole[:8], [], [], []
    if visit is not None:
        for start, end in precedent.gaps:
            values.append(pieces := pieces_of(system[start:end]))
            names.append(pieces[0][0])
        visit = replace(visit, whole=whole, values=tuple(values), thread=thread, size=len(question))
    if application is not None:
        findings.append(Finding(application.id, (), None, False, None, visit))
    memory = replace(memory, thread=thread, size=len(question), system=memory.system and whole, values=tuple(names))
    lesson = Lesson(lesson.owner, lesson.scope, findings, key, memory)
    return replace(precedent.plan, lesson=lesson, opening=precedent.plan.opening[: -len(whole)] + whole)
