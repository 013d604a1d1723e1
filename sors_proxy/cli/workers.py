"""Asks an engine many things, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from sors_proxy.cli.terminal import Progress

_Job = TypeVar("_Job")


async def work_through(
    jobs: Sequence[_Job], do: Callable[[_Job], Awaitable[None]], concurrency: int, label: str = ""
) -> None:
    """In order, with progress. The first error ends the other jobs, and is raised as it is."""
    queue, progress = iter(enumerate(jobs)), Progress()

    async def work() -> None:
        for done, job in queue:
            progress.show(f"{label}{done} of {len(jobs)} answers")
            await do(job)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        progress.clear()
