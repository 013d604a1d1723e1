"""The response cache's admin routes. A snapshot holds everyone's prompts, so they need the token."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from hmac import compare_digest

from aiohttp import web
from aiohttp.typedefs import Handler

from sors_proxy.cache.stores import Store, StoreUnavailable
from sors_proxy.errors import ValidationError
from sors_proxy.server.http import failures
from sors_proxy.server.http.failures import Failure
from sors_proxy.server.routes.pipeline import Pipeline
from sors_proxy.server.routes.status import cache_usage, json_response

Action = Callable[[web.Request, Store], Awaitable[web.Response]]


def admin_routes(pipeline: Pipeline) -> list[web.RouteDef]:
    def guarded(actions: dict[str, Action]) -> Handler:
        async def handler(request: web.Request) -> web.Response:
            try:
                store = _admit(request, pipeline)
                if request.method not in actions:
                    raise Failure(
                        405, "method_not_allowed", f"Use {' or '.join(actions)}.", {"Allow": ", ".join(actions)}
                    )
                return await actions[request.method](request, store)
            except Failure as failure:
                return failure.response(request)
            except ValidationError as error:
                return Failure(400, "invalid_snapshot", str(error)).response(request)
            except StoreUnavailable as error:
                return Failure(503, "cache_unavailable", str(error)).response(request)

        return handler

    import_snapshot = partial(_import, pipeline.settings.body_timeout)
    # Every method ends here, so that the token is never passed on to the engine.
    return [
        web.route("*", "/sors/cache", guarded({"GET": _usage, "DELETE": _clear})),
        web.route("*", "/sors/cache/snapshot", guarded({"GET": _export, "PUT": import_snapshot})),
    ]


def check_token(request: web.Request, token: str) -> None:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not compare_digest(
        offered.strip().encode(errors="surrogateescape"), token.encode()
    ):
        raise Failure(
            401, "invalid_admin_token", "Send Authorization: Bearer <ADMIN_TOKEN>.", {"WWW-Authenticate": "Bearer"}
        )


def _admit(request: web.Request, pipeline: Pipeline) -> Store:
    token = pipeline.settings.admin_token
    if not token:
        also = "" if pipeline.cache else " No response cache is configured either: set ENABLE_PROMPT_CACHE=true."
        raise Failure(403, "admin_disabled", f"The admin routes are off while ADMIN_TOKEN is empty.{also}")
    check_token(request, token)
    if pipeline.cache is None:
        raise Failure(
            404, "no_cache", "No response cache is configured: set ENABLE_PROMPT_CACHE=true, without DRY_RUN."
        )
    return pipeline.cache.store


async def _usage(request: web.Request, store: Store) -> web.Response:
    usage = await cache_usage(store)
    return json_response(usage, 200 if usage["available"] else 503)


async def _clear(request: web.Request, store: Store) -> web.Response:
    return json_response({"cleared_entries": await store.clear()})


async def _export(request: web.Request, store: Store) -> web.Response:
    return web.Response(
        body=await store.export(), content_type="application/json", headers={"Cache-Control": "no-store"}
    )


async def _import(body_timeout: float, request: web.Request, store: Store) -> web.Response:
    # Escaping swells the responses, and the snapshot may come from a larger cache than this one.
    limit = max(4 * store.config.max_bytes, 1 << 30)
    too_large = failures.too_large(limit, "four times PROMPT_CACHE_MAX_BYTES, or 1 GiB if that is more")
    if (request.content_length or 0) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        while chunk := await asyncio.wait_for(request.content.readany(), body_timeout):
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise too_large
    except TimeoutError:
        raise failures.client_silent(body_timeout) from None
    snapshot = b"".join(chunks)
    chunks.clear()
    return json_response((await store.replace(snapshot))._asdict())
