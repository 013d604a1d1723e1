"""Many open streams, large requests beside a stream and beside small ones, memory, proposing and start-up. Linux only."""

import argparse
import asyncio
import base64
import json
import random
import re
import resource
import time
from itertools import pairwise, repeat
from pathlib import Path
from statistics import median, quantiles

import harness
import payloads
import uvloop
from harness import Backend, chunk, connect, http_request, read_response

STREAMS = 1000
PROPOSALS = b"GET /sors/proposals HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer t\r\n\r\n"


async def open_streams(backend: Backend, at_once: int) -> None:
    """Each stream must get its own number, at its beginning and at its end."""
    held, gate = {}, asyncio.Semaphore(at_once)

    def begin(head: bytes, transport: asyncio.Transport) -> None:
        number = re.search(rb"(?i)x-stream: (\d+)", head)[1]
        held[number] = transport
        transport.write(harness.STREAM_HEAD + chunk(b"data: first %b\n\n" % number))

    async def open_one(number: int):
        async with gate:
            reader, writer = await connect(proxy.port)
            writer.write(next(requests).replace(b"Host:", b"X-Stream: %d\r\nHost:" % number, 1))
            return reader, writer, await reader.readuntil(b"\n\n")

    backend.answer, requests = begin, payloads.agent_history(512 << 10)
    async with harness.sors(backend.url) as proxy, asyncio.timeout(120):
        streams = await asyncio.gather(*map(open_one, range(STREAMS)))
        await asyncio.sleep(1.5)
        resident = proxy.megabytes()
        for number, transport in held.items():
            transport.write(chunk(b"data: last %b\n\n" % number) + harness.STREAM_END)
        whole = 0
        for number, (reader, writer, first) in enumerate(streams):
            rest = await reader.readuntil(b"\r\n" + harness.STREAM_END)
            whole += b"first %d\n" % number in first and b"last %d\n" % number in rest
            writer.close()
        peak = proxy.megabytes("VmHWM")
    print(
        f"{STREAMS} streams opened {at_once} at a time: {whole} whole, {resident:.0f} MB while open, {peak:.0f} MB at most"
    )


async def huge_request(backend: Backend) -> None:
    """The longest gap in a stream that ticks every 2 ms, while a 50 MB request passes."""
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(random.randbytes(3_750_000)).decode()},
    }
    content = [{"type": "text", "text": "What do these show?"}, *[image] * 10]
    messages = [
        payloads.message("system", f"{payloads.SLOT}\n\n{payloads.prose(2000)}"),
        payloads.message("user", content),
    ]
    huge, tickers, arrivals = payloads.ticking(payloads.CHAT, {"messages": messages}), [], []

    def answer(head: bytes, transport: asyncio.Transport) -> None:
        if b"X-Ticker" not in head:
            return harness.answer_at_once(head, transport)
        transport.write(harness.STREAM_HEAD)
        tickers.append(transport)

    async def tick(reader: asyncio.StreamReader) -> None:
        while True:
            tickers[0].write(chunk(b"data: x\n\n"))
            await reader.readuntil(b"\n\n")
            arrivals.append(time.perf_counter())
            await asyncio.sleep(0.002)

    backend.answer, stalls = answer, []
    async with harness.sors(backend.url) as proxy, asyncio.timeout(120):
        ticker, keep_open = await connect(proxy.port)
        keep_open.write(http_request(payloads.CHAT, json.dumps({"messages": []}).encode(), b"X-Ticker: 1\r\n"))
        await ticker.readuntil(b"\r\n\r\n")
        ticking = asyncio.create_task(tick(ticker))
        reader, writer = await connect(proxy.port)
        for _ in range(11):
            request = next(huge)
            await asyncio.sleep(0.05)
            arrivals.clear()
            writer.write(request)
            head, _ = await read_response(reader)
            await asyncio.sleep(0.02)
            stalls.append(1000 * max(later - earlier for earlier, later in pairwise(arrivals)))
        ticking.cancel()
        keep_open.close()
    outcome = re.search(rb"Outcome: (\w+)", head)[1].decode()
    print(
        f"a {len(request) / 1e6:.0f} MB request ({outcome}) stalls a stream for {median(stalls):.0f} ms (median), {max(stalls):.0f} ms at most"
    )


def batches(prompts: int) -> payloads.Requests:
    texts = [f"{payloads.SLOT}\n\n{payloads.prose(2000, f'batch {number}')}\n\nWhy?" for number in range(prompts)]
    return payloads.ticking("/v1/completions", {"prompt": texts})


async def small_requests(
    backend: Backend, title: str, large: payloads.Requests | None, held: list[bytes] | None = None
) -> None:
    """One is due every 10 ms and is timed from then, so a stall counts for all it delays."""
    small, delays = payloads.system_prompt(2 << 10), []

    async def send_large() -> None:
        reader, writer = await connect(proxy.port)
        for _ in range(8):
            await asyncio.sleep(0.4)
            if large is not None:
                writer.write(next(large))
                head, _ = await read_response(reader)
                if not head.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"{head[:40]!r}")
        writer.close()

    backend.answer = harness.answer_at_once
    review = {"REVIEW": "true", "ADMIN_TOKEN": "t"} if held else {}
    async with harness.sors(backend.url, **review) as proxy, asyncio.timeout(120):
        await harness.load(proxy.port, small, 1, 0.3)
        await harness.send_all(proxy.port, held or [])
        reader, writer = await connect(proxy.port)
        beside, due = asyncio.create_task(send_large()), time.perf_counter()
        while not beside.done() or due < time.perf_counter():
            await asyncio.sleep(due - time.perf_counter())
            began = min(due, time.perf_counter())
            writer.write(next(small))
            await read_response(reader)
            delays.append(1000 * (time.perf_counter() - began))
            due += 0.01
        await beside
        writer.close()
    p99 = quantiles(delays, n=100)[98]
    print(f"{len(delays)} small requests {title}: {median(delays):.1f} ms (median), {p99:.1f} ms (99th percentile)")


async def proposing(backend: Backend, recordings: list[Path]) -> None:
    """Each recording goes to a Sors of its own. Then small requests go beside the review of the slowest."""
    times = {}
    for path in recordings:
        async with harness.sors(backend.url, REVIEW="true", ADMIN_TOKEN="t") as proxy:
            await harness.send_all(proxy.port, list(payloads.recorded([path])))
            began = time.perf_counter()
            await harness.send_all(proxy.port, [PROPOSALS])
            times[path] = time.perf_counter() - began
    slowest = max(times, key=times.get)
    print(f"proposing: {median(times.values()):.1f} s (median), {times[slowest]:.1f} s for {slowest.name}")
    for _ in range(3):
        await small_requests(backend, "alone", None)
        await small_requests(backend, "beside proposing", repeat(PROPOSALS), list(payloads.recorded([slowest])))


async def choices_of_tools(backend: Backend, redis: str | None) -> None:
    """10,000 conversations, each with its own 60 tools out of 90. With Redis, a second replica only listens."""
    listed, text, shared = payloads.tools(90), payloads.prose(2000), {"REDIS_URL": redis} if redis else {}

    def conversation(number: int) -> list[bytes]:
        messages = [payloads.message("system", text), payloads.message("user", f"My order is {number}.")]
        later = [*messages, payloads.message("assistant", "Noted."), payloads.message("user", "Where is it?")]
        tools = random.Random(number).sample(listed, 60)
        bodies = (json.dumps({"model": "m", "messages": one, "tools": tools}) for one in (messages, later))
        return [http_request("/v1/chat/completions", body.encode()) for body in bodies]

    async with harness.sors(backend.url, **shared) as proxy, harness.sors(backend.url, **shared) as idle:
        for first in range(0, 10_000, 100):
            await harness.send_all(proxy.port, [one for n in range(first, first + 100) for one in conversation(n)])
        await asyncio.sleep(2)
        replica = f"; with Redis, and {idle.megabytes('VmHWM'):.0f} MB in an idle replica" if redis else ""
        print(f"10,000 choices of tools: {proxy.megabytes('VmHWM'):.0f} MB at most{replica}")


async def start_up(backend: Backend) -> None:
    times = []
    for _ in range(8):
        began = time.perf_counter()
        async with harness.sors(backend.url, PYTHONDONTWRITEBYTECODE=""):
            times.append(time.perf_counter() - began)
    print(f"from the command to a relayed answer: {median(times[1:]):.2f} s (median, from the second start on)")


async def main(args: argparse.Namespace) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    backend = await Backend().start()
    if args.recordings:
        return await proposing(backend, args.recordings)
    for redis in dict.fromkeys([None, args.redis]):
        await choices_of_tools(backend, redis)
    await start_up(backend)
    await open_streams(backend, 32)
    await open_streams(backend, STREAMS)
    await huge_request(backend)
    await small_requests(backend, "alone", None)
    await small_requests(backend, "beside 5 MB texts with a clock", payloads.system_prompt(5_000_000))
    await small_requests(backend, "beside batches of 500 prompts", batches(500))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="time the proposals for these, and nothing else")
    parser.add_argument("--redis", metavar="URL", help="to measure memory with it too")
    uvloop.run(main(parser.parse_args()))
