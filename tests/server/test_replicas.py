"""Replicas that share a real Redis."""

import asyncio
import json
import random
import signal

import pytest
from redis import Redis

from sors_proxy.insight.rendering import render
from sors_proxy.planner.cost.prefix_cache import PrefixCache
from tests.conftest import free_port, until
from tests.prompts import MANUAL, assistant, chat, clock, clocked, ident, question, system, tools, user

CHAT = "/v1/chat/completions"


def conversations(opening):
    """Fifteen chats of five turns, three at a time."""
    for group in range(5):
        for turn in range(5):
            for name in range(3 * group, 3 * group + 3):
                later = [
                    m for i in range(turn) for m in (assistant(f"{ident(name + 99 * i, 60)} " * 5), user(question(i)))
                ]
                yield opening(name, 25 * name + turn, later)


TRAFFIC = {
    "clock": lambda name, n, later: chat(system(f"{clock(n)}\n\n{MANUAL}"), user(f"{name}?"), *later),
    "slow clock": lambda name, n, later: chat(system(f"{clock(n // 3)}\n\n{MANUAL}"), user(f"{name}?"), *later),
    "session": lambda name, n, later: chat(
        system(f"<env>\n{ident(name)}\n</env>\n\n{MANUAL}"), user(f"{name}?"), *later
    ),
    "user header": lambda name, n, later: chat(user(f"{clock(name)}\n\n{MANUAL}\n\nWhy {name}?"), *later),
    "tools": lambda name, n, later: chat(user(f"{name}?"), *later, tools=random.Random(n).sample(tools(*"abcdef"), 6)),
}


def prefill(bodies):
    cache = PrefixCache(100_000)
    return sum(cache.compute(render(body).pieces()) for body in bodies)


@pytest.mark.redis
@pytest.mark.parametrize("name", TRAFFIC)
@pytest.mark.parametrize("placement", ["system", "turn"])
async def test_two_replicas_cost_the_prefill_of_one(redis, sors, engine, http, name, placement):
    costs = []
    for shared in ([""], [redis.url] * 2):
        urls = [await sors(redis_url=url, dynamic_placement=placement) for url in shared]
        engine.received.clear()
        for number, request in enumerate(conversations(TRAFFIC[name])):
            await http.post(urls[number % len(urls)] + CHAT, json=request)
        costs.append(prefill(received.body for received in engine.received))
    assert costs[1] <= 1.15 * costs[0]
    assert costs[1] < 0.8 * prefill(json.dumps(request).encode() for request in conversations(TRAFFIC[name]))


@pytest.mark.redis
async def test_a_new_replica_knows_what_was_learned_and_redis_holds_no_text(redis, sors, http):
    from redis import Redis

    first = await sors(redis_url=redis.url)
    for number in range(4):
        await http.post(first + CHAT, json=clocked(number))
    response = await http.post(await sors(redis_url=redis.url) + CHAT, json=clocked(9))
    assert response.headers["X-Sors-Outcome"] == "reordered"
    with Redis.from_url(redis.url) as client:
        held = repr([client.xrange(key) for key in client.scan_iter()])
    assert len(held) > 1000 and "Rules" not in held and "Current" not in held


@pytest.mark.redis
@pytest.mark.parametrize("fault", ["killed", "stalled"])
async def test_no_request_fails_without_redis_and_sharing_resumes(redis, sors, http, fault):
    urls = [await sors(redis_url=redis.url, enable_prompt_cache=True) for _ in range(2)]
    statuses = []

    async def load(worker):
        for number in range(40):
            statuses.append((await http.post(urls[number % 2] + CHAT, json=clocked(100 * worker + number))).status)

    async def sharing():
        return all([(await (await http.get(f"{url}/health")).json())["redis"]["status"] == "ok" for url in urls])

    running = asyncio.gather(*map(load, range(8)))
    await until(lambda: len(statuses) > 40)
    redis.kill() if fault == "killed" else redis.process.send_signal(signal.SIGSTOP)
    await running
    assert statuses == [200] * 320 and not await sharing()
    redis.start() if fault == "killed" else redis.process.send_signal(signal.SIGCONT)
    await until(sharing)
    await asyncio.sleep(0.5)
    for number in range(3):
        await http.post(urls[0] + CHAT, json=clocked(number) | {"model": "new"})
    responses = [await http.post(urls[1] + CHAT, json=clocked(number) | {"model": "new"}) for number in (2, 3)]
    assert [r.headers["X-Sors-Outcome"] for r in responses] == ["replayed", "reordered"]


@pytest.mark.redis
async def test_workers_share_the_cache_and_its_admin_routes(redis, command, engine, http):
    environment = {"PROXY_WORKERS": "2", "REDIS_URL": redis.url, "ENABLE_PROMPT_CACHE": "1", "ADMIN_TOKEN": "t"}
    url = (await command("--backend", engine.url, serve=True, **environment)).url
    await http.post(url + CHAT, json=clocked(0))
    responses = await asyncio.gather(*(http.post(url + CHAT, json=clocked(0)) for _ in range(20)))
    assert {response.headers["X-Sors-Cache"] for response in responses} == {"hit"}
    usage = await http.get(f"{url}/sors/cache", headers={"Authorization": "Bearer t"})
    assert (await usage.json())["entries"] == 1


async def test_sors_starts_and_serves_while_redis_is_down(sors, http):
    url = await sors(redis_url=f"127.0.0.1:{free_port()}", enable_prompt_cache=True, admin_token="t")
    assert [(await http.post(url + CHAT, json=clocked(0))).status for _ in range(2)] == [200, 200]
    assert (await http.delete(f"{url}/sors/cache", headers={"Authorization": "Bearer t"})).status == 503


@pytest.mark.redis
async def test_a_full_redis_is_reported_once_and_not_as_down(redis, sors, http, caplog):
    url = await sors(redis_url=redis.url, enable_prompt_cache=True)

    async def cache_result(n):
        return (await http.post(url + CHAT, json=clocked(n))).headers["X-Sors-Cache"]

    with Redis.from_url(redis.url) as client:
        await cache_result(0)
        client.config_set("maxmemory", 1)
        for n in range(1, 5):
            assert await cache_result(n) == "miss"
            assert (await (await http.get(f"{url}/health")).json())["redis"] == {"status": "ok"}
        client.config_set("maxmemory", 0)
    assert [await cache_result(9), await cache_result(9)] == ["miss", "hit"]
    assert [message[:13] for message in caplog.messages if "Redis" in message] == ["Redis is full"]
