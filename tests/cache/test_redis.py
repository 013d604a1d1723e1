"""What only the cache in Redis has: namespaces, an earlier layout, and other people's hands on its keys."""

import json
import signal
from pathlib import Path

import pytest
from redis import Redis

from sors_proxy import ConfigurationError
from tests.conftest import free_port, until
from tests.prompts import chat, clocked, user

CHAT = "/v1/chat/completions"
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def start(redis, sors):
    return lambda **settings: sors(
        **{"redis_url": redis.url, "enable_prompt_cache": True, "admin_token": "t"} | settings
    )


@pytest.fixture
def client(redis):
    with Redis.from_url(redis.url) as client:
        yield client


@pytest.fixture
def ask(http):
    async def ask(url):
        return (await http.post(url + CHAT, json=chat(user("Hello")))).headers["X-Sors-Cache"]

    return ask


@pytest.fixture
def export(http):
    async def export(url):
        return await (await http.get(f"{url}/sors/cache/snapshot", headers={"Authorization": "Bearer t"})).json()

    return export


def write_version_1(client):
    """What release 0.1.0 held in Redis once it had imported snapshot-v1.json. Latin-1 stands for bytes."""
    for key, value in json.loads((FIXTURES / "redis-v1.json").read_text()).items():
        if isinstance(value, dict):
            client.hset(key, mapping={name: text.encode("latin-1") for name, text in value.items()})
        else:
            client.zadd(key, dict(value))


@pytest.mark.redis
async def test_backends_share_nothing_unless_they_name_one_namespace(start, engine, ask, http):
    other = {"vllm_backend": f"{engine.url}/other"}
    urls = [await start(**s) for s in ({}, {}, other, {"redis_namespace": "n"}, other | {"redis_namespace": "n"})]
    assert [await ask(url) for url in urls] == ["miss", "hit", "miss", "miss", "hit"]
    for number in range(4):
        await http.post(urls[0] + CHAT, json=clocked(number))
    response = await http.post(await start(**other) + CHAT, json=clocked(9))
    assert response.headers["X-Sors-Outcome"] == "learning"


@pytest.mark.redis
async def test_the_first_cache_to_start_adopts_version_1_whole(start, client, export):
    write_version_1(client)
    await start(redis_namespace="no-cache", enable_prompt_cache=False)
    first, expected = await start(), json.loads((FIXTURES / "snapshot-v1.json").read_text())
    assert await export(first) == expected and not client.exists("sors:{cache}:v1:bodies")
    write_version_1(client)  # a replica that is not yet upgraded
    assert (await export(await start(redis_namespace="other")))["entries"] == []
    assert await export(await start()) == expected


@pytest.mark.redis
async def test_version_1_is_adopted_when_redis_comes_up_late(redis, start, client, export):
    write_version_1(client)
    redis.process.send_signal(signal.SIGSTOP)
    url = await start()
    redis.process.send_signal(signal.SIGCONT)

    async def adopted():
        return len((await export(url)).get("entries", ())) == 3

    await until(adopted)


@pytest.mark.redis
@pytest.mark.parametrize(
    ("part", "value"),
    [("bodies", b"{"), ("heads", b"\xff"), ("stored", b"soon"), pytest.param("stored", b"9" * 400, id="huge")],
)
async def test_a_damaged_entry_is_a_miss_and_is_not_exported(start, client, ask, export, part, value):
    url, key = await start(redis_namespace="n"), f"sors:{{cache}}:v2:n:{part}"
    await ask(url)
    client.hset(key, client.hkeys(key)[0], value)
    assert (await export(url))["entries"] == []
    assert [await ask(url), await ask(url)] == ["miss", "hit"]


@pytest.mark.redis
async def test_options_that_are_taken_work(redis, start, ask):
    url = await start(
        redis_url=f"{redis.url}?db=2&client_name=s&socket_keepalive=1&health_check_interval=5&socket_connect_timeout=1"
    )
    assert [await ask(url), await ask(url)] == ["miss", "hit"]


@pytest.mark.parametrize(
    "option", ["ssl=true", "pool_size=10", "decode_responses=true", "protocol=3", "db=x", "ssl_cert_reqs=x"]
)
@pytest.mark.parametrize("scheme", ["redis", "rediss"])
async def test_any_other_option_is_refused_by_name(sors, scheme, option):
    with pytest.raises(ConfigurationError, match=f"REDIS_URL .*'{option.partition('=')[0]}'") as caught:
        await sors(redis_url=f"{scheme}://127.0.0.1:{free_port()}/0?password=SECRET&{option}")
    assert "SECRET" not in str(caught.value)
