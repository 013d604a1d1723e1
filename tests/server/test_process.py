"""Sors as a process: start-up, shutdown and workers."""

import asyncio
import json
import signal
import socket

import aiohttp
import psutil
import pytest

from tests.conftest import DONE, event, until
from tests.prompts import chat, user

CHAT = "/v1/chat/completions"
HELLO = chat(user("Hello"))
WORKERS = {"PROXY_WORKERS": "2", "ENABLE_AUTO_DETECT": "off"}
AS_ON_WINDOWS = """
import asyncio, sys
sys.modules["uvloop"] = None
def refuse(*_): raise NotImplementedError
asyncio.SelectorEventLoop.add_signal_handler = refuse
"""


async def test_a_port_in_use_gets_one_line(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, error = await run("--port", taken.getsockname()[1])
    assert status == 1 and error.count("\n") == 1 and "already in use" in error and "PROXY_PORT" in error


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"STABILITY_THRESHOLD": "1.5"}, ["STABILITY_THRESHOLD", "1.5", "from 0 to 1"]),
        ({"PROXY_WORKERS": "2"}, ["REDIS_URL"]),
        ({"VLLM_BACKEND": "localhost:9000"}, ["VLLM_BACKEND", "own address"]),
        ({"RECORD_FILE": "no/such/folder", "PROXY_PORT": "0"}, ["RECORD_FILE", "No such file"]),
    ],
)
async def test_a_bad_setting_gets_one_line(run, environment, words):
    status, _, error = await run(**environment)
    assert status == 2 and error.count("\n") == 1 and all(word in error for word in words)


async def test_it_reads_env_in_the_working_directory_and_listens_on_loopback(command, engine, http, tmp_path):
    (tmp_path / ".env").write_text(f"VLLM_BACKEND={engine.url}\nLOG_LEVEL=DEBUG\n")
    process = await command(serve=True)
    response = await http.post(process.url + CHAT, json=HELLO)
    assert json.loads(await process.stderr.readline())["request_id"] == response.headers["X-Request-Id"]
    listening = [c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("number", "environment"),
    [(signal.SIGTERM, {}), (signal.SIGTERM, WORKERS), (signal.SIGINT, {"prelude": AS_ON_WINDOWS})],
    ids=["one process", "workers", "Ctrl-C on Windows"],
)
async def test_a_signal_to_stop_lets_a_running_stream_finish(command, engine, http, number, environment):
    gate = asyncio.Event()
    process = await command("--backend", engine.url, serve=True, **environment)
    answer = engine.answer
    engine.streams(event("a"), gate, DONE)
    response = await http.post(process.url + CHAT, json=HELLO)
    engine.answer = answer
    process.send_signal(number)

    async def draining():
        try:
            return (await (await http.get(f"{process.url}/health")).json())["status"] == "draining"
        except aiohttp.ClientConnectionError:  # an idle worker has already gone
            return False

    await until(draining)
    gate.set()
    assert await response.read() == event("a") + DONE
    assert await asyncio.wait_for(process.wait(), 20) == 0


async def test_shutdown_timeout_cuts_a_stream_visibly(command, engine, http):
    engine.streams(event("a"), 600)
    process = await command("--backend", engine.url, "--shutdown-timeout", "0.2", serve=True)
    response = await http.post(process.url + CHAT, json=HELLO)
    process.terminate()
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    assert await asyncio.wait_for(process.wait(), 20) == 0


async def test_workers_report_for_the_whole_and_a_dead_one_is_replaced(command, engine):
    process = await command("--backend", engine.url, serve=True, **WORKERS)
    parent = psutil.Process(process.pid)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:

        async def stats():
            return await (await http.get(f"{process.url}/stats")).json()

        async def both_are_up():
            return (await stats())["workers"] == 2

        await until(both_are_up)
        for idle in parent.children():  # so that each worker gets half
            idle.suspend()
            await until(lambda idle=idle: idle.status() == "stopped")
            await asyncio.gather(*(http.post(process.url + CHAT, json=HELLO) for _ in range(10)))
            idle.resume()
        assert [(await stats())["requests"] for _ in range(4)] == [20] * 4
        await asyncio.sleep(2.5)  # workers save their counts every second
        victim = parent.children()[0]
        victim.kill()
        await until(lambda: not victim.is_running())
        await until(both_are_up)
        assert (await stats())["requests"] == 20
    workers = parent.children()
    process.kill()
    await until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))


@pytest.mark.parametrize(("environment", "workers"), [({}, 1), (WORKERS, 2)])
async def test_sighup_reaches_every_worker_and_cuts_nothing(command, engine, http, environment, workers):
    gate = asyncio.Event()
    engine.streams(event("a"), gate, DONE)
    process = await command("--backend", engine.url, serve=True, **environment)

    async def all_are_up():
        return (await (await http.get(f"{process.url}/stats")).json())["workers"] == workers

    await until(all_are_up)
    response = await http.post(process.url + CHAT, json=HELLO)
    process.send_signal(signal.SIGHUP)
    for _ in range(workers):
        assert b"loaded 0 rules again" in await asyncio.wait_for(process.stderr.readline(), 20)
    gate.set()
    assert await response.read() == event("a") + DONE
    assert (await http.post(process.url + CHAT, json=HELLO)).status == 200


async def test_the_limit_on_open_files_is_logged_once_however_briefly_it_is_reached(command, engine):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))"
    process = await command("--backend", engine.url, serve=True, prelude=limit)
    clients = [await asyncio.open_connection("127.0.0.1", int(process.url.rpartition(":")[2])) for _ in range(60)]
    assert await asyncio.wait_for(clients[-1][0].read(), 20) == b""  # dropped
    for _, writer in clients:
        writer.close()
    process.terminate()
    assert (await process.stderr.read()).count(b"ulimit -n") == 1
