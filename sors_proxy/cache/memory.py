"""The response cache of one process."""

import heapq
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from hashlib import sha256

from sors_proxy.cache import snapshots
from sors_proxy.cache.entries import CachedResponse, Entry, ImportReport, PromptCacheConfig
from sors_proxy.cache.key import Request, canonical_request, owner_of
from sors_proxy.errors import ValidationError

ANONYMOUS = owner_of({})


class PromptCache:
    """A deterministic LRU under a cap on entries and a cap on bytes. Apps and threads may share one."""

    def __init__(self, config: PromptCacheConfig | None = None, clock: Callable[[], float] = time.time) -> None:
        self.config = config or PromptCacheConfig()
        self.clock = clock
        self._entries: OrderedDict[tuple[str, str], Entry] = OrderedDict()  # the least recently used first
        self._expiries: list[tuple[int, tuple[str, str]]] = []  # a heap, in which replaced entries linger
        self._bytes = 0
        self._lock = threading.Lock()

    @property
    def capacity(self) -> int:
        return self.config.capacity

    @property
    def size_bytes(self) -> int:
        return self._bytes

    def __len__(self) -> int:
        with self._lock:
            self._drop_expired()
            return len(self._entries)

    def lookup(self, key: str, owner: str = ANONYMOUS) -> Entry | None:
        """A hit refreshes the entry's recency, not its expiry."""
        with self._lock:
            entry = self._entries.get((owner, key))
            if entry is None or entry.expires_at_unix_ms <= self.clock() * 1000:
                self._drop((owner, key))
                return None
            self._entries.move_to_end((owner, key))
            return entry

    def insert(self, request: Request, response: CachedResponse, owner: str = ANONYMOUS) -> str:
        """Returns the request's key. A response too large for the cache is not kept."""
        if response.status != 200 or not (response.content_type.isascii() and response.content_type.isprintable()):
            raise ValidationError("response: its status must be 200 and its content type printable ASCII")
        if len(owner) != 64 or owner.strip("0123456789abcdef"):
            raise ValidationError("owner: it must come from owner_of()")
        canonical, now = canonical_request(request), int(self.clock() * 1000)
        key = sha256(canonical).hexdigest()
        self.put(Entry(owner, key, canonical, response, now, now + self.config.ttl_ms))
        return key

    def put(self, entry: Entry) -> None:
        with self._lock:
            self._drop_expired()
            self._drop((entry.owner, entry.key))
            if entry.size <= self.config.max_bytes:
                self._add(entry)
            while len(self._entries) > self.config.capacity or self._bytes > self.config.max_bytes:
                self._drop(next(iter(self._entries)))
            if len(self._expiries) > 2 * len(self._entries) + 16:
                self._expiries = sorted((entry.expires_at_unix_ms, name) for name, entry in self._entries.items())

    def snapshot(self) -> bytes:
        """Every live entry, as JSON."""
        with self._lock:
            self._drop_expired()
            entries = list(self._entries.values())
        return snapshots.dump(entries)

    def replace_snapshot(self, snapshot: bytes | str) -> ImportReport:
        """Raises ValidationError, and changes nothing, unless all of it is valid."""
        data = snapshot.encode() if isinstance(snapshot, str) else snapshot
        entries, report = snapshots.load(data, self.config, int(self.clock() * 1000))
        self._replace(entries)
        return report

    def clear(self) -> int:
        """Returns how many entries there were."""
        count = len(self)
        self._replace([])
        return count

    def _replace(self, entries: list[Entry]) -> None:
        with self._lock:
            self._entries, self._expiries, self._bytes = OrderedDict(), [], 0
            for entry in entries:
                self._add(entry)

    def _add(self, entry: Entry) -> None:
        self._entries[entry.owner, entry.key] = entry
        self._bytes += entry.size
        heapq.heappush(self._expiries, (entry.expires_at_unix_ms, (entry.owner, entry.key)))

    def _drop(self, name: tuple[str, str]) -> None:
        if entry := self._entries.pop(name, None):
            self._bytes -= entry.size

    def _drop_expired(self) -> None:
        now = self.clock() * 1000
        while self._expiries and self._expiries[0][0] <= now:
            _, name = heapq.heappop(self._expiries)
            if name in self._entries and self._entries[name].expires_at_unix_ms <= now:
                self._drop(name)
