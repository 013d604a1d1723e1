"""Finds the message for each value that leaves the system text."""

from collections.abc import Sequence

from msgspec.structs import replace

from sors_proxy.planner.text.edits import Arrival, Move
from sors_proxy.planner.text.prompt import Destination, Prompt
from sors_proxy.planner.text.strings import Text

_MESSAGES_AHEAD = 8  # such as a greeting, that may come before the first user message


def with_arrivals(
    prompt: Prompt, moves: Sequence[Move], earlier: Sequence[Move], newest: int, query_size: int
) -> tuple[Move, ...]:
    """A value stays in the message that held it before, while neither has changed. With no message it stays behind.

    `query_size` is how much of the newest message must follow a value: -1 for all, unless it holds static text.
    """
    known = {one.value: one.arrival for one in earlier}
    placed = []
    for one in moves:
        arrival = None
        if one.to is not Destination.SYSTEM and not prompt.stored:
            arrival = known.get(one.value)
            if arrival is None or arrival.index > newest or prompt.turn(arrival.index).identity != arrival.identity:
                is_turn = one.to is Destination.TURN
                arrival = _arrival(prompt, newest, query_size) if is_turn else _in_first_user_message(prompt)
        placed.append(one if arrival is one.arrival else replace(one, arrival=arrival))
    return tuple(placed)


def host_of(prompt: Prompt, index: int) -> Text | None:
    """The text of a message that can take a value."""
    turn = prompt.turn(index)
    if turn.role == "tool":
        return turn.result
    return turn.texts[0] if turn.role == "user" and turn.texts else None


def _in_first_user_message(prompt: Prompt) -> Arrival | None:
    users = (index for index in range(min(prompt.turn_count, _MESSAGES_AHEAD)) if prompt.turn(index).role == "user")
    return None if (index := next(users, None)) is None else _arrival(prompt, index, -1)


def _arrival(prompt: Prompt, index: int, query_size: int) -> Arrival | None:
    turn = prompt.turn(index)
    return Arrival(index, turn.identity, 0 if turn.role == "tool" else query_size) if host_of(prompt, index) else None
