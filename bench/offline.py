"""What needs no socket: planning time by size, the planner's memory, the live estimate, `sors analyze`, and snapshots."""

import argparse
import asyncio
import json
import resource
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import harness
import payloads
import psutil
from payloads import message

from sors_proxy import CachedResponse, PromptCache, PromptCacheConfig, Settings
from sors_proxy.apis import API_BY_PATH, CHAT, Api
from sors_proxy.demo.samples import clock, question
from sors_proxy.insight.analysis import Analysis
from sors_proxy.insight.applications import name_of
from sors_proxy.insight.estimate import shares
from sors_proxy.insight.logs import Logged
from sors_proxy.rewriter import Rewriter
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.routes.sampling import Sampler

TEXTS = {
    "prose": lambda size: payloads.prose(size),
    "one line": lambda size: " ".join(payloads.prose(size).split()),
    "all newlines": lambda size: "\n" * size,
    "short lines": lambda size: ("Key: value of fifty characters, more or less, 10:00\n\n" * size)[:size],
    "unclosed tags": lambda size: ("<static>" + "word " * 9) * (size // 53) + "</dynamic>",
    "only unclosed tags": lambda size: "<a>" * (size // 3),
    "deeply nested": lambda size: f"<a>{'word ' * 19}\n" * (size // 104) + "</a>\n" * (size // 104),
}


def body_of(request: bytes) -> bytes:
    return request.partition(b"\r\n\r\n")[2]


def timed(work) -> tuple[float, object]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def scaling() -> None:
    print("planning a text with a clock ahead of it: the slowest of its first four requests, then the sixth")
    for name, make in TEXTS.items():
        cells = []
        for size in (1_000_000, 10_000_000):
            rewriter, text = Rewriter(Settings()), make(size)
            bodies = (
                json.dumps({"messages": [message("system", f"{clock(n)}\n\n{text}"), message("user", "Hi")]}).encode()
                for n in range(6)
            )
            runs = [timed(lambda b=body, r=rewriter: r.rewrite(CHAT, b)[0].outcome) for body in bodies]
            cells.append(
                f"{size // 10**6:2} MB {1000 * max(t for t, _ in runs[:4]):6.0f} ms {1000 * runs[5][0]:5.0f} ms {runs[5][1]:10}"
            )
        print(f"  {name:19}", " | ".join(cells), flush=True)


def memory() -> None:
    rewriter, steady, moved = Rewriter(Settings()), payloads.system_prompt(2000), 0
    for number, request in enumerate(islice(payloads.first_seen(700), 200_000), 1):
        rewriter.rewrite(CHAT, body_of(request).replace(b"Well?", b"Well %d?" % number))
        if number % 100 == 0:
            moved += rewriter.rewrite(CHAT, body_of(next(steady)))[0].outcome == "reordered"
        if number % 50_000 == 0:
            resident = psutil.Process().memory_info().rss / 1e6
            print(
                f"{number} unrelated requests: {resident:.1f} MB; {moved} of {number // 100} steady ones reordered",
                flush=True,
            )


def conversations(count: int, turns: int, same_clock: int) -> list[tuple[Api, bytes]]:
    """They take turns, and the clock changes every `same_clock` requests."""
    text, listed = payloads.prose(3000), payloads.tools(4)
    histories, requests = [[] for _ in range(count)], []
    for number in range(count * turns):
        history = histories[number % count]
        history.append(message("user", f"{question(number)} My order is {number}."))
        lead = message("system", f"{clock(number // same_clock)}\n\n{text}")
        requests.append((CHAT, json.dumps({"model": "m", "messages": [lead, *history], "tools": listed}).encode()))
        history.append(message("assistant", payloads.prose(300, f"answer {number}")))
    return requests


async def sampled(requests: list[tuple[Api, bytes]]) -> tuple[dict, float]:
    """As in one burst, which leaves the estimate no time until it is read. With the seconds that noting them took."""
    rewriter, noting = Rewriter(Settings()), 0.0
    sampler = Sampler(Settings(), rewriter.planner)
    for api, body in requests:
        draft, exchange = rewriter.open(api, body), Exchange(api)
        chunks, exchange.status = rewriter.plan(draft), 200
        began = time.perf_counter()
        exchange.ticket = sampler.admit(name_of(draft, rewriter.planner), draft, chunks)
        sampler.count(exchange)
        noting += time.perf_counter() - began
        rewriter.learn(draft.lessons)
    await sampler.catch_up()
    return sampler.totals, noting


def estimate(recordings: list[Path]) -> None:
    def made(kind, count=3000):
        return [(CHAT, body_of(request)) for request in islice(kind, count)]

    workloads = {
        "a clock that changes every fifth": lambda: conversations(1500, 1, 5),
        "the same, in 50 conversations": lambda: conversations(50, 30, 5),
        "a new clock, 300 conversations": lambda: conversations(300, 10, 1),
        "2 KB system prompt": lambda: made(payloads.system_prompt(2000), 20_000),
        "512 KB agent history": lambda: made(payloads.agent_history(512_000), 300),
        "first-seen prompts": lambda: made(payloads.first_seen(4000)),
        "retrieved documents": lambda: made(payloads.documents(5000)),
    }
    if recordings:
        heads = (request.partition(b"\r\n\r\n") for request in payloads.recorded(recordings))
        workloads = {"the recordings": lambda: [(API_BY_PATH[h.split()[1].decode()], body) for h, _, body in heads]}
    print("reuse in percent: the proxy's estimate (sors analyze, which sees every request)")
    for name, make in workloads.items():
        requests, analysis = make(), Analysis(Settings())
        totals, noting = asyncio.run(sampled(requests))
        for number, (api, body) in enumerate(requests, 1):
            analysis.add(Logged(number, api, body))
        true, found = analysis.report(1)["estimated_reuse"], shares(totals)
        cells = (f"{layout} {100 * found[layout]:.1f} ({100 * true[layout]:.1f})" for layout in found)
        print(
            f"{name:33} {'  '.join(cells)}  from {totals['sampled']} of {len(requests)};",
            f"{1e6 * noting / len(requests):.1f} us to note one",
            flush=True,
        )


def analyze(megabytes: int) -> None:
    kinds = [
        payloads.system_prompt(8000),
        payloads.agent_history(60_000),
        payloads.first_seen(4000),
        payloads.documents(5000),
    ]
    for size in (1, megabytes):
        with tempfile.NamedTemporaryFile() as log:
            while log.tell() < size * 10**6:
                log.writelines(body_of(next(kind)) + b"\n" for kind in kinds)
            log.flush()
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            seconds, done = timed(
                lambda: subprocess.run([*harness.SORS, "analyze", log.name, "--json"], capture_output=True, check=True)
            )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(
            f"sors analyze, {size} MB, {json.loads(done.stdout)['requests']} requests:",
            f"{seconds:.1f} s, {cpu:.1f} s of CPU, {after.ru_maxrss / 1000:.0f} MB at most",
        )


def snapshots() -> None:
    for entries, size in ((10, 2000), (1024, 100_000)):
        cache = PromptCache(PromptCacheConfig())
        for request in islice(payloads.system_prompt(size), entries):
            cache.insert(
                {"route": CHAT.path, "body": json.loads(body_of(request))},
                CachedResponse(200, "application/json", harness.ANSWER),
            )
        out, snapshot = timed(cache.snapshot)
        back, _ = timed(lambda c=cache, s=snapshot: c.replace_snapshot(s))
        print(
            f"a snapshot of {len(cache)} entries, {len(snapshot) / 1e6:.2f} MB: export {1000 * out:.1f} ms, import {1000 * back:.1f} ms"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scaling", "memory", "estimate", "analyze", "snapshots"])
    parser.add_argument("--megabytes", type=int, default=1000, help="of the log to analyze")
    parser.add_argument("recordings", nargs="*", type=Path, help="for the estimate, in place of made-up traffic")
    args = parser.parse_args()
    with_arguments = {"analyze": lambda: analyze(args.megabytes), "estimate": lambda: estimate(args.recordings)}
    ({"scaling": scaling, "memory": memory, "snapshots": snapshots} | with_arguments)[args.part]()
