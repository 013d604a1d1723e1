"""Decides where each movable slot goes: nowhere, to the end of its text, or past the history."""

from sors_proxy.planner.candidates import Shape
from sors_proxy.planner.conversations import IN_SYSTEM, Memory, Placed
from sors_proxy.planner.prompt import BLANK_LINE, Layout, Piece, Prompt, Text
from sors_proxy.planner.reading import Filled


def worth_moving(slots: list[Filled], least: int, before: tuple[Placed, ...] = ()) -> list[Filled]:
    """The slots in the order in which they should close the text, or none if that gains too little."""
    if len(slots) == 1:
        return slots if slots[0].slot.gain >= least else []
    ordered = sorted(slots, key=lambda one: (one.slot.history.restless, one.slot.shape is Shape.STATEMENT))
    places = {(placed.key, placed.value): place for place, placed in enumerate(before)}
    if all((one.slot.key, one.value) in places for one in slots):
        ordered.sort(key=lambda one: places[one.slot.key, one.value])
    for index, one in enumerate(ordered):
        overtaken = sum(
            other.end - other.start for other in ordered[:index] if other.start > one.start and _lasts(other)
        )
        if one.slot.gain + overtaken >= least:
            return ordered
    return []


def _lasts(one: Filled) -> bool:
    return not one.slot.history.restless


def belongs_past_history(one: Filled, last: Memory | None, has_history: bool, static_follows: bool) -> bool:
    """Whether leaving the slot in the system text would cost what follows it on request after request."""
    if last is not None:
        for placed in last.placed:
            if placed.key == one.slot.key:
                # Two conversations that open with the same words look alike for one turn, so there a change must be
                # news.
                changed = placed.value != one.value and (one.novel or last.requests > 1)
                return changed or placed.home != IN_SYSTEM
    return one.slot.history.restless and (one.novel if has_history else static_follows)


def home_for(one: Filled, prompt: Prompt, last: Memory | None, query_size: int) -> Placed | None:
    """The message that held this value before, else the newest. None if that message can hold no text."""
    for placed in last.placed if last else ():
        stays = (placed.key, placed.value) == (one.slot.key, one.value) and 0 <= placed.home < prompt.turn_count
        if stays and _host(prompt, placed.home) is not None:
            return placed
    newest = prompt.turn_count - 1
    if _host(prompt, newest) is None:
        return None
    return Placed(one.slot.key, one.value, newest, 0 if prompt.turn(newest).role == "tool" else query_size)


def insert(prompt: Prompt, placed: Placed, values: list[bytes]) -> None:
    text = _host(prompt, placed.home)
    if text is None:
        raise LookupError("the message cannot hold text")
    size, note = len(text.raw), BLANK_LINE.join(values)
    at = size - placed.tail if 0 <= placed.tail <= size else 0
    before: list[Piece] = [(0, at)] if text.raw.endswith(BLANK_LINE, 0, at) else [(0, at), BLANK_LINE]
    pieces: list[Piece] = [*(before if at else ()), note, *((BLANK_LINE, (at, size)) if at < size else ())]
    text.apply(Layout(tuple(pieces), True))


def _host(prompt: Prompt, index: int) -> Text | None:
    turn = prompt.turn(index)
    if turn.role == "tool":
        return turn.result
    return turn.texts[0] if turn.role == "user" and turn.texts else None
