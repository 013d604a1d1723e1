"""What needs no socket: planning time by size, the planner's memory, `sors analyze`, and snapshots."""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from itertools import islice

import harness
import payloads
import psutil
from payloads import message

from sors_proxy import CachedResponse, PromptCache, PromptCacheConfig, Settings
from sors_proxy.apis import CHAT
from sors_proxy.demo.samples import clock
from sors_proxy.rewriter import Rewriter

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
            seconds, done = timed(
                lambda: subprocess.run([*harness.SORS, "analyze", log.name, "--json"], capture_output=True, check=True)
            )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
        print(
            f"sors analyze, {size} MB, {json.loads(done.stdout)['requests']} requests: {seconds:.1f} s, {peak:.0f} MB at most"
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
    parser.add_argument("part", choices=["scaling", "memory", "analyze", "snapshots"])
    parser.add_argument("--megabytes", type=int, default=1000, help="of the log to analyze")
    args = parser.parse_args()
    {"scaling": scaling, "memory": memory, "analyze": lambda: analyze(args.megabytes), "snapshots": snapshots}[
        args.part
    ]()
