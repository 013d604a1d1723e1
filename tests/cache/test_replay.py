"""The response cache, through the proxy."""

import asyncio
import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from sors_proxy import PromptCache, PromptCacheConfig
from tests.conftest import DONE, event, free_port, until
from tests.planner.test_apis import CAPTURES, captured
from tests.prompts import chat, clocked, user

CHAT = "/v1/chat/completions"
HELLO = chat(user("Hello"))
ADMIN = {"Authorization": "Bearer admin"}
ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.redis)])
async def url(request, sors):
    shared = request.getfixturevalue("redis").url if request.param == "redis" else ""
    return await sors(enable_prompt_cache=True, admin_token="admin", redis_url=shared)


@pytest.fixture
def ask(http, url):
    async def ask(body=HELLO, path=CHAT, **headers):
        response = await http.post(url + path, json=body, headers={k.replace("_", "-"): v for k, v in headers.items()})
        await response.read()
        return response.headers["X-Sors-Cache"]

    return ask


@pytest.mark.parametrize(
    "name",
    ["chat-warm", "chat-stream", "completions-warm", "messages", "messages-stream", "responses", "responses-stream"],
)
async def test_a_hit_replays_each_apis_bytes(url, engine, http, name):
    body, kind = (
        captured(CAPTURES / "vllm" / f"{name}.http"),
        "text/event-stream" if "stream" in name else "application/json",
    )
    engine.replies(body=body, headers={"Content-Type": kind, "Set-Cookie": "a=1"})
    path = CHAT if name.startswith("chat") else f"/v1/{name.split('-')[0]}"
    miss, hit = [await http.post(url + path, json=HELLO | {"input": "a", "prompt": "a"}) for _ in range(2)]
    assert (miss.headers["X-Sors-Cache"], hit.headers["X-Sors-Cache"], len(engine.received)) == ("miss", "hit", 1)
    assert (await hit.read(), hit.headers["Content-Type"]) == (body, kind)
    assert hit.headers["Age"].isdigit() and "Set-Cookie" not in hit.headers


async def test_reasoning_text_survives_a_replay(url, engine, http):
    steps = (event().replace(b'"content"', b'"reasoning_content"').replace(b'""', b'"hmm"'), event("a", "stop"), DONE)
    engine.streams(*steps)
    bodies = [await (await http.post(url + CHAT, json=HELLO)).read() for _ in range(2)]
    assert bodies == [b"".join(steps)] * 2 and len(engine.received) == 1


async def test_everything_that_can_change_the_answer_is_in_the_key(ask):
    changes = [{}, {"stream": True}, {"made_up": 1}, {"temperature": 0.1}, {"model": "other"}, chat(user("Hallo"))]
    results = [await ask(HELLO | change) for change in changes]
    results += [await ask(path=f"{CHAT}?v=2"), await ask(X_Sors_Reorder="off"), await ask(anthropic_beta="x")]
    assert set(results) == {"miss"}
    assert await ask(dict(reversed(HELLO.items())), "/chat/completions", X_Stainless_Retry_Count="1") == "hit"


async def test_further_key_headers(sors, http):
    url = await sors(enable_prompt_cache=True, prompt_cache_key_headers="X-Adapter")
    responses = [await http.post(url + CHAT, json=HELLO, headers={"X-Adapter": name}) for name in "aba"]
    assert [response.headers["X-Sors-Cache"] for response in responses] == ["miss", "miss", "hit"]


async def test_the_key_follows_tags_and_not_the_learned_layout(ask):
    assert [await ask(chat(user(text))) for text in ("<dynamic>a</dynamic><static>b</static>", "b\n\na")] == [
        "miss",
        "hit",
    ]
    assert [await ask(clocked(n)) for n in (0, 1, 2, 3, 0)] == ["miss"] * 4 + ["hit"]


async def test_no_caller_gets_anothers_answer(ask):
    callers = [{}, *({name: value} for name in ("Authorization", "X_Api_Key", "Api_Key", "Cookie") for value in "ab")]
    assert [await ask(**caller) for caller in callers * 2] == ["miss"] * 9 + ["hit"] * 9


@pytest.mark.parametrize(
    "steps",
    [
        (event("a"), DONE),
        (event("a", "stop"),),
        (event("a", "abort"), DONE),
        (event("a", "stop"), b'data: {"error": {"message": "x"}}\n\n', DONE),
        (event("a"), 0.02, None),
    ],
    ids=["no finish", "no end", "aborted", "error event", "cut"],
)
async def test_a_failed_stream_is_not_stored(ask, engine, steps):
    engine.streams(*steps)
    for _ in range(2):
        await asyncio.gather(ask(), return_exceptions=True)
    assert len(engine.received) == 2


async def test_every_choice_must_finish_and_the_status_must_be_200(ask, engine):
    engine.streams(event("a", "stop"), DONE)
    assert [await ask(HELLO | {"n": 2}) for _ in range(2)] == ["miss"] * 2
    engine.replies(status=429, body=captured(CAPTURES / "vllm" / "chat-warm.http"))
    assert [await ask() for _ in range(2)] == ["miss"] * 2


async def test_recording_does_not_delay_a_stream_and_a_dropped_one_is_not_stored(url, ask, engine, http):
    gate = asyncio.Event()
    engine.streams(event("a"), gate, event(finish="stop"), DONE)
    response = await http.post(url + CHAT, json=HELLO)
    assert await response.content.readany() == event("a")
    response.close()

    async def idle():
        return not (await (await http.get(f"{url}/metrics/json")).json())["in_flight"]

    await until(idle)
    gate.set()
    assert [await ask(), await ask()] == ["miss", "hit"]


@pytest.mark.parametrize(
    "fields", [{"previous_response_id": "r"}, {"store": True}, {"background": True}, {"id_slot": 0}]
)
async def test_requests_that_depend_on_the_engines_state_bypass(ask, fields):
    assert [await ask(HELLO | fields) for _ in range(2)] == ["bypass"] * 2


async def test_cache_control(ask, url, http):
    assert [await ask(Cache_Control="no-store"), await ask(), await ask(Cache_Control="No-Store")] == [
        "miss",
        "miss",
        "hit",
    ]
    assert [await ask(Cache_Control=value) for value in ("max-age=60", "max-age=0", "no-cache")] == [
        "hit",
        "miss",
        "miss",
    ]
    assert "answer 4" in await (await http.post(url + CHAT, json=HELLO)).text()


async def test_max_age_and_ttl_follow_the_entrys_age(sors, http):
    now = [1000.0]
    url = await sors({"cache": PromptCache(PromptCacheConfig(ttl=100), lambda: now[0])})
    seen = []
    for passed, control in ((0, ""), (30, "max-age=40"), (20, "max-age=40"), (101, "")):
        now[0] += passed
        headers = (await http.post(url + CHAT, json=HELLO, headers={"Cache-Control": control})).headers
        seen.append((headers["X-Sors-Cache"], headers.get("Age")))
    assert seen == [("miss", None), ("hit", "30"), ("miss", None), ("miss", None)]


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        ({}, "hit"),
        ({"prompt_cache_capacity": 1}, "miss"),
        ({"prompt_cache_max_bytes": 200}, "miss"),
        ({"prompt_cache_ttl": "1ms"}, "miss"),
        ({"enable_prompt_cache": False}, None),
    ],
)
async def test_settings_bound_the_cache(sors, http, settings, last):
    url = await sors(**{"enable_prompt_cache": True} | settings)
    for text in "aba":
        await asyncio.sleep(0.005)
        response = await http.post(url + CHAT, json=chat(user(text)))
    assert (response.status, response.headers.get("X-Sors-Cache")) == (200, last)


async def test_a_hits_tokens_count_as_saved(ask, url, http):
    await ask(), await ask()
    metrics = await (await http.get(f"{url}/metrics/json")).json()
    assert (metrics["tokens"]["prompt"], metrics["tokens"]["saved"]) == (100, 102)
    assert metrics["first_byte_seconds"]["cache"]["count"] == 1 and metrics["response_cache"]["results"] == {
        "miss": 1,
        "hit": 1,
    }


async def test_a_failed_write_never_fails_the_response(sors, http):
    class Broken(PromptCache):
        def put(self, entry):
            raise MemoryError

    assert "answer 1" in await (await http.post(await sors({"cache": Broken()}) + CHAT, json=HELLO)).text()


async def test_hooks_run_in_order_before_the_digest_and_once_for_every_response(sors, engine, http):
    completed, cache = [], PromptCache()

    async def first(request):
        if request.body["model"] == "forbidden":
            raise web.HTTPForbidden(text="Not that one.")
        request.body["user"] = "1"

    def second(request):
        request.body["user"] += "2"

    options = {
        "cache": cache,
        "on_request": [first, second],
        "on_response_complete": [lambda r: 1 / 0, completed.append],
    }
    one, other = await sors(options), await sors(options)
    for url, fields in ((one, {"user": "a"}), (other, {"user": "b"}), (one, {"model": "forbidden"})):
        await http.post(url + CHAT, json=HELLO | fields)
    await http.post(one + CHAT, data=b"{")
    await until(lambda: len(completed) == 4)
    assert [(r.status, r.cache) for r in completed] == [(200, "miss"), (200, "hit"), (403, None), (400, None)]
    assert [r.json["user"] for r in engine.received] == ["12"] and len(cache) == 1


async def test_admin_routes_need_the_token_and_a_cache(url, sors, engine, http):
    routes = [
        ("GET", "/sors/cache"),
        ("DELETE", "/sors/cache"),
        ("GET", "/sors/cache/snapshot"),
        ("PUT", "/sors/cache/snapshot"),
    ]
    cases = [
        (url, {"Authorization": "Bearer wrong"}, 401, "ADMIN_TOKEN"),
        (await sors(enable_prompt_cache=True), {"Authorization": "Bearer "}, 403, "ADMIN_TOKEN is empty"),
        (await sors(admin_token="admin"), ADMIN, 404, "No response cache"),
    ]
    for address, headers, status, words in cases:
        for method, path in routes:
            response = await http.request(method, address + path, headers=headers)
            assert response.status == status and words in await response.text()
    assert (await http.post(f"{url}/sors/cache", headers=ADMIN)).status == 405 and not engine.received


async def test_export_import_and_clear_from_the_command_line(url, ask, sors, http, run, tmp_path):
    await ask(Authorization="Bearer SECRET")
    path, offline = (
        tmp_path / "s.json",
        await sors(vllm_backend=f"127.0.0.1:{free_port()}", enable_prompt_cache=True, admin_token="admin"),
    )
    path.touch(0o644)
    assert (await run("cache", "export", path, "--url", url, ADMIN_TOKEN="admin"))[0] == 0
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600 and "SECRET" not in path.read_text()
    _, out, _ = await run("cache", "import", path, "--url", offline, "--token", "admin")
    assert json.loads(out) == {"imported_entries": 1, "expired_entries": 0, "capacity_evictions": 0}
    assert (await http.post(offline + CHAT, json=HELLO, headers={"Authorization": "Bearer SECRET"})).status == 200
    status, _, error = await run("cache", "import", "--url", url, stdin=b"{}", ADMIN_TOKEN="admin")
    assert status == 1 and "format_version" in error
    assert json.loads((await run("cache", "clear", "--url", url, ADMIN_TOKEN="admin"))[1]) == {"cleared_entries": 1}


async def test_the_library_example_in_the_docs(engine, http, tmp_path):
    port, (code,) = free_port(), re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "library.md").read_text())
    code = code.replace("http://localhost:8000", engine.url).replace("9000", str(port))
    process = await asyncio.create_subprocess_exec(sys.executable, "-u", "-c", code, stdout=subprocess.PIPE)
    try:
        assert b"Running on" in await process.stdout.readline()
        for _ in range(2):
            await http.post(f"http://127.0.0.1:{port}{CHAT}", json=HELLO | {"max_tokens": 9999})
        await http.get(f"http://127.0.0.1:{port}/sors/live")
    except aiohttp.ClientError:
        process.kill()
        raise
    process.terminate()
    assert re.findall(rb"200 (\w+)", (await process.communicate())[0]) == [b"miss", b"hit"]
    assert [r.json["max_tokens"] for r in engine.received] == [512]


async def test_a_replay_works_for_the_origins_that_the_engine_allows(url, engine, http):
    answer, allowed = engine.answer, ("https://a.example", "https://b.example")

    async def with_cors(request):
        response = await answer(request)
        if (origin := request.headers.get("Origin")) in allowed:
            response.headers.update({"Access-Control-Allow-Origin": origin, "Access-Control-Allow-Credentials": "true"})
        return response

    async def visit():
        origins = [*({"Origin": origin} for origin in (*allowed, "https://c.example")), {}]
        responses = [await http.post(url + CHAT, json=HELLO, headers=origin) for origin in origins]
        return [{k: v for k, v in r.headers.items() if k.startswith("Access-Control")} for r in responses]

    engine.answer = with_cors
    direct = await visit()
    assert [headers.get("Access-Control-Allow-Origin") for headers in direct] == [*allowed, None, None]
    assert await visit() == direct
    snapshot = await (await http.get(f"{url}/sors/cache/snapshot", headers=ADMIN)).read()
    assert snapshot.count(b"cors_headers") == 2
    assert (await http.put(f"{url}/sors/cache/snapshot", data=snapshot, headers=ADMIN)).status == 200
    assert await visit() == direct and len(engine.received) == 4


async def test_an_engine_that_compresses_is_asked_not_to(ask, engine):
    answer = engine.answer

    async def compressing(request):
        response = await answer(request)
        response.enable_compression()
        return response

    engine.answer = compressing
    assert [await ask(Accept_Encoding="gzip") for _ in range(2)] == ["miss", "hit"]
    await ask(HELLO | {"store": True}, Accept_Encoding="gzip")
    assert [r.headers.get("Accept-Encoding") for r in engine.received] == [None, "gzip"]
