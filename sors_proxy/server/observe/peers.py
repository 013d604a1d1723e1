"""Lets any worker report for all of them, through a private folder that they share."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import orjson

from sors_proxy.server.observe.metrics import Figures


class Peers:
    """A living worker answers on its socket. For one that has died, the file that it last wrote stands in."""

    def __init__(self, folder: Path, counters: Callable[[], Figures], gauges: Callable[[], Awaitable[Figures]]) -> None:
        self._folder, self._counters, self._gauges = folder, counters, gauges
        self._own = folder / f"{os.getpid()}-{os.urandom(2).hex()}.json"
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        self._server = await asyncio.start_unix_server(self._answer, self._own.with_suffix(".sock"))
        self.save()

    def save(self) -> None:
        with suppress(OSError):  # the next save may work, and requests must go on
            draft = self._own.with_suffix(".new")
            draft.write_bytes(orjson.dumps(self._counters()))
            draft.replace(self._own)

    def close(self) -> None:
        self.save()
        if self._server is not None:
            self._server.close()

    async def others(self) -> list[Figures]:
        return await asyncio.gather(*(self._ask(path) for path in self._folder.glob("*.json") if path != self._own))

    async def _ask(self, path: Path) -> Figures:
        try:
            async with asyncio.timeout(2):
                reader, writer = await asyncio.open_unix_connection(path.with_suffix(".sock"))
                try:
                    return dict(orjson.loads(await reader.read()))
                finally:
                    writer.close()
        except (OSError, ValueError):
            return dict(orjson.loads(path.read_bytes()))  # noqa: ASYNC240

    async def _answer(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gauges = await self._gauges()  # first, since that brings the counters up to date
        writer.write(orjson.dumps(self._counters() | gauges))
        writer.close()
