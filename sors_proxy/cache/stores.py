"""What the server needs of a cache, wherever its entries are."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from sors_proxy.cache.entries import Entry, Hit, ImportReport, PromptCacheConfig
from sors_proxy.cache.memory import PromptCache
from sors_proxy.errors import SorsError


class StoreUnavailable(SorsError):
    pass


class Store(Protocol):
    """Any method may raise StoreUnavailable."""

    config: PromptCacheConfig
    clock: Callable[[], float]

    async def get(self, owner: str, key: str) -> Hit | None: ...

    async def put(self, entry: Entry) -> None: ...

    async def usage(self) -> tuple[int, int]:
        """Live entries, and their bytes."""

    async def export(self) -> bytes: ...

    async def replace(self, snapshot: bytes) -> ImportReport: ...

    async def clear(self) -> int: ...


class LocalStore:
    def __init__(self, cache: PromptCache) -> None:
        self._cache, self.config, self.clock = cache, cache.config, cache.clock

    async def get(self, owner: str, key: str) -> Hit | None:
        entry = self._cache.lookup(key, owner)
        return entry and Hit(entry.response, entry.stored_at_unix_ms, entry.cors_headers)

    async def put(self, entry: Entry) -> None:
        self._cache.put(entry)

    async def usage(self) -> tuple[int, int]:
        return len(self._cache), self._cache.size_bytes

    async def export(self) -> bytes:
        return await asyncio.to_thread(self._cache.snapshot)

    async def replace(self, snapshot: bytes) -> ImportReport:
        return await asyncio.to_thread(self._cache.replace_snapshot, snapshot)

    async def clear(self) -> int:
        return self._cache.clear()
