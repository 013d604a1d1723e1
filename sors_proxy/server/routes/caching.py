"""The response cache's part in a request: look up, replay, or record."""

import asyncio
import logging
import re
from hashlib import sha256
from time import perf_counter

import msgspec
from aiohttp import ClientResponse, hdrs, web
from multidict import CIMultiDict

from sors_proxy.apis import Api
from sors_proxy.cache import CachedResponse, Entry
from sors_proxy.cache.entries import CORS_HEADERS
from sors_proxy.cache.key import CREDENTIAL_HEADERS, KEY_HEADERS, canonical_request, credentials_in, owner_from
from sors_proxy.cache.stores import Store, StoreUnavailable
from sors_proxy.errors import ValidationError
from sors_proxy.planner import Reason
from sors_proxy.planner.memory.tables import Table
from sors_proxy.rewriter import Draft
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.http.bodies import HUGE
from sors_proxy.server.http.relay import own_headers
from sors_proxy.server.observe.metrics import LONGEST_MODEL

log = logging.getLogger("sors")

LARGEST_RESPONSE = 16 << 20
_KNOWN_KEY = 1000  # bytes for each entry, which several spellings may lead to
_MAX_AGE = re.compile(r'(?:^|,)\s*max-age\s*=\s*"?(\d{0,10})')


class Lookup:
    """One request's dealings with the cache."""

    __slots__ = (
        "_asked",
        "_cache",
        "_canonical",
        "_choices",
        "_context",
        "_from_browser",
        "_max_age",
        "_model",
        "_owner",
        "_shortcut",
        "key",
        "may_store",
    )

    def __init__(self, cache: "ResponseCache", request: web.Request, path: str, body: bytes) -> None:
        headers = request.headers
        self._cache, self._canonical, self._choices, self._asked = cache, b"", 1, False
        self._owner = owner_from(credentials_in(headers))
        varying = {name: ",".join(headers.getall(name)) for name in cache.key_headers if name in headers}
        self._context = msgspec.json.encode(
            {"route": path, "query": request.rel_url.raw_query_string, "headers": varying}
        )
        self._from_browser = "origin" in varying
        self._max_age, self.may_store = float("inf"), True
        if hdrs.CACHE_CONTROL in headers:
            self._obey(",".join(headers.getall(hdrs.CACHE_CONTROL)).lower())
        # The same bytes have the same key, so a repeat is answered without being parsed.
        digest = sha256(self._context)
        digest.update(body)
        self._shortcut = digest.digest()
        known = cache.known_keys.get(self._shortcut)
        self.key: str | None = known[0] if known else None
        self._model = known[1] if known else ""

    def _obey(self, directives: str) -> None:
        names = {directive.partition("=")[0].strip() for directive in directives.split(",")}
        self.may_store = "no-store" not in names
        if "no-cache" in names:
            self._max_age = -1
        elif found := _MAX_AGE.search(directives):
            self._max_age = int(found[1] or 0) or -1

    @property
    def may_replay(self) -> bool:
        return self._max_age >= 0

    async def identify(self, draft: Draft, exchange: Exchange) -> bool:
        """Work out the key. Returns False for a request that the cache must leave alone."""
        if draft.parsed is None or draft.parsed.depends_on_engine_state:
            return False
        self._choices = draft.parsed.choices
        request = b'%b,"body":%b}' % (self._context[:-1], b"".join(draft.chunks()))
        try:
            self._canonical = (
                await asyncio.to_thread(canonical_request, request)
                if len(request) > HUGE
                else canonical_request(request)
            )
        except ValidationError:
            return False
        self.key = sha256(self._canonical).hexdigest()
        self._cache.known_keys.put(self._owner, self._shortcut, (self.key, draft.model[:LONGEST_MODEL]))
        exchange.cache = "miss" if self.may_replay or self.may_store else "bypass"
        return True

    async def replay(self, exchange: Exchange) -> web.Response | None:
        """The store is asked once, as soon as the key is known."""
        store = self._cache.store
        if self.key is None or self._asked or not self.may_replay:
            return None
        self._asked = True
        try:
            found = await store.get(self._owner, self.key)
        except StoreUnavailable:
            return None
        if found is None:
            return None
        stored, age = found.response, max(0.0, store.clock() - found.stored_at_unix_ms / 1000)
        if age > self._max_age:
            return None
        exchange.cache, exchange.outcome, exchange.status, exchange.complete = (
            "hit",
            Reason.REPLAYED,
            stored.status,
            True,
        )
        exchange.model = exchange.model or self._model
        exchange.usage = exchange.api.usage(stored.body, stored.body) if exchange.api else None
        headers = CIMultiDict(
            ((hdrs.CONTENT_TYPE, stored.content_type), (hdrs.AGE, str(int(age))), *found.cors_headers)
        )
        own_headers(exchange, headers)
        exchange.first_byte = perf_counter() - exchange.started
        return web.Response(status=stored.status, headers=headers, body=stored.body)

    def recording(self, api: Api, answer: ClientResponse) -> "Recording | None":
        content_type = answer.headers.get(hdrs.CONTENT_TYPE, "")
        # The origin is part of the key, so the engine's word on it holds for every replay.
        names = CORS_HEADERS if self._from_browser else ()
        cors = tuple((name, value) for name in names for value in answer.headers.getall(name, ()))
        kept = "".join([content_type, *(value for _, value in cors)])
        plain = hdrs.CONTENT_ENCODING not in answer.headers and kept.isascii() and kept.isprintable()
        if answer.status != 200 or not self.may_store or self.key is None or not plain:
            return None
        entry = Entry(self._owner, self.key, self._canonical, CachedResponse(200, content_type, b""), 0, 0, cors)
        return Recording(self._cache.store, api, self._choices, entry)


class Recording:
    def __init__(self, store: Store, api: Api, choices: int, entry: Entry) -> None:
        self._store, self._api, self._choices, self._entry = store, api, choices, entry
        self._chunks: list[bytes] = []
        self._room = min(LARGEST_RESPONSE, store.config.max_bytes - len(entry.request))

    def add(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room >= 0:
            self._chunks.append(chunk)
        else:
            self._chunks.clear()

    async def finish(self) -> None:
        body, self._room = b"".join(self._chunks), -1
        self._chunks.clear()
        response = self._entry.response._replace(body=body)
        if not body or not self._api.finished(body, self._api.stream_type in response.content_type, self._choices):
            return
        now = int(self._store.clock() * 1000)
        entry = self._entry._replace(
            response=response, stored_at_unix_ms=now, expires_at_unix_ms=now + self._store.config.ttl_ms
        )
        try:
            await self._store.put(entry)
        except StoreUnavailable:
            pass
        except Exception as error:  # a failed write never fails the response
            log.error("writing to the response cache failed with %s", type(error).__name__)


class ResponseCache:
    def __init__(self, store: Store, further_headers: tuple[str, ...]) -> None:
        self.store = store
        names = dict.fromkeys([*KEY_HEADERS, *(name.lower() for name in further_headers)])
        self.key_headers = tuple(name for name in names if name not in CREDENTIAL_HEADERS)
        self.known_keys = Table(tuple[str, str], _KNOWN_KEY * store.config.capacity)

    def begin(self, request: web.Request, path: str, body: bytes, exchange: Exchange) -> Lookup | None:
        """None if the request bypasses the cache."""
        exchange.cache = "bypass"
        if "X-Conversation-Id" in request.headers:  # llama.cpp keeps such a stream, to be resumed
            return None
        try:
            return Lookup(self, request, path, body)
        except UnicodeError:
            return None
