"""Real sockets throughout: a scripted engine, Sors in this process or as a command, and Redis."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

import aiohttp
import psutil
import pytest
from aiohttp import web
from multidict import CIMultiDict

from sors_proxy import Settings, create_app
from sors_proxy.demo.probe import serving
from sors_proxy.settings import SETTINGS

USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 2,
    "total_tokens": 102,
    "prompt_tokens_details": {"cached_tokens": 64},
}
DONE = b"data: [DONE]\n\n"


def event(content="", finish=None, index=0, **more):
    choice = {"index": index, "delta": {"content": content}, "finish_reason": finish}
    return (
        b"data: %b\n\n"
        % json.dumps({"id": "c", "object": "chat.completion.chunk", "choices": [choice], **more}).encode()
    )


class Received(NamedTuple):
    method: str
    target: str
    headers: CIMultiDict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class FakeEngine:
    """Records what it is sent. A test replaces `answer` to script it."""

    def __init__(self):
        self.received = []
        self.url = ""
        self.ollama = ""  # its version, if it is to say that it is Ollama
        self.about_status = 404  # if it is not
        self.context = 4096

    async def handle(self, request):
        self.received.append(Received(request.method, request.raw_path, request.headers.copy(), await request.read()))
        return await self.answer(request)

    async def answer(self, request):
        text = f"answer {len(self.received)}"
        if b'"stream": true' in self.received[-1].body.replace(b'":true', b'": true'):
            return await stream(request, event(text), event(finish="stop", usage=USAGE), DONE)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return web.json_response({"id": "c", "object": "chat.completion", "choices": [choice], "usage": USAGE})

    async def about(self, request):
        """Sors asks this of any engine, so it is not recorded."""
        facts = {"version": self.ollama, "models": [{"name": "m:latest", "context_length": self.context}]}
        return web.json_response(facts) if self.ollama else web.Response(status=self.about_status)

    def streams(self, *steps):
        self.answer = lambda request: stream(request, *steps)

    def replies(self, **response):
        async def answer(request):
            return web.Response(**response)

        self.answer = answer

    def app(self):
        options = {"handler_cancellation": True, "auto_decompress": False, "max_field_size": 1 << 16}
        app = web.Application(client_max_size=1 << 27, handler_args=options)
        app.add_routes(web.get(path, self.about) for path in ("/api/version", "/api/ps"))
        app.router.add_route("*", r"/{rest:[\s\S]*}", self.handle)
        return app


async def stream(request, *steps):
    """Each step is bytes to send, seconds to sleep, an event to wait for, or None to die."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for step in steps:
        if step is None:
            request.transport.close()
        elif isinstance(step, bytes):
            await response.write(step)
        else:
            await (step.wait() if isinstance(step, asyncio.Event) else asyncio.sleep(step))
    return response


async def until(condition):
    async with asyncio.timeout(20):
        while not (await result if asyncio.iscoroutine(result := condition()) else result):
            await asyncio.sleep(0.01)


async def exchange_raw(url, data):
    """For requests that a client library would tidy up."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(data)
    async with asyncio.timeout(20):
        answer = await reader.readuntil(b"\r\n\r\n")
    writer.close()
    return answer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for setting in SETTINGS:
        monkeypatch.delenv(setting.name.upper(), raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def engine(stack):
    engine = FakeEngine()
    engine.url = await stack.enter_async_context(serving(engine.app()))
    return engine


@pytest.fixture
async def http(stack):
    options = {
        "auto_decompress": False,
        "cookie_jar": aiohttp.DummyCookieJar(),
        "connector": aiohttp.TCPConnector(limit=0),
    }
    return await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60), **options))


@pytest.fixture
def sors(stack, engine):
    """Starts Sors in this process, and returns its address."""

    async def start(app_options=None, **settings):
        app = create_app(Settings(**{"vllm_backend": engine.url} | settings), **app_options or {})
        return await stack.enter_async_context(serving(app))

    return start


@pytest.fixture
async def command():
    """Starts `sors` as a process. With `serve`, it waits until that listens, and gives the process a `url`.

    A `prelude` is Python code to run in that process first.
    """
    processes = []

    async def start(*words, serve=False, prelude="", **environment):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = [*map(str, words), *(["--port", "0"] if serve else [])]
        program = (
            ("-c", f"{prelude}\nfrom sors_proxy.cli import main; exit(main())") if prelude else ("-m", "sors_proxy")
        )
        process = await asyncio.create_subprocess_exec(
            sys.executable, *program, *words, env=os.environ | environment, **pipes
        )
        processes.append(process)
        while serve and not hasattr(process, "url"):
            line = (await asyncio.wait_for(process.stderr.readline(), 60)).decode()
            assert line, "sors ended before it listened"
            if found := re.search(r"listening on (\S+)", line):
                process.url = found[1]
        return process

    yield start
    for process in processes:
        if process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                for one in (parent, *parent.children()):
                    one.kill()
        await process.communicate()


@pytest.fixture
def run(command):
    async def run(*words, stdin=b"", **environment):
        process = await command(*words, **environment)
        out, err = await asyncio.wait_for(process.communicate(stdin), 120)
        return process.returncode, out.decode(), err.decode()

    return run


class RedisServer:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        program = shutil.which("valkey-server") or shutil.which("redis-server")
        assert program, "these tests need valkey-server or redis-server on PATH"
        self.process = subprocess.Popen(
            [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""], stdout=subprocess.DEVNULL
        )
        for _ in range(1000):
            with socket.socket() as attempt:
                if attempt.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis():
    server = RedisServer()
    yield server
    server.kill()
