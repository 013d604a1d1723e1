"""Faults under load: engine restarts, slow readers, clients that leave, and SIGTERM mid-stream. Linux only.

Every request must get a whole answer or a visible error, and Sors must return to its resting level.
"""

import argparse
import asyncio
import random
import re
import sys
import time
from collections import Counter

import aiohttp
import harness
import payloads
import uvloop
from harness import Backend, Proxy, chunk

EVENTS = 20


def expected(name: bytes) -> list[bytes]:
    return [*(b"data: %b %d %b\n\n" % (name, number, b"x" * 4000) for number in range(EVENTS)), b"data: [DONE]\n\n"]


def stream(head: bytes, transport: asyncio.Transport) -> None:
    pieces = [harness.STREAM_HEAD, *map(chunk, expected(re.search(rb"X-Name: (\d+)", head)[1])), harness.STREAM_END]

    def send() -> None:
        if pieces and not transport.is_closing():
            transport.write(pieces.pop(0))
            asyncio.get_running_loop().call_later(0.005, send)

    send()


async def one_request(session: aiohttp.ClientSession, proxy: Proxy, body: bytes, manner: str) -> str:
    name = str(random.getrandbits(40))
    try:
        async with session.post(proxy.url + payloads.CHAT, data=body, headers={"X-Name": name}) as response:
            if response.status != 200:
                return f"error {response.status}" if "error" in await response.json() else "WRONG"
            seen = b""
            async for data in response.content.iter_chunked(8192):
                seen += data
                if manner == "leaves":
                    return "left"
                await asyncio.sleep(0.03 if manner == "slow" else 0)
    except aiohttp.ClientError:
        return "visibly broken"
    return "whole" if seen == b"".join(expected(name.encode())) else "WRONG"


async def storm(backend: Backend, proxy: Proxy, seconds: float) -> Counter:
    results, deadline = Counter(), time.monotonic() + seconds
    makers = [payloads.system_prompt(4000), payloads.agent_history(200_000), payloads.first_seen(2000)]

    async def client(session: aiohttp.ClientSession) -> None:
        while time.monotonic() < deadline:
            body = next(random.choice(makers)).partition(b"\r\n\r\n")[2]
            results[await one_request(session, proxy, body, random.choice(["plain", "plain", "slow", "leaves"]))] += 1
            await asyncio.sleep(0.02)

    async def restart_engine() -> None:
        while time.monotonic() + 3 < deadline:
            await asyncio.sleep(2.5)
            backend.stop()
            await asyncio.sleep(0.3)
            await backend.start(backend.port)

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30)) as session:
        await asyncio.gather(restart_engine(), *(client(session) for _ in range(64)))
    return results


async def at_rest(proxy: Proxy) -> tuple[int, int, float]:
    await asyncio.sleep(9)  # idle connections to the engine are closed after four to eight seconds
    descriptors = proxy.process.num_fds()
    async with aiohttp.ClientSession() as session, session.get(f"{proxy.url}/metrics/json") as response:
        return descriptors, (await response.json())["tasks"], proxy.megabytes()


async def main(seconds: float) -> int:
    backend, total, levels = await Backend().start(), Counter(), []
    backend.answer = stream
    async with harness.sors(backend.url) as proxy:
        for round_ in range(4):
            results = await storm(backend, proxy, seconds) if round_ else Counter()
            levels.append(await at_rest(proxy))
            total += results
            print(
                f"round {round_}: {dict(results)}; at rest {levels[-1][0]} descriptors, {levels[-1][1]} tasks, {levels[-1][2]:.0f} MB"
            )
        async with aiohttp.ClientSession() as session:
            body = next(payloads.system_prompt(4000)).partition(b"\r\n\r\n")[2]
            before = backend.requests
            last = asyncio.gather(*(one_request(session, proxy, body, "slow") for _ in range(64)))
            while backend.requests < before + 64 and not last.done():  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            proxy.process.terminate()
            drained = Counter(await last)
    print(f"SIGTERM mid-stream: {dict(drained)}")
    # The planner's tables fill during the first rounds, so memory is judged by the last.
    # Reading the count of tasks takes one or two of its own.
    rested = levels[-1][0] == levels[0][0] and levels[-1][1] <= levels[0][1] and levels[-1][2] < 1.1 * levels[-2][2]
    held = not total["WRONG"] and drained == {"whole": 64} and rested
    print(f"{total.total()} requests: {'held' if held else 'FAILED'}")
    return int(not held)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of each of three rounds")
    sys.exit(uvloop.run(main(parser.parse_args().seconds)))
