"""Time to first token and cached tokens on a real engine, direct beside proxied.

    pip install psutil
    python bench/latency.py --backend http://localhost:8000

Each arm of each workload has a clock and a text of its own, so neither warms the cache for the other.
The last columns set Sors' estimate of reuse beside the engine's count.
"""

import argparse
import asyncio
import random
import secrets
import sys
from importlib.util import find_spec
from statistics import median

if find_spec("psutil") is None:
    sys.exit("The benchmarks need psutil: pip install psutil")

import harness
import orjson
import payloads
from payloads import message

from sors_proxy import Settings
from sors_proxy.apis import CHAT
from sors_proxy.client import add_engine_options, first_model, session
from sors_proxy.demo.probe import Probe, probe
from sors_proxy.demo.samples import clock, handbook, question
from sors_proxy.insight.rendering import render
from sors_proxy.planner.cost.prefix_cache import PrefixCache
from sors_proxy.rewriter import Rewriter

CHARS_A_TOKEN = 4.1  # of the handbook, under SmolLM2's tokenizer


def now(text: str, number: int) -> str:
    """Each text has days of its own, since even a clock line fills a cache block."""
    return clock(int(text.split()[1].rstrip("."), 16) % 20_000_000 + number)


def tagged(text: str, number: int, proxied: bool) -> dict:
    form = "<dynamic>{}</dynamic>\n<static>{}</static>\n<query>{}</query>" if proxied else "{}\n\n{}\n\n{}"
    return {"messages": [message("user", form.format(now(text, number), text, question(number)))]}


def clock_in_system(text: str, number: int, proxied: bool) -> dict:
    return {"messages": [message("system", f"{now(text, number)}\n\n{text}"), message("user", question(number))]}


def chat(text: str, number: int, proxied: bool) -> dict:
    turns = [
        (message("user", question(n)), message("assistant", handbook(400, f"reply {n}")[-400:])) for n in range(number)
    ]
    earlier = [one for turn in turns for one in turn]
    return {
        "messages": [
            message("system", f"{now(text, number)}\n\n{text[: len(text) // 3]}"),
            *earlier,
            message("user", question(number)),
        ]
    }


def shuffled_tools(text: str, number: int, proxied: bool) -> dict:
    tools = payloads.tools(max(3, len(text) // 1200))
    request = chat(text, number, proxied)
    request["messages"][0]["content"] = text[:200]
    return request | {"tools": random.Random(number).sample(tools, len(tools)), "tool_choice": "none"}


# Each with its settings, and how many requests pass before the cache can hit.
WORKLOADS = {
    "tagged": (tagged, {}, 1),
    "clock": (clock_in_system, {}, 2),
    "chat": (chat, {}, 2),
    "chat-turn": (chat, {"DYNAMIC_PLACEMENT": "turn"}, 2),
    "tools": (shuffled_tools, {}, 1),
}


def cached(probes: list[Probe]) -> str:
    usages = [one.usage for one in probes if one.usage and one.usage.cached is not None]
    return f"{sum(u.cached for u in usages) / sum(u.prompt for u in usages):.1%}" if usages else "unknown"


def estimated(requests: list[dict], settings: dict[str, str] | None, first: int) -> str:
    cache, bodies = PrefixCache(100_000), [orjson.dumps(request) for request in requests]
    if settings is not None:
        rewriter = Rewriter(Settings.load(settings))
        bodies = [rewriter.rewrite(CHAT, body)[1] for body in bodies]
    prompts = [render(body) for body in bodies]
    computed = [cache.compute(prompt.pieces()) for prompt in prompts]
    return f"{1 - sum(computed[first:]) / sum(prompt.size for prompt in prompts[first:]):.1%}"


async def main(args: argparse.Namespace) -> None:
    backend, summary = Settings(vllm_backend=args.backend).vllm_backend, []
    async with session(args.api_key) as client:
        model = args.model or await first_model(client, backend)
        for name in args.workloads:
            make, settings, first = WORKLOADS[name]
            arms, estimates = [], []
            settings = settings | {"RULES_FILE": "none"}
            async with harness.sors(backend, BACKEND_TIMEOUT="600", **settings) as proxy:
                for base in (backend, proxy.url):
                    text, proxied = handbook(int(args.tokens * CHARS_A_TOKEN), secrets.token_hex(4)), base != backend
                    requests = [
                        {"model": model, **make(text, number, proxied)} for number in range(first + args.requests)
                    ]
                    arms.append([await probe(client, base, request) for request in requests])
                    estimates.append(estimated(requests, settings if proxied else None, first))
            print(f"\n{name}\n   # {'direct: ms':>12} {'cached':>13} {'Sors: ms':>12} {'cached':>13}  outcome")
            for number, pair in enumerate(zip(*arms, strict=True), 1):
                cells = (
                    f"{1000 * p.first_token:12.0f} {f'{p.usage.cached}/{p.usage.prompt}' if p.usage else '?':>13}"
                    for p in pair
                )
                print(f"{number:4}", *cells, f" {pair[1].outcome}", flush=True)
            direct, through = (arm[first:] for arm in arms)
            before, after = (1000 * median(p.first_token for p in arm) for arm in (direct, through))
            shares = f"{cached(direct):>8} {cached(through):>8} {estimates[0]:>8} {estimates[1]:>8}"
            summary.append(f"{name:10} {first + 1:5} {before:10.0f} {after:8.0f} {before / after:6.1f}x {shares}")
    print(f"\n{'':16} {'median first token, ms':>27} {'cached tokens':>17} {'estimate':>17}")
    print(f"{'':10} {'from':>5} {'direct':>10} {'Sors':>8} {'gain':>7}", *[f"{'direct':>8} {'Sors':>8}"] * 2)
    print("\n".join(summary))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", required=True, metavar="URL")
    add_engine_options(parser)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--tokens", type=int, default=1500, help="of static text, roughly; a chat's system text has a third"
    )
    parser.add_argument("--requests", type=int, default=5, help="measured in each arm, after Sors has learned")
    asyncio.run(main(parser.parse_args()))
