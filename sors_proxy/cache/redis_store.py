"""The response cache in Redis or Valkey, under the same rules as the one in memory.

Each operation is one script, so it is atomic among replicas. The `v1` in the keys is the version of this layout.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol

from sors_proxy.cache import snapshots
from sors_proxy.cache.entries import CachedResponse, Entry, ImportReport, PromptCacheConfig

# Four hashes from "owner:key" to a part of the entry, two sorted sets, and a hash of counters.
_KEYS = [
    f"sors:{{cache}}:v1:{name}" for name in ("requests", "bodies", "types", "stored", "recency", "expiry", "counters")
]
_PRELUDE = """
local requests, bodies, types, stored, recency, expiry, counters = unpack(KEYS)
local now = tonumber(ARGV[1])
local function touch(id) redis.call('ZADD', recency, redis.call('HINCRBY', counters, 'tick', 1), id) end
local function bytes() return tonumber(redis.call('HGET', counters, 'bytes') or 0) end
local function drop(id)
  local size = redis.call('HSTRLEN', requests, id) + redis.call('HSTRLEN', bodies, id)
  if size > 0 then redis.call('HINCRBY', counters, 'bytes', -size) end
  for _, hash in ipairs({requests, bodies, types, stored}) do redis.call('HDEL', hash, id) end
  redis.call('ZREM', recency, id)
  redis.call('ZREM', expiry, id)
end
local function drop_expired()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', ARGV[1])) do drop(id) end
end
local function add(at)
  local id = ARGV[at]
  for offset, hash in ipairs({requests, bodies, types, stored}) do redis.call('HSET', hash, id, ARGV[at + offset]) end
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
local found = {redis.call('HGET', bodies, id), redis.call('HGET', types, id), redis.call('HGET', stored, id)}
if tonumber(expires) <= now or not (found[1] and found[2] and found[3]) then drop(id) return nil end
touch(id)
return found
"""
_PUT = """
local capacity, most = tonumber(ARGV[2]), tonumber(ARGV[3])
drop_expired()
drop(ARGV[4])
if #ARGV[5] + #ARGV[6] <= most then add(4) end
while redis.call('ZCARD', recency) > capacity or bytes() > most do
  local oldest = redis.call('ZRANGE', recency, 0, 0)[1]
  if not oldest then redis.call('DEL', unpack(KEYS)) break end
  drop(oldest)
end
expire_with_the_last()
"""
_USAGE = "drop_expired() return {redis.call('ZCARD', recency), bytes()}"
_EXPORT = """
drop_expired()
local rows = {}
for _, id in ipairs(redis.call('ZRANGE', recency, 0, -1)) do
  local row = {id}
  for _, hash in ipairs({requests, bodies, types, stored}) do table.insert(row, redis.call('HGET', hash, id)) end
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


class Scripts(Protocol):
    async def run(self, script: str, keys: list[str], args: list[Any], patient: bool = False) -> Any:
        """Raises StoreUnavailable. Unless `patient`, it gives up before a request would notice."""


class RedisStore:
    def __init__(self, redis: Scripts, config: PromptCacheConfig, clock: Callable[[], float] = time.time) -> None:
        self._redis, self.config, self.clock = redis, config, clock

    async def get(self, owner: str, key: str) -> tuple[CachedResponse, int] | None:
        found = await self._run(_GET, [f"{owner}:{key}"])
        return (CachedResponse(200, found[1].decode(), found[0]), int(found[2])) if found else None

    async def put(self, entry: Entry) -> None:
        await self._run(_PUT, [self.config.capacity, self.config.max_bytes, *_row(entry)])

    async def usage(self) -> tuple[int, int]:
        entries, size = await self._run(_USAGE, [])
        return entries, size

    async def export(self) -> bytes:
        # A row has gaps only if Redis itself has evicted one of the keys.
        rows = [row for row in await self._run(_EXPORT, [], patient=True) if None not in row]
        entries = []
        for name, request, body, content_type, stored, expires in rows:
            owner, key = name.decode().split(":")
            response = CachedResponse(200, content_type.decode(), body)
            entries.append(Entry(owner, key, request, response, int(stored), int(float(expires))))
        return await asyncio.to_thread(snapshots.dump, entries)

    async def replace(self, snapshot: bytes) -> ImportReport:
        entries, report = await asyncio.to_thread(snapshots.load, snapshot, self.config, int(self.clock() * 1000))
        await self._run(_REPLACE, [value for entry in entries for value in _row(entry)], patient=True)
        return report

    async def clear(self) -> int:
        return int(await self._run(_REPLACE, [], patient=True))

    async def _run(self, script: str, args: list[Any], patient: bool = False) -> Any:
        return await self._redis.run(_PRELUDE + script, _KEYS, [int(self.clock() * 1000), *args], patient)


def _row(entry: Entry) -> list[Any]:
    response = entry.response
    times = (entry.stored_at_unix_ms, entry.expires_at_unix_ms)
    return [f"{entry.owner}:{entry.key}", entry.request, response.body, response.content_type, *times]
