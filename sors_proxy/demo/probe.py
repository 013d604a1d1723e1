"""Sends one streamed chat request, and times its first token."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any, NamedTuple

import aiohttp
import orjson
from aiohttp import web

from sors_proxy.apis import CHAT, Usage
from sors_proxy.client import check
from sors_proxy.errors import SorsError


class Probe(NamedTuple):
    first_token: float  # seconds
    usage: Usage | None
    outcome: str


async def probe(client: aiohttp.ClientSession, base: str, request: dict[str, Any]) -> Probe:
    body = {"max_tokens": 2, "temperature": 0, **request, "stream": True, "stream_options": {"include_usage": True}}
    began, first_token, seen = perf_counter(), 0.0, b""
    async with client.post(base + CHAT.path, json=body) as response:
        await check(response)
        async for line in response.content:
            seen += line
            if not first_token and line.startswith(b"data: {") and _has_token(orjson.loads(line[6:])):
                first_token = perf_counter() - began
        if not first_token:
            raise SorsError(f"{base} streamed no token: {seen[-200:].decode(errors='replace')}")
        return Probe(first_token, CHAT.usage(seen, seen), response.headers.get("X-Sors-Outcome", ""))


def _has_token(event: dict[str, Any]) -> bool:
    # vLLM sends the role before it has computed anything.
    return any(
        choice.get("finish_reason") or any(value for key, value in choice.get("delta", {}).items() if key != "role")
        for choice in event.get("choices", ())
    )


@asynccontextmanager
async def serving(app: web.Application, port: int = 0) -> AsyncIterator[str]:
    """Runs an app on loopback, and yields its address."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
