"""Checks what a request has in a template's gaps. A known template excuses no new content."""

from collections.abc import Sequence
from enum import Enum, auto

from sors_proxy.planner.learn.templates import CUE, Content, Slot, Template, form_of
from sors_proxy.planner.safety import roles
from sors_proxy.planner.safety.clocks import Statement
from sors_proxy.planner.safety.guards import find_pointers, pins
from sors_proxy.planner.safety.landing import end_of_system_text, query_refusal, query_start
from sors_proxy.planner.safety.neighbours import leans_back, leans_forward
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.survey import look_up, units_around
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.outline import Outline, first_sentence, last_sentence
from sors_proxy.planner.text.strings import MESSAGE_BREAK, WALL, Span, fingerprint, skip_space, unescape
from sors_proxy.planner.text.units import Unit

_ENDS_READ = 600  # of a long gap that stays
_ENCLOSED = (Shape.ELEMENT, Shape.MARKERS, Shape.RULED)
_MOST_VERDICTS = 4096


class Check(Enum):
    GOOD = auto()
    KEEPS_ROLE = auto()  # it may move, but only within its message
    MISFIT = auto()  # the text has another structure


class Rechecker:
    def __init__(self, values_leave: bool) -> None:
        self._values_leave = values_leave
        # The same values come back. This is only a cache, so any thread may write to it.
        self._verdicts: dict[bytes, Check | Reason] = {}

    def check(
        self, template: Template, raw: bytes, gaps: Sequence[Span]
    ) -> tuple[Reason | None, tuple[bytes, ...]] | None:
        """Why nothing may move in this request, and the slots that must keep their role. None if it does not fit."""
        refusal, keeping = None, list[bytes]()
        for index, (start, end) in enumerate(gaps if template.slots else ()):
            content = raw[start:end]
            if form_of(content) == template.gaps[index].form:
                continue
            slot = next((slot for slot in template.slots if slot.gap == index), None)
            if slot and not self._values_leave and _stays_enclosed(slot, raw, end, content):
                continue
            key = fingerprint(b"%b%d %b" % (template.id, index, content))
            if (verdict := self._verdicts.get(key)) is None:
                try:
                    verdict = (
                        _check_unit(slot, raw, start, end, self._values_leave)
                        if slot
                        else _check_loose(template, index, content)
                    )
                except ValueError:  # a cut through an escape
                    verdict = Check.MISFIT
                if len(self._verdicts) >= _MOST_VERDICTS:
                    self._verdicts.clear()
                self._verdicts[key] = verdict
            if verdict is Check.MISFIT:
                return None
            if isinstance(verdict, Reason):
                refusal = refusal or verdict
            elif slot and verdict is Check.KEEPS_ROLE:
                keeping.append(slot.key)
        return refusal, tuple(keeping)


def _stays_enclosed(slot: Slot, raw: bytes, end: int, content: bytes) -> bool:
    """Data between a static opening and closing line is whole, whatever it says, unless it holds that closing line."""
    if slot.content is not Content.DATA or slot.shape not in _ENCLOSED or not slot.ahead:
        return False
    closing = raw[skip_space(raw, end, end + slot.behind) : end + slot.behind].partition(rb"\n")[0]
    return bool(closing) and closing not in content and MESSAGE_BREAK not in content


def _check_unit(slot: Slot, raw: bytes, start: int, end: int, values_leave: bool) -> Check:
    """The unit is parsed by itself, and must be the same kind of thing as before."""
    ahead, body, behind = (
        unescape(raw[start - slot.ahead : start]),
        unescape(raw[start:end]),
        unescape(raw[end : end + slot.behind]),
    )
    if WALL in body or not body.strip():
        return Check.MISFIT
    first, count = ahead.count("\n"), body.count("\n") + 1
    outline = Outline(ahead + body + behind, [False] * first + [True] * count + [False] * behind.count("\n"))
    whole = (0, len(outline.text))
    if slot.key == b"tagged":  # the author vouches for its structure
        return Check.GOOD if roles.may_leave(outline, Unit(Shape.PROSE, *whole, whole)) else Check.KEEPS_ROLE
    index = next(index for index, line in enumerate(outline.lines) if line.changing)
    for unit in units_around(outline, index):
        if (unit.start, unit.end) != whole or (unit.shape is not slot.shape and slot.content < Content.CLOCK):
            continue
        if slot.landing is None:
            return Check.GOOD
        allowed = look_up(outline, unit)
        if allowed is not None and (allowed.content, allowed.must_advance) == (slot.content, slot.must_advance):
            leaves = not (values_leave and slot.may_leave) or allowed.clock or roles.may_leave(outline, unit)
            return Check.GOOD if leaves else Check.KEEPS_ROLE
    return Check.MISFIT


def _check_loose(template: Template, index: int, content: bytes) -> Check | Reason:
    """Text that changes and stays may need a unit beside it, point at one, or be the query."""
    text = unescape(content)
    if WALL in text:
        return Check.MISFIT
    for gap, number, is_behind in template.neighbours:
        if gap == index:
            clock = _clock_of(template.slots[number])
            if (
                reason := leans_back(first_sentence(text), clock)
                if is_behind
                else leans_forward(last_sentence(text), clock)
            ):
                return reason
    movable = [slot for slot in template.slots if slot.landing]
    if template.query and index >= template.query[0]:
        if index == len(template.gaps) - 1 and template.runs[-1].size <= CUE and query_start(Outline(text)) is None:
            labelled = template.query[0] < index or template.query[1] < template.runs[index].size
            if not labelled:
                return Reason.NO_QUERY
        return query_refusal(text, any(slot.content is Content.DATA for slot in movable)) or Check.GOOD
    if any(slot.landing and slot.landing[0] == index + 1 and slot.landing[1] < 8 for slot in movable):
        ending = text[-_ENDS_READ:]
        if end_of_system_text(Outline(ending), 0) < len(ending):
            return Reason.PINNED_BY_REFERENCE
    ends = text if len(text) < 2 * _ENDS_READ else f"{text[:_ENDS_READ]}\n{text[-_ENDS_READ:]}"
    for pointer in find_pointers(ends) if movable else ():
        for slot in movable:
            crossed = slot.landing is not None and slot.gap < index < slot.landing[0]
            if reason := pins(pointer, _clock_of(slot), crossed):
                return reason
    return Check.GOOD


def _clock_of(slot: Slot) -> Statement | None:
    return Statement("", not slot.must_advance, slot.content is Content.ID) if slot.content >= Content.CLOCK else None
