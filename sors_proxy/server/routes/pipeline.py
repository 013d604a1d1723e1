"""A request's way through Sors.

read -> hooks -> parse -> tags -> response cache -> plan -> forward -> relay -> record
                                       | hit                                      ^
                                       +------------------ replay ----------------+
"""

import asyncio
import logging
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

import aiohttp
import orjson
from aiohttp import BytesPayload, hdrs, web
from multidict import istr

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.planner import Reason
from sors_proxy.rewriter import Draft, Rewriter
from sors_proxy.server.exchanges import NOT_WAITING, Exchange, Exchanges
from sors_proxy.server.http import failures
from sors_proxy.server.http.bodies import HUGE, LARGE, BodyReader, Upload
from sors_proxy.server.http.engine import RETRY_WINDOW, Engine, end_to_end
from sors_proxy.server.http.failures import Failure
from sors_proxy.server.http.paths import PathRules
from sors_proxy.server.http.relay import Recording, break_off, own_headers, relay
from sors_proxy.server.observe.metrics import Meter
from sors_proxy.server.routes import sampling
from sors_proxy.server.routes.caching import Lookup, ResponseCache, is_cacheable
from sors_proxy.server.routes.hooks import (
    CompletedResponse,
    RequestHook,
    ResponseHook,
    ResponseHooks,
    run_request_hooks,
)
from sors_proxy.server.routes.passthrough import pass_through
from sors_proxy.settings import Settings

if TYPE_CHECKING:
    from sors_proxy.server.observe.recorder import Recorder
    from sors_proxy.server.runtime.redis_link import FactExchange

T = TypeVar("T")
_LONG_TEXT = 192 << 10  # parsing this much for the first time would hold streams up noticeably
_REORDER = istr("X-Sors-Reorder")
log = logging.getLogger("sors")


class Pipeline:
    engine: Engine  # set when the app starts

    def __init__(
        self, settings: Settings, on_request: Sequence[RequestHook], on_response: Sequence[ResponseHook]
    ) -> None:
        self.settings = settings
        self.rewriter = Rewriter(settings)
        self.exchanges = Exchanges(settings.backend_timeout)
        self.bodies = BodyReader(settings)
        self.paths = PathRules(settings.blocked_paths, settings.vllm_backend.count("/") > 2)
        self.meter = Meter()
        self.sampler = sampling.Sampler(settings) if settings.enable_metrics or settings.dry_run else None
        self.dry_run_outcomes = Counter[str]()
        self.response_hooks = ResponseHooks(on_response)
        self.cache: ResponseCache | None = None
        self.recorder: Recorder | None = None
        self.facts: FactExchange | None = None
        self._on_request = on_request
        self._logs_requests = settings.log_level == "debug"
        self._in_thread: asyncio.Future[Any] | None = None

    async def handle(self, request: web.Request, api: Api | None, path: str | None = None) -> web.StreamResponse:
        """Without `api`, the request passes through, to `path` if that is given."""
        exchange, exchanges = Exchange(api), self.exchanges
        exchanges.running.add(exchange)
        if self._logs_requests:
            exchange.request_id = request.headers.get("X-Request-Id") or uuid.uuid4().hex
        try:
            if exchanges.draining:
                raise failures.draining()
            if api is None:
                return await pass_through(self, request, exchange, path)
            sent = await self._send(request, api, exchange)
            if isinstance(sent, web.Response):
                return sent
            # The body is out of scope by now, so a long stream does not keep it alive.
            answer, recording = sent
            self.bodies.release(exchange)
            return await relay(request, answer, exchange, recording)
        except Failure as failure:
            return self._fail(request, exchange, failure)
        except asyncio.CancelledError:
            if not exchange.timed_out or exchange.task is None or exchange.task.uncancel():
                exchange.status = 499
                break_off(request)
                raise
            awaited_client = exchange.outcome is Reason.REFUSED
            silence = failures.client_silent if awaited_client else failures.engine_silent
            return self._fail(request, exchange, silence(self.settings.backend_timeout))
        finally:
            self._finish(request, exchange)

    async def _send(
        self, request: web.Request, api: Api, exchange: Exchange
    ) -> web.Response | tuple[aiohttp.ClientResponse, Recording | None]:
        bodies = self.bodies
        sent = (
            bodies.read_arrived(request, exchange) if request.content.is_eof() else await bodies.read(request, exchange)
        )
        exchange.idle = NOT_WAITING
        body: bytes | None = sent
        if encoding := request.headers.get(hdrs.CONTENT_ENCODING):
            body = sent if encoding == "identity" else await bodies.inflate(sent, encoding, exchange)
        received = body
        if self._on_request:
            body = await run_request_hooks(self._on_request, api.path, request.headers, body)
        if body is None:
            body = received = sent
        if self.recorder is not None:
            self.recorder.record(api.path, body)

        lookup = None
        if self.cache is not None:
            exchange.cache = "bypass"
            lookup = self.cache.begin(request, api, body)
            if lookup is not None and lookup.key is not None and (hit := await lookup.replay(exchange)) is not None:
                return hit
        began, huge = perf_counter(), len(body) > HUGE
        opted_out = _REORDER in request.headers and request.headers[_REORDER].lower() in ("off", "false", "no", "0")
        rewriter = self.rewriter
        draft = (
            await asyncio.to_thread(rewriter.open, api, body, opted_out)
            if huge
            else rewriter.open(api, body, opted_out)
        )
        if lookup is not None:
            began -= perf_counter()
            lookup, hit = await self._consult(lookup, draft, exchange)
            if hit is not None:
                return hit
            began += perf_counter()
        slow = huge or (len(body) > _LONG_TEXT and draft.planned_bytes > _LONG_TEXT)
        if slow or self._in_thread:
            chunks = await self.with_planner(partial(rewriter.plan, draft), slow)
        else:
            chunks = rewriter.plan(draft)
        exchange.planning = perf_counter() - began
        chunks = self._account(draft, chunks, exchange, may_sample=not slow)
        if self.facts is not None:
            await self.facts.publish()

        headers = end_to_end(request.headers)
        if len(chunks) == 1 and body is received:
            chunks = [sent]
        elif encoding:
            del headers[hdrs.CONTENT_ENCODING]
        if lookup is not None:  # what is stored must suit every later caller
            headers.popall(hdrs.ACCEPT_ENCODING, None)
        if exchange.request_id:
            headers["X-Request-Id"] = exchange.request_id
        choices = draft.parsed.choices if lookup is not None and draft.parsed else 1
        data: Upload | BytesPayload
        if len(body) > LARGE:
            data = exchange.upload = Upload(chunks, exchange)
        else:
            data = BytesPayload(b"".join(chunks), content_type="application/json")
        del sent, body, received, draft, chunks
        exchange.idle = 0
        answer = await self.engine.send(
            "POST", self.engine.url(api.path, request.rel_url.raw_query_string), headers, data
        )
        return answer, lookup.recording(api, choices, answer) if lookup else None

    async def _consult(
        self, lookup: Lookup, draft: Draft, exchange: Exchange
    ) -> tuple[Lookup | None, web.Response | None]:
        already_asked = lookup.key is not None
        exchange.model = draft.model
        if not is_cacheable(draft) or not await lookup.identify(b"".join(draft.chunks())):
            return None, None
        exchange.cache = "miss" if lookup.may_replay or lookup.may_store else "bypass"
        return lookup, None if already_asked else await lookup.replay(exchange)

    def _account(self, draft: Draft, chunks: Chunks, exchange: Exchange, may_sample: bool) -> Chunks:
        exchange.outcome, exchange.model, exchange.turn_would_help = draft.outcome, draft.model, draft.turn_would_help
        sampler = self.sampler
        if sampler is not None and sampler.budget > 0 and may_sample and not draft.settled:
            conversation = draft.conversation
            if sampler.wants(conversation):  # a moment later, when the engine is already at work
                asyncio.get_running_loop().call_later(
                    0.001, sampler.observe, draft.api, draft.body, chunks, conversation
                )
        if not self.settings.dry_run:
            return chunks
        self.dry_run_outcomes[draft.outcome] += 1
        exchange.outcome = Reason.DRY_RUN
        return [draft.body]

    async def with_planner(self, work: Callable[[], T], in_thread: bool = False) -> T:
        """The planner serves one caller at a time, and a long text has it in a thread."""
        while self._in_thread is not None:
            await asyncio.wait([self._in_thread])
        if not in_thread:
            return work()
        self._in_thread = future = asyncio.get_running_loop().run_in_executor(None, work)
        future.add_done_callback(lambda _: setattr(self, "_in_thread", None))
        return await asyncio.shield(future)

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
        self.meter.count(exchange)
        if self._logs_requests or (self.response_hooks.hooks and exchange.api):
            summary = _summary(exchange)
            if exchange.api is not None:
                self.response_hooks.start(summary)
            if self._logs_requests:
                line = {"request_id": ascii(exchange.request_id[:200])[1:-1], "method": request.method, **vars(summary)}
                log.debug("%s", orjson.dumps(line | {"planning_seconds": round(exchange.planning, 6)}).decode())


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
