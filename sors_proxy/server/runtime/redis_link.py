"""The connection to Redis or Valkey. While it is down or slow, Sors goes on alone and no request waits for it."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

import msgspec

from sors_proxy.cache.stores import StoreUnavailable
from sors_proxy.errors import ConfigurationError
from sors_proxy.planner import Lesson

try:
    from redis.asyncio import Redis
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff
    from redis.exceptions import OutOfMemoryError, RedisError
except ImportError:
    raise ConfigurationError('REDIS_URL needs the redis extra: pip install ".[redis]" in a clone of Sors') from None

log = logging.getLogger("sors")

_TIMEOUT = 0.25  # seconds that a request may lose before Redis is given up on
_ADMIN_TIMEOUT = 120.0
_RETRY_EVERY = 0.5
# Conversations have a stream of their own, so that their number never pushes out what was learned.
_STREAMS = {"learned": 2_000, "conversations": 20_000}
_STREAM_LIFETIME = 24 * 3600
_PUBLISH = """
for at = 4, #ARGV, 2 do
  local stream = tonumber(ARGV[at])
  redis.call('XADD', KEYS[stream], 'MAXLEN', '~', ARGV[stream], '*', 'lesson', ARGV[at + 1])
end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, ARGV[3]) end
"""
_FAULTS = (RedisError, OSError, TimeoutError)
# The client hands any option of a URL to its connections, where the rest crash them or change what they return.
_ANY_SOCKET = ("db", "username", "password", "client_name", "socket_connect_timeout", "health_check_interval")
_TLS = ("ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_certs", "ssl_ca_data", "ssl_certfile", "ssl_keyfile")
_URL_OPTIONS = {
    "unix": _ANY_SOCKET,
    "redis": (*_ANY_SOCKET, "socket_keepalive"),
    "rediss": (*_ANY_SOCKET, "socket_keepalive", *_TLS),
}


def _check_options(url: str) -> None:
    parts = urlsplit(url)
    allowed = _URL_OPTIONS[parts.scheme]
    for name, (value, *_) in parse_qs(parts.query).items():
        if name not in allowed:
            tls = "for TLS, use rediss://; " if name.startswith("ssl") and parts.scheme != "rediss" else ""
            raise ConfigurationError(f"REDIS_URL cannot have the option {name!r}: {tls}it takes {', '.join(allowed)}")
        try:  # this builds a connection, and does not open it
            pool: Any = Redis.from_url(f"{parts.scheme}://?{urlencode({name: value})}").connection_pool
            pool.make_connection()
        except (ValueError, RedisError):
            raise ConfigurationError(f"REDIS_URL has a value that its option {name!r} does not take") from None


class RedisLink:
    def __init__(self, url: str) -> None:
        _check_options(url)
        try:
            self.client: Any = Redis.from_url(
                url,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
                socket_timeout=None,
                socket_connect_timeout=2,
                max_connections=10_000,
            )
        except ValueError:
            raise ConfigurationError(
                "REDIS_URL is not allowed: use redis://[user:password@]host[:port][/database]"
            ) from None
        self.up = True
        self._has_been_full = False
        self._scripts: dict[str, Any] = {}

    async def run(self, script: str, keys: list[str], args: list[Any], patient: bool = False) -> Any:
        if not self.up and not patient:
            raise StoreUnavailable("Redis is unavailable")
        if script not in self._scripts:
            self._scripts[script] = self.client.register_script(script)
        try:
            async with asyncio.timeout(_ADMIN_TIMEOUT if patient and self.up else _TIMEOUT):
                return await self._scripts[script](keys, args)
        except OutOfMemoryError:  # it is not down: it still answers a ping, and what is in it can be read
            if not self._has_been_full:
                log.warning("Redis is full, so what it refuses is not shared or cached; raise its maxmemory")
            self._has_been_full = True
            raise StoreUnavailable("Redis is full") from None
        except _FAULTS as error:
            self.give_up(error)
            raise StoreUnavailable(f"Redis is unavailable ({type(error).__name__})") from None

    def give_up(self, error: BaseException) -> None:
        if self.up:
            log.warning("Redis is unavailable (%s); going on without it", type(error).__name__)
        self.up = False

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_EVERY)
            if self.up:
                continue
            try:
                async with asyncio.timeout(2):
                    await self.client.connection_pool.disconnect(inuse_connections=False)
                    await self.client.ping()
            except _FAULTS:
                continue
            self.up = True
            log.info("Redis is back; sharing resumes")

    async def close(self) -> None:
        await self.client.aclose()


class LessonExchange:
    """Every process keeps a whole planner, and follows what the others learn through Redis streams."""

    def __init__(self, link: RedisLink, namespace: str, adopt: Callable[[list[Lesson]], None]) -> None:
        self.link, self._adopt = link, adopt
        self._name = os.urandom(8)
        self._outbox: deque[tuple[int, bytes]] = deque(maxlen=2_000)
        self._positions = {f"sors:{{lessons}}:v3:{namespace}:{name}": b"0" for name in _STREAMS}
        self._decode = msgspec.msgpack.Decoder(Lesson).decode

    async def publish(self, lessons: list[Lesson]) -> None:
        self._outbox += ((1 if one.is_lasting else 2, self._name + msgspec.msgpack.encode(one)) for one in lessons)
        if not self.link.up:
            return
        entries = [self._outbox.popleft() for _ in range(len(self._outbox))]
        try:
            await self.link.run(
                _PUBLISH,
                [*self._positions],
                [*_STREAMS.values(), _STREAM_LIFETIME, *(x for entry in entries for x in entry)],
            )
        except StoreUnavailable:
            if not self.link.up:  # to a full Redis, every request would send the whole backlog again
                self._outbox.extendleft(reversed(entries))

    async def catch_up(self) -> None:
        """What the others learned before this process started."""
        for _ in range(100):
            if not await self._read(block_ms=None):
                break

    async def follow(self) -> None:
        while True:
            if self.link.up:
                await self._read(block_ms=1000)
            else:
                await asyncio.sleep(_RETRY_EVERY / 5)

    async def _read(self, block_ms: int | None) -> bool:
        try:
            async with asyncio.timeout(3 if block_ms else 1):
                streams = await self.link.client.xread(self._positions, count=500, block=block_ms)
        except _FAULTS as error:
            self.link.give_up(error)
            return False
        lessons = []
        for stream, entries in streams or ():
            self._positions[stream.decode()] = entries[-1][0]
            for data in (fields.get(b"lesson", b"") for _, fields in entries):
                if data[:8] != self._name:
                    try:
                        lessons.append(self._decode(data[8:]))
                    except msgspec.DecodeError:
                        log.debug("ignored a lesson of a kind that this release does not know")
        self._adopt(lessons)
        return bool(streams)
