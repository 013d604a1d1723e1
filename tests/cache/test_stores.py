"""One set of rules for the cache in memory and the cache in Redis."""

import json
from pathlib import Path

import pytest

from sors_proxy import (
    CachedResponse,
    ConfigurationError,
    PromptCache,
    PromptCacheConfig,
    ValidationError,
    digest_request,
    owner_of,
)
from sors_proxy.cache import Entry
from sors_proxy.cache.key import canonical_request
from sors_proxy.cache.redis_store import RedisStore
from sors_proxy.cache.stores import LocalStore
from sors_proxy.server.runtime.redis_link import RedisLink

ANYONE, ALICE = owner_of({}), owner_of({"Authorization": "Bearer alice"})
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "snapshot-v1.json"


def request(name):
    return {"route": "/v1/completions", "body": {"prompt": name}}


class Cache:
    def __init__(self, build, **config):
        self.now = 1000.0
        self.store = build(PromptCacheConfig(**{"ttl": 10} | config), lambda: self.now)

    async def put(self, *names, owner=ANYONE, body=b"answer"):
        now = int(self.now * 1000)
        for name in names:
            response = CachedResponse(200, "application/json", body)
            await self.store.put(
                Entry(
                    owner, digest_request(request(name)), canonical_request(request(name)), response, now, now + 10_000
                )
            )

    async def get(self, name, owner=ANYONE):
        found = await self.store.get(owner, digest_request(request(name)))
        return found and found[0].body

    async def snapshot(self):
        return json.loads(await self.store.export())

    async def names(self):
        """The least recently used first."""
        entries = sorted((await self.snapshot())["entries"], key=lambda entry: entry["lru_rank"])
        return "".join(entry["request"]["body"]["prompt"] for entry in entries)


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.redis)])
def cache(request, stack):
    if request.param == "memory":
        return lambda **config: Cache(lambda *args: LocalStore(PromptCache(*args)), **config)
    link = RedisLink(request.getfixturevalue("redis").url)
    stack.push_async_callback(link.close)
    return lambda **config: Cache(lambda *args: RedisStore(link, "test", *args), **config)


async def test_the_least_recently_used_goes_first(cache):
    c = cache(capacity=3)
    await c.put(*"abc")
    await c.get("a")
    await c.put("d")
    assert await c.names() == "cad"


async def test_the_byte_cap_holds_and_an_oversized_entry_evicts_nothing(cache):
    c = cache(max_bytes=1000)
    await c.put(*"abc", body=b"x" * 300)
    await c.put("d", body=b"x" * 2000)
    assert await c.names() == "bc" and 700 < (await c.store.usage())[1] <= 1000


async def test_a_hit_refreshes_recency_not_expiry(cache):
    c = cache()
    await c.put("a")
    c.now += 9.999
    assert await c.get("a") == b"answer"
    c.now += 0.002
    assert await c.get("a") is None and await c.store.usage() == (0, 0)


async def test_an_insert_drops_expired_entries_before_live_ones(cache):
    c = cache(capacity=2)
    await c.put("a")
    c.now += 6
    await c.put("b")
    await c.get("a")
    c.now += 6
    await c.put("c")
    assert await c.names() == "bc"


async def test_storing_again_refreshes_without_growth(cache):
    c = cache()
    await c.put(*"ab")
    usage = await c.store.usage()
    c.now += 6
    await c.put("a", body=b"second")
    assert await c.store.usage() == usage and await c.names() == "ba"
    c.now += 6
    assert await c.get("a") == b"second"


async def test_owners_never_meet(cache):
    c = cache()
    await c.put("a")
    assert await c.get("a", ALICE) is None
    await c.put("a", owner=ALICE, body=b"hers")
    assert (await c.get("a"), await c.get("a", ALICE)) == (b"answer", b"hers")


async def test_a_snapshot_is_sorted_ranked_and_comes_back_whole(cache):
    c = cache()
    await c.put(*"abcd", body=b"\xff not text")
    await c.get("b")
    snapshot = await c.snapshot()
    keys = [entry["key"] for entry in snapshot["entries"]]
    assert keys == sorted(keys) and sorted(entry["lru_rank"] for entry in snapshot["entries"]) == [0, 1, 2, 3]
    assert await c.store.clear() == 4
    await c.put("z")
    assert await c.store.replace(b"\xef\xbb\xbf" + json.dumps(snapshot, indent=2).encode()) == (4, 0, 0)
    assert await c.snapshot() == snapshot and await c.get("a") == b"\xff not text"


async def test_import_skips_the_expired_and_keeps_the_most_recent(cache):
    source, target = cache(), cache(capacity=2)
    await source.put("a")
    source.now += 5
    await source.put(*"bcd")
    await source.get("a")
    target.now += 11
    assert await target.store.replace(await source.store.export()) == (2, 1, 1)
    assert await target.names() == "cd"


@pytest.mark.parametrize(
    ("field", "spoil"),
    [
        ("key", lambda a, b: b.update(key=b["key"].upper())),
        ("key", lambda a, b: b["request"]["body"].update(prompt="other")),
        ("key", lambda a, b: b.update(key=a["key"], request=a["request"])),
        ("owner", lambda a, b: b.update(owner="me")),
        ("stored_at_unix_ms", lambda a, b: b.update(stored_at_unix_ms=b["expires_at_unix_ms"])),
        ("expires_at_unix_ms", lambda a, b: b.pop("expires_at_unix_ms")),
        ("lru_rank", lambda a, b: b.update(lru_rank=a["lru_rank"])),
        ("lru_rank", lambda a, b: b.update(lru_rank=2)),
        ("request", lambda a, b: b.update(request=[])),
        ("cors_headers", lambda a, b: b.update(cors_headers=[["Set-Cookie", "a"]])),
        ("cors_headers", lambda a, b: b.update(cors_headers=[["Vary", "a\r\nb: c"]])),
        ("content_type", lambda a, b: b["response"].update(content_type="a\r\nSet-Cookie: b")),
    ],
)
async def test_one_bad_field_rejects_a_snapshot_whole(cache, field, spoil):
    c = cache()
    await c.put(*"ab")
    snapshot = await c.snapshot()
    await c.put("c")
    spoil(*snapshot["entries"])
    with pytest.raises(ValidationError, match=field) as caught:
        await c.store.replace(json.dumps(snapshot).encode())
    assert "entries[1]" in str(caught.value) and await c.names() == "abc"


async def test_version_1_snapshots_open_whole(cache):
    c = cache()
    assert await c.store.replace(VERSION_1.read_bytes()) == (3, 0, 0)
    assert await c.snapshot() == json.loads(VERSION_1.read_bytes())
    with pytest.raises(ValidationError, match="format_version"):
        await c.store.replace(b'{"format_version": 2}')


@pytest.mark.parametrize("config", [{"capacity": 0}, {"ttl": -1}, {"max_bytes": 0}, {"ttl": float("nan")}])
def test_zero_or_less_is_a_configuration_error(config):
    with pytest.raises(ConfigurationError, match=next(iter(config))):
        PromptCacheConfig(**config)


def test_the_library_interface():
    cache, response = PromptCache(PromptCacheConfig(capacity=5)), CachedResponse(200, "text/plain", b"hi")
    key = cache.insert(request("a"), response, ALICE)
    assert key == digest_request(request("a")) and (len(cache), cache.capacity) == (1, 5)
    assert cache.lookup(key) is None and cache.lookup(key, ALICE).response == response
    assert PromptCache().replace_snapshot(cache.snapshot()).imported_entries == 1


def digest(body):
    return digest_request({"route": "/v1/chat/completions", "body": body})


def test_the_digest_is_fixed_and_ignores_key_order_and_spelling():
    expected = "66a857e24ed54c302e017fd5c6d3e09b5b2e8e89e723f1a945f88b730ab6348b"
    assert digest({"b": [{"y": 0.5, "x": "é"}], "a": 1}) == expected
    assert (
        digest_request(b'{"body": {"a":1, "b":[{"x":"\\u00e9","y":5e-1}]}, "route":"/v1/chat/completions"}') == expected
    )
    assert len({digest({"a": value}) for value in ([1, 2], [2, 1], 2**70, 2**70 + 1)}) == 4


@pytest.mark.parametrize(
    "place",
    [
        lambda o: {"tools": [{"function": {"parameters": {"properties": o}}}]},
        lambda o: {"response_format": {"json_schema": {"schema": {"properties": o}}}},
        lambda o: {"text": {"format": {"schema": o}}},
        lambda o: {"structured_outputs": {"json": o}},
        lambda o: {"messages": [{"tool_calls": [{"function": {"arguments": o}}]}]},
        lambda o: {"messages": [{"content": [{"type": "tool_use", "input": o}]}]},
    ],
)
def test_key_order_counts_where_it_reaches_the_model(place):
    assert digest(place({"a": 1, "b": 2})) != digest(place({"b": 2, "a": 1}))
