"""A request's way through Sors, and the module that carries out each phase.

    read  ->  open  ->  look up  ->  plan  ->  forward  ->  learn  ->  relay  ->  finish
                           | hit                                                    ^
                           +------------------------ replay ------------------------+

    read             http.bodies, hooks   take the body in, inflate it, run the request hooks, record it
    open             planning             parse it and follow its tags
    look up, replay  caching              bytes that were seen before are looked up without being opened
    plan             planning             lay the prompt out
    forward          http.engine          send it, and wait for the answer's headers
    learn            planning             from a request that the engine has accepted
    relay            http.relay           pass the answer on, and store it if it may be replayed
    finish           observe              count, log and tell the hooks; failures end here too

A request that is not planned goes from `passthrough` straight to forward.
"""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Sequence
from time import perf_counter
from typing import Protocol

import msgspec
import orjson
from aiohttp import BytesPayload, ClientResponse, hdrs, web
from multidict import CIMultiDict

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.server.exchanges import NOT_WAITING, Exchange, Exchanges
from sors_proxy.server.http import failures
from sors_proxy.server.http.bodies import LARGE, BodyReader, Upload
from sors_proxy.server.http.engine import RETRY_WINDOW, Engine
from sors_proxy.server.http.engine_facts import EngineFacts
from sors_proxy.server.http.failures import Failure
from sors_proxy.server.http.hosts import Hosts
from sors_proxy.server.http.paths import PathRules
from sors_proxy.server.http.relay import break_off, own_headers, relay
from sors_proxy.server.observe.metrics import Meter
from sors_proxy.server.routes.caching import Lookup, ResponseCache
from sors_proxy.server.routes.hooks import (
    CompletedResponse,
    RequestHook,
    ResponseHook,
    ResponseHooks,
    run_request_hooks,
)
from sors_proxy.server.routes.passthrough import pass_through
from sors_proxy.server.routes.planning import Planning
from sors_proxy.server.routes.review import Review
from sors_proxy.settings import Settings

log = logging.getLogger("sors")


class _Outgoing(msgspec.Struct, gc=False):
    """All that is kept of a request while the engine thinks: its parsed body is not."""

    path: str
    headers: CIMultiDict[str]
    body: Upload | BytesPayload
    lookup: Lookup | None


class Recorder(Protocol):
    def record(self, route: str, body: bytes) -> None: ...


class _Named(msgspec.Struct):
    model: object = None


class Pipeline:
    # Set when the app starts.
    engine: Engine
    facts: EngineFacts

    def __init__(
        self, settings: Settings, on_request: Sequence[RequestHook], on_response: Sequence[ResponseHook]
    ) -> None:
        self.settings = settings
        self.planning = Planning(settings)
        self.exchanges = Exchanges(settings.backend_timeout, settings.body_timeout)
        self.bodies = BodyReader(settings)
        self.paths = PathRules(settings.allowed_paths, settings.blocked_paths, settings.vllm_backend.count("/") > 2)
        self._hosts = Hosts(settings)
        self.meter = Meter()
        self.response_hooks = ResponseHooks(on_response)
        self.cache: ResponseCache | None = None
        self.recorder: Recorder | None = None
        self.review = None if settings.why_no_review else Review(settings, self.planning)
        self._on_request = on_request
        self._logs_requests = settings.log_level == "debug"

    async def handle(self, api: Api | None, path: str | None, request: web.Request) -> web.StreamResponse:
        """Without `api`, the request passes through, to `path` if that is given.

        With it, `path` is the engine's native route, which a body that names no model is meant for.
        """
        exchange, exchanges = Exchange(api), self.exchanges
        exchanges.running.add(exchange)
        if self._logs_requests:
            exchange.request_id = request.headers.get("X-Request-Id") or uuid.uuid4().hex
        try:
            if exchanges.draining:
                raise failures.draining()
            if api is None:
                path = path or request.rel_url.raw_path
                if refusal := self.paths.refusal(request.method, path):
                    raise refusal
                headers, most = self._hosts.headers(request, self.facts), self.settings.max_request_bytes
                return await pass_through(request, path, headers, self.engine, exchange, most)
            outgoing = await self._prepare(request, api, path, exchange)
            if not isinstance(outgoing, _Outgoing):
                return outgoing
            url = self.engine.url(outgoing.path, request.rel_url.raw_query_string)
            exchange.idle = 0
            answer = await self.engine.send("POST", url, outgoing.headers, outgoing.body)
            recording = outgoing.lookup.recording(api, answer) if outgoing.lookup else None
            del outgoing  # so that a long stream does not keep the body alive
            self.bodies.release(exchange)
            if exchange.use and answer.status < 300:
                self.facts.notice(exchange.use, request.headers)
            if exchange.to_hold and self.review and answer.status < 300:
                self.review.hold(exchange.application, exchange.to_hold)
            exchange.to_hold = None
            if exchange.lessons and answer.status < 300:
                sharing = self.planning.learn(exchange)
                if sharing is not None:
                    await _holding(answer, sharing)
            return await relay(request, answer, exchange, recording)
        except Failure as failure:
            return self._fail(request, exchange, failure)
        except asyncio.CancelledError:
            if not exchange.timed_out or exchange.task is None or exchange.task.uncancel():
                exchange.status = 499
                break_off(request)
                raise
            if exchange.awaits_body:
                return self._fail(request, exchange, failures.client_silent(self.settings.body_timeout))
            return self._fail(request, exchange, failures.engine_silent(self.settings.backend_timeout))
        finally:
            self._finish(request, exchange)

    async def _prepare(
        self, request: web.Request, api: Api, native_path: str | None, exchange: Exchange
    ) -> _Outgoing | web.Response:
        """Read, open, look up and plan. Returns what to forward, or a replay."""
        if request.content.is_eof():
            body = sent = self.bodies.read_arrived(request, exchange)
        else:
            body = sent = await self.bodies.read(request, exchange)
        exchange.idle = NOT_WAITING
        edited = False
        if self._on_request or hdrs.CONTENT_ENCODING in request.headers:
            body, edited = await self._inflate_and_hook(request, api, sent, exchange)
        if self.recorder is not None:
            self.recorder.record(api.path, body)
        path = native_path if native_path and not _names_model(body) else api.path

        lookup = self.cache.begin(request, path, body, exchange) if self.cache else None
        if lookup is not None and (hit := await lookup.replay(exchange)) is not None:
            return hit
        draft = await self.planning.open(api, body, request.headers, exchange)
        if lookup is not None:
            if not await lookup.identify(draft, exchange):
                lookup = None
            elif (hit := await lookup.replay(exchange)) is not None:
                return hit

        chunks = await self.planning.plan(draft, exchange)
        exchange.to_hold = self.review and self.review.held.offer(draft)
        headers = self._hosts.headers(request, self.facts)
        if len(chunks) == 1 and not edited:
            chunks = [sent]
        else:
            headers.popall(hdrs.CONTENT_ENCODING, None)
        if lookup is not None:  # what is stored must suit every later caller
            headers.popall(hdrs.ACCEPT_ENCODING, None)
        if exchange.request_id:
            headers["X-Request-Id"] = exchange.request_id
        return _Outgoing(path, headers, _payload(chunks, len(body), exchange), lookup)

    async def _inflate_and_hook(
        self, request: web.Request, api: Api, sent: bytes, exchange: Exchange
    ) -> tuple[bytes, bool]:
        """The body to plan, and whether a hook has edited it."""
        encoding = request.headers.get(hdrs.CONTENT_ENCODING) or "identity"
        plain = sent if encoding == "identity" else await self.bodies.inflate(sent, encoding, exchange)
        if not self._on_request:
            return sent if plain is None else plain, False
        body = await run_request_hooks(self._on_request, api.path, request.headers, plain)
        return body, body is not plain

    def release_sent_bodies(self) -> None:
        """An engine with a queue keeps requests waiting long after their bodies could be needed again."""
        now = perf_counter()
        for exchange in self.exchanges.running:
            if (
                exchange.upload is not None
                and exchange.upload.sent
                and now - exchange.upload.began > RETRY_WINDOW + 0.5
            ):
                self.bodies.release(exchange)

    def _fail(self, request: web.Request, exchange: Exchange, failure: Failure) -> web.StreamResponse:
        exchange.status = failure.status
        if failure.status in (502, 504):
            log.warning("%s", failure)
        if exchange.response is not None:
            break_off(request)
            return exchange.response
        response = failure.response(request, exchange.api)
        own_headers(exchange, response.headers)
        exchange.complete = True
        return response

    def _finish(self, request: web.Request, exchange: Exchange) -> None:
        """Hits, failures and successes all end here."""
        self.exchanges.running.discard(exchange)
        exchange.task = None
        if exchange.held or exchange.upload:
            self.bodies.release(exchange)
        if exchange.usage and self.facts.hides_reuse:
            exchange.usage = msgspec.structs.replace(exchange.usage, cached=None)
        self.meter.count(exchange)
        if exchange.ticket is not None and self.planning.sampler is not None:
            self.planning.sampler.count(exchange)
        if self._logs_requests or (self.response_hooks.hooks and exchange.api):
            summary = _summary(exchange)
            if exchange.api is not None:
                self.response_hooks.start(summary)
            if self._logs_requests:
                line = {"request_id": ascii(exchange.request_id[:200])[1:-1], "method": request.method, **vars(summary)}
                log.debug("%s", orjson.dumps(line | {"planning_seconds": round(exchange.planning, 6)}).decode())


async def _holding(answer: ClientResponse, work: Awaitable[None]) -> None:
    """If the client leaves meanwhile, the engine must stop too."""
    try:
        await work
    except asyncio.CancelledError:
        answer.close()
        raise


def _names_model(body: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(body, type=_Named).model)
    except (ValueError, RecursionError):
        return False


def _payload(chunks: Chunks, size: int, exchange: Exchange) -> Upload | BytesPayload:
    if size <= LARGE:
        return BytesPayload(b"".join(chunks), content_type="application/json")
    exchange.upload = upload = Upload(chunks, exchange)
    return upload


def _summary(exchange: Exchange) -> CompletedResponse:
    usage = exchange.usage
    return CompletedResponse(
        exchange.api.path if exchange.api else "other",
        exchange.status,
        exchange.complete,
        str(exchange.outcome),
        exchange.cache or None,
        round(perf_counter() - exchange.started, 6),
        *((usage.prompt, usage.cached, usage.completion) if usage else (None, None, None)),
    )
