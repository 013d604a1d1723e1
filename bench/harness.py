"""A backend, a load generator and proxy processes, all on loopback.

Both ends are bare protocols, to leave the CPU free.
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress

import psutil

USAGE = {
    "prompt_tokens": 500,
    "completion_tokens": 1,
    "total_tokens": 501,
    "prompt_tokens_details": {"cached_tokens": 448},
}
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
ANSWER = json.dumps(
    {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [CHOICE], "usage": USAGE}
).encode()
OLLAMA_ANSWER = (
    b'{"model":"m","created_at":"2027-01-04T20:20:33.827149341Z","message":{"role":"assistant","content":"ok"},'
    b'"done":true,"done_reason":"stop","total_duration":140307585,"load_duration":53302449,"prompt_eval_count":500,'
    b'"prompt_eval_duration":22081035,"eval_count":1,"eval_duration":59976455}'
)
OLLAMA_LINE = b'{"model":"m","created_at":"2027-01-04T20:20:33.626705191Z","message":{"role":"assistant","content":"word"},"done":false}\n'
MODELS = b'{"object":"list","data":[{"id":"m"}]}'
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_END = b"0\r\n\r\n"
SORS = [sys.executable, "-m", "sors_proxy"]

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def token_event(text: str) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "logprobs": None, "finish_reason": None}
    event = {
        "id": "chatcmpl-b9b5624db4e77c7a",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": "m",
        "choices": [choice],
    }
    return b"data: %b\n\n" % json.dumps(event).encode()


def http_request(path: str, body: bytes, headers: bytes = b"") -> bytes:
    head = b"POST %b HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer sk-bench\r\nContent-Type: application/json\r\n"
    return head % path.encode() + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


def answer_at_once(head: bytes, transport: asyncio.Transport) -> None:
    body = MODELS if head.startswith(b"GET") else OLLAMA_ANSWER if head.startswith(b"POST /api/") else ANSWER
    transport.write(
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    )


class Backend:
    """Reads each request's whole body, then calls `answer` with its head."""

    def __init__(self) -> None:
        self.answer: Callable[[bytes, asyncio.Transport], None] = answer_at_once
        self.requests = 0
        self.transports: set[asyncio.Transport] = set()

    async def start(self, port: int = 0) -> "Backend":
        self.server = await asyncio.get_running_loop().create_server(
            lambda: _BackendConnection(self), "127.0.0.1", port, backlog=4096
        )
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def stop(self) -> None:
        self.server.close()
        for transport in list(self.transports):
            transport.abort()


class _BackendConnection(asyncio.Protocol):
    def __init__(self, backend: Backend) -> None:
        self.backend, self.head, self.missing = backend, b"", -1

    def connection_made(self, transport) -> None:
        self.transport = transport
        self.backend.transports.add(transport)

    def connection_lost(self, error) -> None:
        self.backend.transports.discard(self.transport)

    def data_received(self, data: bytes) -> None:
        if self.missing < 0:
            self.head += data
            end = self.head.find(b"\r\n\r\n")
            if end < 0:
                return
            length = _LENGTH.search(self.head, 0, end)
            self.missing = (int(length[1]) if length else 0) - (len(self.head) - end - 4)
            self.head = self.head[:end]
        else:
            self.missing -= len(data)
        if self.missing <= 0:
            head, self.head, self.missing = self.head, b"", -1
            self.backend.requests += 1
            # Health checks and the probe of the chat template are no part of the workload.
            (self.backend.answer if head.startswith((b"POST /v1/", b"POST /api/")) else answer_at_once)(
                head, self.transport
            )


async def read_response(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    return head, await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n" + STREAM_END))


async def connect(port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    return await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)


async def load(port: int, requests: Iterator[bytes], connections: int, seconds: float, expect: bytes = b"") -> int:
    """Sends requests back to back, and returns how many. Nine in ten answers must have `expect` in their head."""
    deadline, heads = time.monotonic() + seconds, []

    async def client() -> None:
        reader, writer = await connect(port)
        while time.monotonic() < deadline:
            writer.write(next(requests))
            head, body = await read_response(reader)
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{head[:40]!r} {body[:200]!r}")
            heads.append(expect in head)
        writer.close()

    async with asyncio.timeout(seconds + 120):
        await asyncio.gather(*(client() for _ in range(connections)))
    if sum(heads) < 0.9 * len(heads):
        raise RuntimeError(f"only {sum(heads)} of {len(heads)} answers had {expect!r}")
    return len(heads)


async def send_all(port: int, requests: list[bytes]) -> None:
    reader, writer = await connect(port)
    async with asyncio.timeout(120):
        for request in requests:
            writer.write(request)
            head, body = await read_response(reader)
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{head[:40]!r} {body[:200]!r}")
    writer.close()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Proxy:
    def __init__(self, process: subprocess.Popen, port: int) -> None:
        self.process, self.port, self.url = psutil.Process(process.pid), port, f"http://127.0.0.1:{port}"

    def cpu_seconds(self) -> float:
        """From the scheduler, in nanoseconds: the usual counters tick only every 10 ms."""
        total = 0
        for process in (self.process, *self.process.children(recursive=True)):
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                with suppress(OSError), open(f"/proc/{process.pid}/task/{thread}/schedstat") as figures:
                    total += int(figures.read().split()[0])
        return total / 1e9

    def megabytes(self, field: str = "VmRSS") -> float:
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(rf"{field}:\s+(\d+)", status.read())[1]) * 1024 / 1e6


@asynccontextmanager
async def running(command: list[str], port: int, **environment: str) -> AsyncIterator[Proxy]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        process = await asyncio.to_thread(
            subprocess.Popen, command, env=os.environ | environment, cwd=folder, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + 120
            while not await _answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read()[-2000:].decode()}")
                await asyncio.sleep(0.005)
            yield Proxy(process, port)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, 5)
            process.kill()


def sors(backend: str, **settings: str):
    port = free_port()
    return running(SORS, port, VLLM_BACKEND=backend, PROXY_HOST="127.0.0.1", PROXY_PORT=str(port), **settings)


def sglang_router(python: str, engines: list[str]):
    port = free_port()
    addresses = [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--prometheus-host",
        "127.0.0.1",
        "--prometheus-port",
        str(free_port()),
    ]
    options = ["--policy", "cache_aware", "--log-level", "error", "--worker-urls", *engines]
    return running([python, "-m", "sglang_router.launch_router", *addresses, *options], port, HF_HUB_OFFLINE="1")


async def _answers(port: int) -> bool:
    try:
        reader, writer = await connect(port)
        writer.write(b"GET /v1/models HTTP/1.1\r\nHost: bench\r\n\r\n")
        head = await reader.readuntil(b"\r\n\r\n")
        writer.close()
    except (OSError, asyncio.IncompleteReadError):
        return False
    return b" 503 " not in head[:14]
