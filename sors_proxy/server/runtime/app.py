"""Wires the routes to their parts, and starts and stops those."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from sors_proxy.apis import API_BY_PATH, Api
from sors_proxy.cache import PromptCache, PromptCacheConfig
from sors_proxy.cache.redis_store import RedisStore
from sors_proxy.cache.stores import LocalStore, Store, StoreUnavailable
from sors_proxy.server.http.engine import MAX_HEADER_BYTES, Engine
from sors_proxy.server.http.failures import Failure
from sors_proxy.server.observe.peers import Peers
from sors_proxy.server.observe.recorder import Recorder
from sors_proxy.server.routes.admin import admin_routes
from sors_proxy.server.routes.caching import ResponseCache
from sors_proxy.server.routes.hooks import RequestHook, ResponseHook
from sors_proxy.server.routes.pipeline import Pipeline
from sors_proxy.server.routes.review_api import review_routes
from sors_proxy.server.routes.status import Status
from sors_proxy.server.runtime import allocator
from sors_proxy.settings import Settings

PIPELINE = web.AppKey("pipeline", Pipeline)
WORKERS_FOLDER = web.AppKey("workers_folder", Path)

log = logging.getLogger("sors")

_ALIASES = {"/rerank": "/v1/rerank"}  # every engine serves the second, and vLLM checks the key only there
_NATIVE_ROUTE = "/completions"  # llama.cpp's own, with another shape of answer than /v1/completions
_BURST = 16 << 20  # bodies held at once, after which freed memory is worth handing back


def _without_request_text(record: logging.LogRecord) -> bool:
    """aiohttp's parse errors quote the offending line, which may hold a credential."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.args = "%s: %s", (record.getMessage(), record.exc_info[0].__name__)
        record.exc_info = record.exc_text = None
    return True


_http_log = logging.getLogger("sors.http")
_http_log.addFilter(_without_request_text)


def create_app(
    settings: Settings | None = None,
    *,
    cache: PromptCache | None = None,
    on_request: Sequence[RequestHook] = (),
    on_response_complete: Sequence[ResponseHook] = (),
) -> web.Application:
    """The proxy as an aiohttp application. A `cache` stays the caller's, and wins over the settings."""
    pipeline = Pipeline(settings or Settings(), tuple(on_request), tuple(on_response_complete))
    status = Status(pipeline)
    app = web.Application(
        handler_args={
            "handler_cancellation": True,
            "keepalive_timeout": pipeline.settings.idle_timeout,
            "auto_decompress": False,
            "access_log": None,
            "logger": _http_log,
            "max_field_size": MAX_HEADER_BYTES,
            "max_line_size": MAX_HEADER_BYTES,
        }
    )
    app[PIPELINE] = pipeline

    def to_engine(api: Api | None, path: str | None = None) -> Handler:
        return partial(pipeline.handle, api, path)

    expect = partial(_expect_continue, pipeline)
    for path, target in ({path: api.path for path, api in API_BY_PATH.items()} | _ALIASES).items():
        api = API_BY_PATH.get(path)
        if pipeline.paths.blocks(path):
            app.router.add_post(path, to_engine(None, path))
        elif api is None or pipeline.paths.refusal("POST", target):
            app.router.add_post(path, to_engine(None, target))
        else:
            app.router.add_post(path, to_engine(api, path if path == _NATIVE_ROUTE else None), expect_handler=expect)
    app.add_routes(
        [*status.routes(), *admin_routes(pipeline), web.get("/sors/backend/metrics", to_engine(None, "/metrics"))]
    )
    app.add_routes([*review_routes(pipeline), web.route("*", r"/sors/{rest:[\s\S]*}", _no_such_page)])
    app.router.add_route("*", r"/{rest:[\s\S]*}", to_engine(None))
    app.cleanup_ctx.append(partial(_lifetime, status, cache))
    return app


def on_hangup(app: web.Application) -> None:
    """Runs on the event loop of every worker at SIGHUP."""
    pipeline = app[PIPELINE]
    if pipeline.settings.rules_path:
        pipeline.planning.reload_rules()
    else:
        log.info("SIGHUP: requests go on, and RULES_FILE=none leaves nothing to load again")


async def _no_such_page(request: web.Request) -> web.Response:
    """Nothing under /sors/ reaches the engine, since it may carry the token."""
    return Failure(404, "not_found", "Sors has no such route.").response(request)


async def _expect_continue(pipeline: Pipeline, request: web.Request) -> web.StreamResponse | None:
    """Refuse a body that is too large before the client sends it."""
    try:
        pipeline.bodies.check_length(request.content_length or 0)
    except Failure:
        response = await pipeline.handle(API_BY_PATH[request.path], None, request)
        response.force_close()
        return response
    if request.headers[hdrs.EXPECT].lower() == "100-continue" and request.transport and request.version >= (1, 1):
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    return None


async def _lifetime(status: Status, own_cache: PromptCache | None, app: web.Application) -> AsyncIterator[None]:
    pipeline = app[PIPELINE]
    settings = pipeline.settings
    async with AsyncExitStack() as stack:

        def run_beside(work: Coroutine[Any, Any, None]) -> None:
            stack.push_async_callback(_stop, asyncio.create_task(work))

        pipeline.engine = Engine(settings.vllm_backend)
        stack.push_async_callback(pipeline.engine.close)
        stack.callback(pipeline.planning.close)
        pipeline.facts = pipeline.planning.facts_of(pipeline.engine)
        stack.push_async_callback(pipeline.facts.close)
        await pipeline.facts.ask(None, {}, seconds=1)  # so that rules hold from the first request
        if settings.record_file:
            pipeline.recorder = recorder = Recorder(settings.record_file, settings.record_max_bytes)
            stack.callback(recorder.close)
        config = PromptCacheConfig(
            settings.prompt_cache_capacity, settings.prompt_cache_ttl, settings.prompt_cache_max_bytes
        )
        store: Store = LocalStore(PromptCache(config) if own_cache is None else own_cache)
        if settings.redis_url:
            from sors_proxy.server.runtime.redis_link import LessonExchange, RedisLink

            link = RedisLink(settings.redis_url)
            stack.push_async_callback(link.close)
            namespace = settings.redis_namespace or sha256(settings.vllm_backend.encode()).hexdigest()[:16]
            status.redis_is_up = lambda: link.up
            lessons = LessonExchange(link, namespace, pipeline.planning.adopt)
            pipeline.planning.publish = lessons.publish
            await lessons.catch_up()
            run_beside(lessons.follow())
            run_beside(link.watch())
            if own_cache is None and settings.enable_prompt_cache and not settings.dry_run:
                store = shared = RedisStore(link, namespace, config)
                if not await _migrate(shared):
                    run_beside(_migrate_later(shared))
        if (settings.enable_prompt_cache or own_cache is not None) and not settings.dry_run:
            pipeline.cache = ResponseCache(store, settings.prompt_cache_key_headers)
        if WORKERS_FOLDER in app:
            status.peers = Peers(app[WORKERS_FOLDER], status.counters, status.gauges)
            await status.peers.start()
            stack.callback(status.peers.close)
        run_beside(_keep_house(pipeline, status))
        if pipeline.planning.sampler is not None:
            run_beside(pipeline.planning.sampler.keep_up())
        if pipeline.review is not None:
            run_beside(pipeline.review.announce())
        yield
        await pipeline.response_hooks.finish(5)


async def _migrate(store: RedisStore) -> bool:
    """False while Redis is unavailable."""
    try:
        if adopted := await store.adopt_version_1():
            log.info("adopted %d cached responses that an earlier release stored in Redis", adopted)
    except StoreUnavailable:
        return False
    return True


async def _migrate_later(store: RedisStore) -> None:
    while not await _migrate(store):  # noqa: ASYNC110
        await asyncio.sleep(1)


async def _stop(task: asyncio.Task[None]) -> None:
    while not task.done():  # a library may swallow a cancellation that meets its own timeout
        task.cancel()
        await asyncio.wait([task], timeout=0.1)


async def _keep_house(pipeline: Pipeline, status: Status) -> None:
    exchanges, bodies, peers = pipeline.exchanges, pipeline.bodies, status.peers
    for tick in count():
        await asyncio.sleep(exchanges.interval)
        exchanges.sweep()
        pipeline.release_sent_bodies()
        status.mark_time()
        if bodies.peak > bodies.held + _BURST:
            bodies.peak = bodies.held
            allocator.return_freed_memory()
        if peers is not None and tick % 2:
            peers.save()
