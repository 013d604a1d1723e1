"""How long Sors waits for an engine, and for a client."""

import asyncio
import ctypes
import socket
import struct

import psutil
import pytest
from aiohttp import web

from sors_proxy import Settings
from sors_proxy.server.exchanges import Exchange, Exchanges
from sors_proxy.server.http import engine as engine_client
from tests.conftest import exchange_raw, until
from tests.prompts import chat, user

CHAT = "/v1/chat/completions"
HELLO = chat(user("Hello"))


async def test_by_default_an_engine_may_think_for_a_day():
    exchanges, exchange = Exchanges(Settings().backend_timeout, Settings().body_timeout), Exchange(None)
    exchange.task = asyncio.get_running_loop().create_future()
    exchanges.running.add(exchange)
    for _ in range(int(86_400 / exchanges.interval)):
        exchanges.sweep()
    assert not exchange.task.cancelled()


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_the_limits_on_clients_do_not_bind_the_engine(sors, engine, http, path):
    async def body():
        await asyncio.sleep(0.02)
        yield b"{}"

    engine.answer = lambda request: asyncio.sleep(1, web.Response())
    assert (await http.post(await sors(body_timeout=0.5, idle_timeout=0.5) + path, data=body())).status == 200


@pytest.mark.parametrize("line", [f"POST {CHAT}", "POST /v1/embeddings", "PUT /sors/cache/snapshot"])
async def test_a_client_that_stops_sending_gets_408(sors, line):
    url = await sors(body_timeout=0.2, enable_prompt_cache=True, admin_token="t")
    head = f"{line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer t\r\nContent-Length: 50\r\n\r\n{{"
    assert (await exchange_raw(url, head.encode())).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHo", b"GET /sors/live HTTP/1.1\r\nHost: x\r\n\r\n"])
async def test_an_idle_connection_is_closed(sors, sent):
    url = await sors(idle_timeout=0.3)
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(sent)
    assert (b"200 OK" in await asyncio.wait_for(reader.read(), 20)) is sent.endswith(b"\n")
    writer.close()


@pytest.mark.skipif(not psutil.LINUX, reason="it reads Linux's socket options")
async def test_a_connection_to_the_engine_is_probed(sors, engine, http):
    engine.answer = lambda request: asyncio.sleep(60)
    call = asyncio.create_task(http.post(await sors() + CHAT, json=HELLO))
    await until(lambda: engine.received)
    port = int(engine.url.rpartition(":")[2])
    (own,) = (c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port)
    with socket.fromfd(own.fd, own.family, own.type) as copy:
        names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        idle, interval, count = (copy.getsockopt(socket.IPPROTO_TCP, name) for name in names)
        assert copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) and idle + interval * count == 60
    call.cancel()


async def test_a_request_that_the_engine_has_worked_on_is_not_sent_again(sors, engine, http, monkeypatch):
    async def die_at_work(request):
        await asyncio.sleep(0.1)
        request.transport.close()
        return web.Response()

    monkeypatch.setattr(engine_client, "RETRY_WINDOW", 0.05)
    url = await sors() + CHAT
    await http.post(url, json=HELLO)
    engine.answer = die_at_work
    assert ((await http.post(url, json=HELLO)).status, len(engine.received)) == (502, 2)


@pytest.mark.skipif(not psutil.LINUX, reason="it uses Linux's socket options")
async def test_a_pooled_connection_whose_peer_has_gone_is_given_up(sors, engine, http, monkeypatch):
    async def answer_and_vanish(request):
        drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # a BPF program: return 0
        attach_filter, program = 26, struct.pack("HP", 1, ctypes.addressof(drop_all))
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, attach_filter, program)
        return web.Response()

    limits = engine_client._KEEP_ALIVE  # noqa: SLF001
    monkeypatch.setitem(limits, socket.TCP_USER_TIMEOUT, limits[socket.TCP_USER_TIMEOUT] // 100)
    monkeypatch.setattr(engine_client, "RETRY_WINDOW", 0.05)
    engine.answer, url = answer_and_vanish, await sors() + CHAT
    await http.post(url, json=HELLO)
    response = await http.post(url, json=HELLO)
    assert response.status == 502 and "its machine stopped answering" in await response.text()
