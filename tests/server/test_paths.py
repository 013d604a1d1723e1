"""Which requests reach the engine, and at which path."""

import pytest

from tests.conftest import exchange_raw
from tests.prompts import chat, user

CHAT = "/v1/chat/completions"


async def status_of(url, line):
    return int((await exchange_raw(url, f"{line} HTTP/1.1\r\nHost: x\r\n\r\n".encode())).split()[1])


async def test_nothing_that_changes_an_engine_passes(sors, engine):
    url, lines = await sors(), [
        "GET /flush_cache", "HEAD /Flush%5fcache/", "GET /release_memory_occupation", "POST /workers", "DELETE /workers/1",
        "POST /checkpoint/save", "PUT /adapters", "POST /update_weights_from_disk", "POST /v1/load_lora_adapter",
        "POST /slots/0?action=erase", "POST /v1/invented", "POST /generate_more", "POST /v1/responses/../../workers",
        "POST /v1/responses/%2e%2e%2f%2e%2e/workers", "DELETE /workers/..%2fv1%2fresponses", "POST //rerank",
        "GET /get_server_info", "GET /clear_hicache_storage_backend", "GET /cors-proxy?url=x",
    ]  # fmt: skip
    assert {line: await status_of(url, line) for line in lines} == dict.fromkeys(lines, 403)
    assert not engine.received


async def test_inference_and_reading_pass(sors, engine):
    url, lines = await sors(), [
        "POST /v1/embeddings", "POST /v1/messages/count_tokens", "POST /tokenize", "POST /generate", "POST /completion",
        "DELETE /v1/responses/r1", "GET /slots", "HEAD /props", "OPTIONS /workers",
        "POST /v1/audio/speech", "POST /v1/streams/lookup", "DELETE /v1/stream",
    ]  # fmt: skip
    assert {await status_of(url, line) for line in lines} == {200}
    assert [f"{r.method} {r.target}" for r in engine.received] == lines


@pytest.mark.parametrize(
    ("settings", "path", "named"),
    [
        ({}, "/slots/0", "ALLOWED_PATHS"),
        ({"allowed_paths": "default,/slots"}, "/slots/0", None),
        ({"allowed_paths": "default,/slots"}, CHAT, None),
        ({"allowed_paths": CHAT}, "/completions", "ALLOWED_PATHS"),
        ({"allowed_paths": "/v1"}, "/v1/load_lora_adapter", "BLOCKED_PATHS"),
        ({"blocked_paths": "/rerank"}, "/rerank", "BLOCKED_PATHS"),
        ({"blocked_paths": "/chat"}, "/chat/completions", "BLOCKED_PATHS"),
    ],
)
async def test_a_refusal_names_the_setting_to_change(sors, http, settings, path, named):
    response = await http.post(await sors(**settings) + path, json=chat(user("Hi")))
    assert response.status == (403 if named else 200) and (named or "answer") in await response.text()


async def test_rerank_goes_where_every_engine_checks_its_key(sors, engine, http):
    await http.post(await sors() + "/rerank?a=1", data=b"{}")
    assert (engine.received[0].target, engine.received[0].body) == ("/v1/rerank?a=1", b"{}")


async def test_completions_without_a_model_is_the_native_route(sors, engine, http):
    url, body = await sors(enable_prompt_cache=True), {"prompt": "<dynamic>a</dynamic><static>b</static>"}
    for path, more in (("/v1/completions", {}), ("/completions", {}), ("/completions", {"model": "m"})):
        await http.post(url + path, json=body | more)
    assert [r.target for r in engine.received] == ["/v1/completions", "/completions", "/v1/completions"]
    assert engine.received[1].json == {"prompt": "b\n\na"}
