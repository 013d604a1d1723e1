"""The response cache in Redis or Valkey, under the same rules as the one in memory.

Each operation is one script, so it is atomic among replicas. The `v2` in the keys is the version of this layout.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any, Protocol
from zlib import crc32

import msgspec

from sors_proxy.cache import snapshots
from sors_proxy.cache.entries import CachedResponse, CorsHeaders, Entry, Hit, ImportReport, Printable, PromptCacheConfig

# Four hashes from "owner:key" to a part of the entry, two sorted sets, and a hash of counters.
_NAMES = ("requests", "bodies", "heads", "stored", "recency", "expiry", "counters")
# Version 1 had no namespace, and a bare content type for a head. The last key names the namespace that adopts it.
_V1_KEYS = [f"sors:{{cache}}:v1:{name}" for name in ("requests", "bodies", "types", *_NAMES[3:], "heir")]
_PRELUDE = """
local requests, bodies, heads, stored, recency, expiry, counters = unpack(KEYS)
local now = tonumber(ARGV[1])
local function touch(id) redis.call('ZADD', recency, redis.call('HINCRBY', counters, 'tick', 1), id) end
local function bytes() return tonumber(redis.call('HGET', counters, 'bytes') or 0) end
local function drop(id)
  local size = redis.call('HSTRLEN', requests, id) + redis.call('HSTRLEN', bodies, id)
  if size > 0 then redis.call('HINCRBY', counters, 'bytes', -size) end
  for _, hash in ipairs({requests, bodies, heads, stored}) do redis.call('HDEL', hash, id) end
  redis.call('ZREM', recency, id)
  redis.call('ZREM', expiry, id)
end
local function drop_expired()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', ARGV[1])) do drop(id) end
end
local function add(at)
  local id = ARGV[at]
  for offset, hash in ipairs({requests, bodies, heads, stored}) do redis.call('HSET', hash, id, ARGV[at + offset]) end
  redis.call('ZADD', expiry, ARGV[at + 5], id)
  redis.call('HINCRBY', counters, 'bytes', #ARGV[at + 1] + #ARGV[at + 2])
  touch(id)
end
-- Prompts must not stay in Redis for ever once Sors has stopped.
local function expire_with_the_last()
  local last = redis.call('ZRANGE', expiry, -1, -1, 'WITHSCORES')[2]
  if last then
    for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, string.format('%d', tonumber(last) - now + 60000)) end
  end
end
"""
_GET = """
local id = ARGV[2]
local expires = redis.call('ZSCORE', expiry, id)
if not expires then return nil end
local found = {redis.call('HGET', bodies, id), redis.call('HGET', heads, id), redis.call('HGET', stored, id)}
if tonumber(expires) <= now or not (found[1] and found[2] and found[3]) then drop(id) return nil end
touch(id)
return found
"""
_EVICT = """
while redis.call('ZCARD', recency) > tonumber(ARGV[2]) or bytes() > tonumber(ARGV[3]) do
  local oldest = redis.call('ZRANGE', recency, 0, 0)[1]
  if not oldest then redis.call('DEL', unpack(KEYS)) break end
  drop(oldest)
end
expire_with_the_last()
"""
_PUT = "drop_expired() drop(ARGV[4]) if #ARGV[5] + #ARGV[6] <= tonumber(ARGV[3]) then add(4) end" + _EVICT
_MERGE = "for at = 4, #ARGV, 6 do if not redis.call('ZSCORE', expiry, ARGV[at]) then add(at) end end" + _EVICT
_USAGE = "drop_expired() return {redis.call('ZCARD', recency), bytes()}"
_EXPORT = """
drop_expired()
local rows = {}
for _, id in ipairs(redis.call('ZRANGE', recency, 0, -1)) do
  local row = {id}
  for _, hash in ipairs({requests, bodies, heads, stored}) do table.insert(row, redis.call('HGET', hash, id)) end
  table.insert(row, redis.call('ZSCORE', expiry, id))
  table.insert(rows, row)
end
return rows
"""
_REPLACE = """
drop_expired()
local count = redis.call('ZCARD', recency)
redis.call('DEL', unpack(KEYS))
for at = 2, #ARGV, 6 do add(at) end
expire_with_the_last()
return count
"""
# Replicas that are not yet upgraded may go on writing. What they write belongs to the same heir, and to no other.
_CLAIM = """
if redis.call('EXISTS', recency) == 0 then return {} end
redis.call('SET', KEYS[8], ARGV[2], 'NX', 'EX', 86400)
if redis.call('GET', KEYS[8]) ~= ARGV[2] then return {} end
"""
_DELETE = "redis.call('DEL', unpack(KEYS, 1, 7))"


class _Head(msgspec.Struct, array_like=True):
    content_type: Printable
    cors_headers: CorsHeaders
    body_crc: int


class Scripts(Protocol):
    async def run(self, script: str, keys: list[str], args: list[Any], patient: bool = False) -> Any:
        """Raises StoreUnavailable. Unless `patient`, it gives up before a request would notice."""


class RedisStore:
    def __init__(
        self, redis: Scripts, namespace: str, config: PromptCacheConfig, clock: Callable[[], float] = time.time
    ) -> None:
        self._redis, self._namespace, self.config, self.clock = redis, namespace, config, clock
        self._keys = [f"sors:{{cache}}:v2:{namespace}:{name}" for name in _NAMES]

    async def adopt_version_1(self) -> int:
        """Move what release 0.1.0 stored into this namespace, and return how many entries. It is safe to repeat."""
        rows = await self._run(_CLAIM + _EXPORT, [self._namespace], patient=True, keys=_V1_KEYS)
        if not rows:
            return 0
        entries = await asyncio.to_thread(_entries, rows, _hit_of_version_1)
        await self._run(_MERGE, [self.config.capacity, self.config.max_bytes, *_rows(entries)], patient=True)
        await self._run(_DELETE, [], patient=True, keys=_V1_KEYS)
        return len(entries)

    async def get(self, owner: str, key: str) -> Hit | None:
        found = await self._run(_GET, [f"{owner}:{key}"])
        try:
            return _hit(*found) if found else None
        except ValueError:  # the engine's next answer replaces it
            return None

    async def put(self, entry: Entry) -> None:
        await self._run(_PUT, [self.config.capacity, self.config.max_bytes, *_rows([entry])])

    async def usage(self) -> tuple[int, int]:
        entries, size = await self._run(_USAGE, [])
        return entries, size

    async def export(self) -> bytes:
        rows = await self._run(_EXPORT, [], patient=True)
        return await asyncio.to_thread(lambda: snapshots.dump(_entries(rows, _hit)))

    async def replace(self, snapshot: bytes) -> ImportReport:
        entries, report = await asyncio.to_thread(snapshots.load, snapshot, self.config, int(self.clock() * 1000))
        await self._run(_REPLACE, _rows(entries), patient=True)
        return report

    async def clear(self) -> int:
        return int(await self._run(_REPLACE, [], patient=True))

    async def _run(self, script: str, args: list[Any], patient: bool = False, keys: list[str] | None = None) -> Any:
        return await self._redis.run(_PRELUDE + script, keys or self._keys, [int(self.clock() * 1000), *args], patient)


def _rows(entries: list[Entry]) -> list[Any]:
    values: list[Any] = []
    for entry in entries:
        body = entry.response.body
        head = msgspec.json.encode(_Head(entry.response.content_type, entry.cors_headers, crc32(body)))
        times = (entry.stored_at_unix_ms, entry.expires_at_unix_ms)
        values += (f"{entry.owner}:{entry.key}", entry.request, body, head, *times)
    return values


def _hit(body: bytes, encoded_head: bytes, stored: bytes) -> Hit:
    """Raises ValueError for a damaged entry."""
    head = msgspec.json.decode(encoded_head, type=_Head)
    if head.body_crc != crc32(body) or not 0 <= int(stored) <= 2**53:
        raise ValueError("the entry is damaged")
    return Hit(CachedResponse(200, head.content_type, body), int(stored), head.cors_headers)


def _hit_of_version_1(body: bytes, content_type: bytes, stored: bytes) -> Hit:
    return _hit(body, msgspec.json.encode(_Head(content_type.decode(), (), crc32(body))), stored)


def _entries(rows: list[list[Any]], read: Callable[[bytes, bytes, bytes], Hit]) -> list[Entry]:
    """Without the damaged ones. A row has gaps if Redis itself has evicted one of the keys."""
    entries = []
    for name, request, *parts, expires in (row for row in rows if None not in row):
        with suppress(ValueError, OverflowError):
            (owner, key), (response, stored, cors_headers) = name.decode().split(":"), read(*parts)
            if sha256(request).hexdigest() == key and stored < float(expires):
                entries.append(Entry(owner, key, request, response, stored, int(float(expires)), cors_headers))
    return entries
