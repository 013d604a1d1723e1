"""Finds the message for each value that leaves the system text."""

from collections.abc import Sequence

from sors_proxy.planner.moves.mover import host_of
from sors_proxy.planner.text.edits import Home, Move
from sors_proxy.planner.text.prompt import Destination, Prompt

_MESSAGES_AHEAD = 8  # such as a greeting, that may come before the first user message


def with_homes(
    prompt: Prompt, moves: Sequence[Move], earlier: Sequence[Move], newest: int, query_size: int = -1
) -> tuple[Move, ...]:
    """A value stays in the message that held it before, while neither has changed. With no home it stays behind.

    `query_size` is how much of the newest message must follow a value, if that message holds static text.
    """
    homes = {one.value: one.home for one in earlier if one.home is not None}
    placed = []
    for one in moves:
        home = None
        if one.to is not Destination.SYSTEM and not prompt.stored:
            home = homes.get(one.value)
            if home is None or home.index > newest or prompt.turn(home.index).identity != home.identity:
                home = (
                    _first_user_message(prompt)
                    if one.to is Destination.CONVERSATION
                    else _home(prompt, newest, query_size)
                )
        placed.append(one if home is one.home else Move(one.start, one.end, one.to, one.landing, one.value, home))
    return tuple(placed)


def _first_user_message(prompt: Prompt) -> Home | None:
    users = (index for index in range(min(prompt.turn_count, _MESSAGES_AHEAD)) if prompt.turn(index).role == "user")
    return None if (index := next(users, None)) is None else _home(prompt, index, -1)


def _home(prompt: Prompt, index: int, query_size: int) -> Home | None:
    turn = prompt.turn(index)
    return Home(index, turn.identity, 0 if turn.role == "tool" else query_size) if host_of(prompt, index) else None
