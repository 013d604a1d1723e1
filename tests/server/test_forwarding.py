import asyncio
import gzip
import io
import json
import logging
import ssl
import zlib

import aiohttp
import anthropic
import openai
import pytest
import trustme
from aiohttp import web
from yarl import URL

from sors_proxy.demo.probe import serving
from tests.conftest import DONE, event, exchange_raw, free_port, stream, until
from tests.prompts import MANUAL, chat, clock, clocked, system, user

CHAT = "/v1/chat/completions"
TAGGED = chat(user("<dynamic>a</dynamic><static>b</static>"))
HELLO = chat(user("Hello"))


def sdk(url, **options):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", **options)


async def test_openai_sdk_streamed_and_not(sors, engine):
    async with sdk(await sors()) as client:
        answers = [await client.chat.completions.with_raw_response.create(**clocked(n)) for n in range(4)]
        chunks = [chunk async for chunk in await client.chat.completions.create(**clocked(4), stream=True)]
    assert [answer.headers["X-Sors-Outcome"] for answer in answers] == [
        "learning",
        "reordered",
        "reordered",
        "reordered",
    ]
    assert chunks[0].choices[0].delta.content == "answer 5"
    assert engine.received[-1].json["messages"][0] == system(f"{MANUAL}\n\n{clock(4)}")
    assert engine.received[-1].headers["Authorization"] == "Bearer key"


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("/chat/completions?a=%2F", f"{CHAT}?a=%2F"),
        ("/completions", "/v1/completions"),
        ("/v1/v1/messages", "/v1/messages"),
    ],
)
async def test_a_forgotten_or_doubled_v1(sors, engine, http, path, target):
    await http.post(URL(await sors() + path, encoded=True), json=HELLO)
    assert engine.received[0].target == target


async def test_opting_out_forwards_the_bytes_with_their_tags(sors, engine, http):
    response = await http.post(await sors() + CHAT, json=TAGGED, headers={"X-Sors-Reorder": "Off"})
    assert (engine.received[0].body, response.headers["X-Sors-Outcome"]) == (json.dumps(TAGGED).encode(), "opted_out")


async def test_each_chunk_is_relayed_before_the_next_exists(sors, engine, http):
    more = asyncio.Event()
    engine.streams(b": ping\n\n", more, b"x" * 700_000, DONE)
    response = await http.post(await sors() + CHAT, json=HELLO)
    assert await response.content.readany() == b": ping\n\n"
    more.set()
    assert await response.read() == b"x" * 700_000 + DONE


async def test_a_slow_reader_holds_the_engine_back_and_is_not_timed_out(sors, engine, http):
    sent = []

    async def flood(request):
        response = await stream(request)
        for _ in range(128):
            await response.write(b"x" * (1 << 20))
            sent.append(1)
        return response

    engine.answer = flood
    response = await http.post(await sors(backend_timeout=0.4) + CHAT, json=HELLO)
    await asyncio.sleep(1)
    assert len(sent) < 64
    assert sum([len(chunk) async for chunk in response.content.iter_any()]) == 128 << 20


async def test_status_headers_and_bytes_are_the_engines(sors, engine, http):
    body = gzip.compress(b'{"error": "teapot"}')
    headers = [("Content-Encoding", "gzip"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Keep-Alive", "timeout=5")]
    engine.replies(status=418, body=body, headers=headers)
    response = await http.post(await sors() + CHAT, json=HELLO)
    assert (response.status, await response.read(), response.headers["Content-Encoding"]) == (418, body, "gzip")
    assert response.headers.getall("Set-Cookie") == ["a=1", "b=2"] and "Keep-Alive" not in response.headers


async def test_no_header_is_added_and_hop_headers_are_dropped(sors, engine):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-Keep: 2\r\nContent-Length: 2\r\n\r\n{{}}"
    await exchange_raw(await sors(), head.encode())
    assert dict(engine.received[0].headers) == {"Host": engine.url[7:], "X-Keep": "2", "Content-Length": "2"}


async def test_no_cookie_is_shared_between_callers(sors, engine, http):
    engine.replies(headers={"Set-Cookie": "session=first"})
    url = await sors(vllm_backend=engine.url.replace("127.0.0.1", "localhost"))  # jars ignore bare addresses
    await http.post(url + CHAT, json=HELLO)
    await http.post(url + CHAT, json=HELLO)
    assert "Cookie" not in engine.received[1].headers


async def test_redirects_are_not_followed(sors, engine, http):
    engine.replies(status=302, headers={"Location": "/elsewhere"})
    response = await http.post(await sors() + CHAT, json=HELLO, allow_redirects=False)
    assert (response.status, len(engine.received)) == (302, 1)


async def test_more_than_a_hundred_requests_run_at_once(sors, engine, http):
    gate, url = asyncio.Event(), await sors()
    engine.streams(gate, DONE)
    responses = await asyncio.gather(*(http.post(url + CHAT, json=HELLO) for _ in range(130)))
    gate.set()
    assert [await response.read() for response in responses] == [DONE] * 130


@pytest.mark.parametrize("size", [100, 100_000, 600_000, 3_000_000])
async def test_a_rewritten_body_of_any_size_arrives_whole(sors, engine, http, size):
    text = "é" * (size // 6)
    await http.post(
        await sors() + CHAT,
        data=io.BytesIO(json.dumps(chat(user(f"<dynamic>a</dynamic><static>{text}</static>"))).encode()),
    )
    assert engine.received[0].json == chat(user(f"{text}\n\na"))


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_compressed_requests(sors, engine, http, encoding, compress):
    url, headers = await sors() + CHAT, {"Content-Encoding": encoding}
    plain = compress(json.dumps(HELLO).encode())
    for body in (compress(json.dumps(TAGGED).encode()), plain, b"not compressed"):
        await http.post(url, data=body, headers=headers)
    rewritten, untouched, broken = engine.received
    assert rewritten.json == chat(user("b\n\na")) and "Content-Encoding" not in rewritten.headers
    assert (untouched.body, untouched.headers["Content-Encoding"], broken.body) == (plain, encoding, b"not compressed")


async def test_a_body_too_large_is_413_however_it_comes(sors, engine, http):
    url, big = await sors(max_request_bytes=10_000) + CHAT, b" " * 300_000

    async def chunked():
        yield big

    for options in (
        {"data": big[:20_000]},
        {"data": chunked()},
        {"data": gzip.compress(big), "headers": {"Content-Encoding": "gzip"}},
    ):
        response = await http.post(url, **options)
        assert response.status == 413 and "MAX_REQUEST_BYTES" in (await response.json())["error"]["message"]
    assert not engine.received


async def test_expect_continue(sors, engine, http):
    url = await sors(max_request_bytes=1000)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 5000\r\n\r\n"
    assert (await exchange_raw(url, head.encode())).startswith(b"HTTP/1.1 413")
    assert (await http.post(url + CHAT, json=HELLO, expect100=True)).status == 200
    assert "Expect" not in engine.received[0].headers


async def test_bodies_past_the_budget_get_503_until_there_is_room(sors, engine, http):
    gate, url, answer = asyncio.Event(), await sors(max_buffered_bytes=3000) + CHAT, engine.answer

    async def slowly(request):
        await gate.wait()
        return await answer(request)

    engine.answer, request = slowly, chat(user("x" * 2000))
    first = asyncio.create_task(http.post(url, json=request))
    await until(lambda: engine.received)
    refused = await http.post(url, json=request)
    gate.set()
    assert (refused.status, refused.headers["Retry-After"], (await first).status) == (503, "1", 200)
    assert (await http.post(url, json=request)).status == 200


@pytest.mark.parametrize("started", [False, True])
async def test_a_client_that_leaves_cancels_the_engines_work(sors, engine, http, started):
    cancelled = asyncio.Event()

    async def work(request):
        try:
            await (stream(request, event("a"), 60) if started else asyncio.sleep(60))
        finally:
            cancelled.set()

    engine.answer = work
    call = asyncio.create_task(http.post(await sors() + CHAT, json=HELLO))
    await until(lambda: engine.received)
    (await call).close() if started else call.cancel()
    await until(cancelled.is_set)


@pytest.mark.parametrize(
    ("last_step", "settings"), [(None, {}), (60, {"backend_timeout": 0.3})], ids=["dies", "goes silent"]
)
async def test_a_stream_that_breaks_is_visibly_broken(sors, engine, http, last_step, settings):
    engine.streams(event("a"), 0.05, last_step)
    url = await sors(**settings)
    async with sdk(url) as client:
        with pytest.raises(openai.APIConnectionError):
            async for _ in await client.chat.completions.create(**HELLO, stream=True):
                pass
    assert len(engine.received) == 1
    assert (await (await http.get(f"{url}/metrics/json")).json())["broken_streams"] == 1


async def test_the_timeout_never_cuts_a_stream_that_flows(sors, engine, http):
    engine.streams(*[event("a"), 0.05] * 40, DONE)
    assert (await (await http.post(await sors(backend_timeout=1) + CHAT, json=HELLO)).read()).endswith(DONE)


async def test_a_silent_engine_is_504_and_is_not_asked_again(sors, engine):
    engine.answer = lambda request: asyncio.sleep(60)
    async with sdk(await sors(backend_timeout=0.3)) as client:
        with pytest.raises(openai.InternalServerError, match="BACKEND_TIMEOUT") as caught:
            await client.chat.completions.create(**HELLO)
    assert (caught.value.status_code, caught.value.code, len(engine.received)) == (504, "backend_timeout", 1)


async def test_an_unreachable_engine_is_502_in_each_apis_shape(sors):
    url = await sors(vllm_backend=f"127.0.0.1:{free_port()}")
    async with sdk(url, max_retries=0) as client:
        with pytest.raises(openai.InternalServerError, match="Connection refused") as caught:
            await client.responses.create(model="m", input="Hi")
    assert (caught.value.status_code, caught.value.code) == (502, "backend_unreachable")
    async with anthropic.AsyncAnthropic(base_url=url, api_key="key", max_retries=0) as client:
        with pytest.raises(anthropic.InternalServerError) as caught:
            await client.messages.create(**HELLO, max_tokens=1)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "api_error")


@pytest.mark.parametrize(("method", "path"), [("POST", CHAT), ("GET", "/v1/models")])
@pytest.mark.parametrize(
    ("drops", "statuses", "attempts"),
    [({2}, [200, 200], 3), ({2, 3}, [200, 502], 3), ({1}, [502, 200], 2)],
    ids=["a pooled connection, once", "not twice", "never a new connection"],
)
async def test_what_is_retried(sors, engine, http, method, path, drops, statuses, attempts):
    async def flaky(request):
        if len(engine.received) in drops:
            request.transport.close()
        return web.Response()

    engine.answer, url = flaky, await sors()
    body = json.dumps(chat(user("x" * 100_000))) if method == "POST" else None
    assert [(await http.request(method, url + path, data=body)).status for _ in range(2)] == statuses
    assert [r.body.decode() for r in engine.received] == [body or ""] * attempts


async def test_https_backend_with_a_path_prefix(engine, stack, http, command, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    runner = web.AppRunner(engine.app())
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    backend = f"https://127.0.0.1:{runner.addresses[0][1]}/team/v1/"
    trusting = await command("--backend", backend, serve=True, SSL_CERT_FILE=str(tmp_path / "ca.pem"))
    assert (await http.post(trusting.url + CHAT, json=HELLO)).status == 200
    assert engine.received[-1].target == f"/team{CHAT}"
    assert (await exchange_raw(trusting.url, b"GET /%2e%2e/other HTTP/1.1\r\nHost: x\r\n\r\n")).startswith(
        b"HTTP/1.1 403"
    )
    wary = await command("--backend", backend, serve=True)
    assert "TLS failed" in await (await http.post(wary.url + CHAT, json=HELLO)).text()


@pytest.mark.parametrize(
    "target", ["/v1/models?a=%2f&b=%zz+", "/a/../b/%2e%2e/c", "/a%0Ab", "/", "/v1/chat/completions"]
)
async def test_other_requests_pass_through_with_their_raw_target(sors, engine, target):
    answer = await exchange_raw(
        await sors(allowed_paths="/"), f"PATCH {target} HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\nhi".encode()
    )
    assert engine.received[0][:2] == ("PATCH", target) and engine.received[0].body == b"hi"
    assert b"X-Sors-Outcome: passthrough" in answer


async def test_head_keeps_its_length(sors, engine, http):
    engine.replies(body=b"12345")
    assert (await http.head(await sors() + "/v1/models")).content_length == 5


async def test_a_passed_body_is_streamed_and_has_no_limit(sors, engine, stack, http):
    began = asyncio.Event()

    async def count(request):
        began.set()
        return web.Response(text=str(len(await request.content.read())))

    async def body():
        yield b"x" * 5000
        await began.wait()
        yield b"x" * 5000

    app = web.Application()
    app.router.add_post("/v1/embeddings", count)
    url = await sors(vllm_backend=await stack.enter_async_context(serving(app)), max_request_bytes=100)
    assert await (await http.post(f"{url}/v1/embeddings", data=body())).text() == "10000"


async def test_no_target_reaches_another_host(sors, engine, stack):
    strays = []
    other = await stack.enter_async_context(
        await asyncio.start_server(lambda *pair: strays.append(pair), "127.0.0.1", 0)
    )
    host, url = f"127.0.0.1:{other.sockets[0].getsockname()[1]}", await sors()
    for target in (f"//{host}/x", f"http://{host}/x", f"/@{host}/x", f"/\\{host}/x"):
        await exchange_raw(url, f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    await exchange_raw(url, f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    assert [r.target for r in engine.received] == [f"//{host}/x", "/x", f"/@{host}/x", f"/\\{host}/x"] and not strays


@pytest.mark.parametrize(
    "target",
    ["/invocations", "/invocations/", "//Invocations?x", "/v1/../invocations", "/%69nvocations", "/v1/%2e%2e%2fsleep"],
)
async def test_blocked_paths(sors, engine, target):
    request = f"POST {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode()
    assert (await exchange_raw(await sors(), request)).startswith(b"HTTP/1.1 403")
    assert not engine.received
    assert (await exchange_raw(await sors(blocked_paths="/other", allowed_paths="/"), request)).startswith(
        b"HTTP/1.1 200"
    )


async def test_a_planned_route_can_be_blocked_too(sors, http):
    url = await sors(blocked_paths="/v1/completions")
    assert [(await http.post(url + path, json=HELLO)).status for path in ("/v1/completions", "/completions", CHAT)] == [
        403,
        403,
        200,
    ]


async def test_websockets_pass_through(sors, engine, http):
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001, message=b"bye")
        return socket

    engine.answer = echo
    url = await sors(backend_timeout=0.5) + "/v1/realtime?model=m"
    async with http.ws_connect(url, protocols=["other", "realtime"], headers={"Authorization": "Bearer key"}) as socket:
        await asyncio.sleep(0.8)
        await socket.send_str("hi")
        await socket.send_bytes(b"\0")
        messages = [(await socket.receive()).data for _ in range(3)]
    assert (messages, socket.protocol) == (["HI", b"\0", 4001], "realtime")
    assert (engine.received[0].target, engine.received[0].headers["Authorization"]) == (
        "/v1/realtime?model=m",
        "Bearer key",
    )
    for status, relayed in ((401, 401), (302, 502)):
        engine.replies(status=status, headers={"Location": "/elsewhere"})
        with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
            await http.ws_connect(url)
        assert caught.value.status == relayed
    assert len(engine.received) == 3


async def test_long_headers_pass_and_logs_hold_no_prompt_or_credential(sors, engine, http, caplog):
    caplog.set_level(logging.DEBUG, "sors")
    url = await sors(log_level="debug")
    headers = {"Authorization": "Bearer " + "SECRET" * 2000, "X-Request-Id": "abc"}
    response = await http.post(f"{url}{CHAT}?key=SECRET", json=chat(user("SECRET")), headers=headers)
    assert (response.status, response.headers["X-Request-Id"]) == (200, "abc")
    line = json.loads(caplog.messages[0])
    assert (line["request_id"], line["status"], line["cached_tokens"]) == ("abc", 200, 64)
    await exchange_raw(url, b"GET / HTTP/1.1\r\nAuthorization: " + b"SECRET" * 12_000 + b"\r\n\r\n")
    await http.post(await sors(vllm_backend=f"127.0.0.1:{free_port()}") + f"{CHAT}?key=SECRET", json=HELLO)
    assert len(caplog.messages) >= 3 and "SECRET" not in caplog.text
