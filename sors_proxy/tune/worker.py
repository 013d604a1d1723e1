"""Proposes in a process of its own, so that the proxy's requests never wait for the interpreter's lock."""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable, Collection, Sequence
from traceback import format_tb
from typing import Any, TypeVar

from sors_proxy.errors import SorsError, ValidationError
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import WALL, Span, trimmed
from sors_proxy.tune.cuts import Cut, Cutter
from sors_proxy.tune.held import HeldRequest
from sors_proxy.tune.proposals import Proposer
from sors_proxy.tune.review import Proposed, Reviewed, proposed, proposers_for, review
from sors_proxy.tune.traffic import Setup, applications_in

Result = TypeVar("Result")


def review_all(
    held: list[HeldRequest], setup: Setup, refused: Collection[str], known: dict[str, Reviewed]
) -> list[Reviewed]:
    """What is `known` of an application holds while its requests are the same."""
    found = []
    for proposer in proposers_for(applications_in(held, setup), setup.rules):
        application, earlier = proposer.application, known.get(proposer.application.name)
        is_known = earlier is not None and earlier.requests == tuple(one.held.number for one in application.requests)
        found.append(earlier if earlier and is_known else review(proposer, refused))
    return found


def select(held: list[HeldRequest], setup: Setup, refused: Collection[str], number: int, span: Span) -> Proposed:
    """A stretch of one request's system text."""
    proposer = _proposer_of(held, setup, number)
    text = next(one for one in proposer.application.requests if one.held.number == number).text("system")
    start, end = trimmed(text, max(0, span[0]), min(len(text), span[1]))
    if start >= end or WALL in text[start:end]:
        raise ValidationError("Select some words of one system message.")
    if proposer.rules is None:
        raise ValidationError("No long stretch of this application's wording is its own, so no rule can name it.")
    cut = Cutter(proposer.application.system, ()).selected(text, (start, end))
    if cut is None:
        raise ValidationError(
            "No unchanging text marks this stretch whole in every held request. Begin and end it next to words "
            "that never change, outside any element or fence that it cuts, and leave some of the message."
        )
    if any(map(cut.overlaps, proposer.rules.rules)):
        raise ValidationError("This overlaps a rule that is in force. Remove that rule first.")
    return _weighed(proposer, refused, cut, None)


def weigh(held: list[HeldRequest], setup: Setup, refused: Collection[str], one: Proposed, to: Destination) -> Proposed:
    """The same cut with another destination."""
    return _weighed(_proposer_of(held, setup, one.requests[0]), refused, one.cut, to)


def _weighed(proposer: Proposer, refused: Collection[str], cut: Cut, to: Destination | None) -> Proposed:
    return proposed(proposer, proposer.offer(cut, proposer.choice(refused), to))


def _proposer_of(held: list[HeldRequest], setup: Setup, number: int) -> Proposer:
    applications = applications_in(held, setup)
    for application in applications:
        if any(request.held.number == number for request in application.requests):
            return Proposer(application, [other for other in applications if other is not application], setup.rules)
    raise ValidationError("That request is no longer held.")


async def in_a_process(job: Callable[..., Result], held: Sequence[HeldRequest], *arguments: Any) -> Result:
    pipe = asyncio.subprocess.PIPE
    # With -P, nothing in the working directory can stand in for a module.
    command = (sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as w; w.main()")
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert process.stdin is not None and process.stdout is not None
    try:
        process.stdin.write(pickle.dumps((job, arguments, len(held))))
        for request in held:  # one at a time, so that the event loop goes on between them
            process.stdin.write(pickle.dumps(request))
            await process.stdin.drain()
        result: Result | SorsError = pickle.loads(await process.stdout.read())
        await process.wait()  # to kill one that is ending would take its status from asyncio
    except (ConnectionError, EOFError, pickle.UnpicklingError):
        result = SorsError("The process that works out proposals has ended early.")
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
    if isinstance(result, SorsError):
        raise result
    return result


def main() -> None:
    if sys.platform != "win32":
        os.nice(19)
        os.setsid()  # Ctrl-C is for the proxy, which then ends this
    job, arguments, count = pickle.load(sys.stdin.buffer)
    try:
        result = job([pickle.load(sys.stdin.buffer) for _ in range(count)], *arguments)
    except SorsError as error:
        result = error
    except Exception as error:  # without its message, which could quote a prompt
        print(type(error).__name__, *format_tb(error.__traceback__), sep="\n", file=sys.stderr)
        result = SorsError(f"Working out proposals failed with {type(error).__name__}. Sors' log has the place.")
    sys.stdout.buffer.write(pickle.dumps(result))
