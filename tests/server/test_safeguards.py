"""Rules whose loss no ordinary request would show."""

import asyncio
import gzip
import io
import json

import pytest
from aiohttp import web
from redis import Redis

from sors_proxy import Settings, create_app
from sors_proxy.demo.probe import serving
from sors_proxy.server.routes import caching
from sors_proxy.server.runtime.app import PIPELINE
from tests.conftest import DONE, event, until
from tests.prompts import chat, user

CHAT = "/v1/chat/completions"
HELLO = chat(user("Hello"))


async def twice(http, url, **options):
    results = []
    for _ in range(2):
        response = await http.post(url + CHAT, json=HELLO, **options)
        await response.read()
        results.append(response.headers["X-Sors-Cache"])
    return results


async def test_a_stream_that_can_be_resumed_bypasses_the_cache(sors, http):
    assert await twice(http, await sors(enable_prompt_cache=True), headers={"X-Conversation-Id": "c"}) == ["bypass"] * 2


async def test_an_encoded_answer_is_not_stored(sors, engine, http):
    headers = {"Content-Type": "text/event-stream", "Content-Encoding": "custom"}
    engine.replies(body=event("a", "stop") + DONE, headers=headers)
    assert await twice(http, await sors(enable_prompt_cache=True)) == ["miss"] * 2


async def test_a_long_answer_is_not_kept_for_the_cache(sors, engine, http, monkeypatch):
    monkeypatch.setattr(caching, "LARGEST_RESPONSE", 1000)
    engine.streams(event("a" * 2000), 0.01, event(finish="stop"), DONE)
    assert await twice(http, await sors(enable_prompt_cache=True)) == ["miss"] * 2


async def test_a_large_body_stops_counting_while_the_engine_thinks(sors, engine, http):
    gate, url = asyncio.Event(), await sors(max_buffered_bytes=150_000) + CHAT

    async def first_waits(request):
        if len(engine.received) == 1:
            await gate.wait()
        return web.Response()

    async def there_is_room():
        return (await http.post(url, json=request)).status == 200

    engine.answer, request = first_waits, chat(user("x" * 100_000))
    first = asyncio.create_task(http.post(url, json=request))
    await until(lambda: engine.received)
    await until(there_is_room)
    gate.set()
    assert (await first).status == 200


async def test_a_new_request_is_refused_while_draining(stack, engine, http):
    app = create_app(Settings(vllm_backend=engine.url))
    url = await stack.enter_async_context(serving(app))
    await app[PIPELINE].exchanges.drain(0, lambda: False)
    response = await http.post(url + CHAT, json=HELLO)
    assert (response.status, (await response.json())["error"]["code"], engine.received) == (503, "shutting_down", [])


@pytest.mark.redis
async def test_nothing_stays_in_redis_for_ever(redis, sors, http):
    assert await twice(http, await sors(redis_url=redis.url, enable_prompt_cache=True)) == ["miss", "hit"]
    with Redis.from_url(redis.url) as client:
        assert min(client.ttl(key) for key in client.scan_iter()) > 0


async def test_a_gzip_body_of_several_members_goes_as_it_came(sors, engine, http):
    body = gzip.compress(json.dumps(chat(user("<dynamic>a</dynamic><static>b</static>"))).encode()) + gzip.compress(
        b"x"
    )
    await http.post(await sors() + CHAT, data=body, headers={"Content-Encoding": "gzip"})
    assert engine.received[0].body == body


async def test_a_passed_upload_keeps_its_length(sors, engine, http):
    await http.post(await sors() + "/v1/audio/transcriptions", data=io.BytesIO(b"x" * 3_000_000))
    assert engine.received[0].headers.get("Content-Length") == "3000000"
