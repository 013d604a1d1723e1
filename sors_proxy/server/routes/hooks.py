"""Callbacks for programs that embed Sors."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from aiohttp import web

from sors_proxy.server.http.failures import Failure

log = logging.getLogger("sors")


@dataclass
class IncomingRequest:
    """A hook may edit `body` in place or assign a new one."""

    route: str
    headers: Mapping[str, str]
    body: dict[str, Any]


@dataclass(frozen=True)
class CompletedResponse:
    route: str
    status: int  # 499 if the client left
    complete: bool  # its last byte was relayed
    outcome: str
    cache: str | None  # hit, miss or bypass; None without a cache
    seconds: float
    prompt_tokens: int | None
    cached_tokens: int | None
    completion_tokens: int | None


RequestHook = Callable[[IncomingRequest], Awaitable[None] | None]
ResponseHook = Callable[[CompletedResponse], Awaitable[None] | None]


async def run_request_hooks(
    hooks: Sequence[RequestHook], route: str, headers: Mapping[str, str], body: bytes | None
) -> bytes:
    """Returns `body` itself if no hook changed it. A hook may be a filter, so nothing goes round one."""
    try:
        request = IncomingRequest(route, headers, json.loads(body or b""))
        before = json.dumps(request.body)
        if not isinstance(request.body, dict):
            raise ValueError
    except (ValueError, RecursionError):
        raise Failure(400, "invalid_json", "The request body is not a JSON object.") from None
    try:
        for hook in hooks:
            if isawaitable(result := hook(request)):
                await result
        after = json.dumps(request.body)
    except web.HTTPException as refusal:
        raise Failure(refusal.status, "refused_by_hook", refusal.text or refusal.reason) from None
    except Exception as error:
        log.error("an on_request hook raised %s", type(error).__name__)
        raise Failure(500, "hook_failed", f"An on_request hook raised {type(error).__name__}.") from None
    return body if body is not None and after == before else after.encode()


class ResponseHooks:
    """Run beside the response, which they can neither delay nor fail."""

    def __init__(self, hooks: Sequence[ResponseHook]) -> None:
        self.hooks = hooks
        self._running: set[asyncio.Task[None]] = set()

    def start(self, response: CompletedResponse) -> None:
        task = asyncio.create_task(self._run(response))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def finish(self, seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def _run(self, response: CompletedResponse) -> None:
        for hook in self.hooks:
            try:
                if isawaitable(result := hook(response)):
                    await result
            except Exception as error:
                log.error("an on_response_complete hook raised %s", type(error).__name__)
