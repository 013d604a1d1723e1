"""Replays a recording against a real engine, direct and through Sors: tokens computed, and time to first token.

    RULES_FILE=sors.toml python bench/replay.py requests.jsonl --backend http://localhost:8000
    python bench/replay.py requests.jsonl.xz --requests 24 --start 'scripts/llama.sh serve {port}'
    python bench/replay.py requests.jsonl --model smollm2 --ollama-log log --start 'scripts/ollama.sh serve {port} log'

Sors takes its settings from the environment. Requests go one at a time, and each asks for one token.
Each arm starts with a cold cache: a running engine gets a new cache_salt, which llama.cpp ignores, so use --start for it.
"""

import argparse
import asyncio
import lzma
import os
import re
import secrets
import shlex
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import islice
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import NamedTuple

import aiohttp
import harness

from sors_proxy import Settings
from sors_proxy.cli import positive
from sors_proxy.client import add_engine_options, check, first_model, how_to_count_reuse, session
from sors_proxy.errors import SorsError
from sors_proxy.insight.logs import Logged, Skipped, read_log
from sors_proxy.verify.resending import for_resending

ARMS = ("direct", "sors")


class Measured(NamedTuple):
    prompt: int
    computed: int
    milliseconds: float


def readable(items: Iterator[Logged | Skipped]) -> Iterator[Logged]:
    for item in items:
        if isinstance(item, Logged):
            yield item
        else:
            print(f"line {item.line} skipped: {item.cause}", file=sys.stderr)


def first_requests(path: Path, count: int | None) -> list[Logged]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
        requests = list(islice(readable(read_log(file, Settings().max_request_bytes)), count))
    if not requests:
        raise SorsError(f"{path} holds no request")
    return requests


def sors_before(engine: str):
    # The harness starts each process in an empty folder, where a relative path would lead nowhere.
    settings = Settings.load(os.environ)
    rules = settings.rules_path if settings.rules_file else None
    return harness.sors(engine, ENABLE_PROMPT_CACHE="false", RULES_FILE=str(rules.resolve()) if rules else "none")


@asynccontextmanager
async def address_of(arm: str, args: argparse.Namespace) -> AsyncIterator[str]:
    async with AsyncExitStack() as stack:
        if args.start:
            port = harness.free_port()
            command = ["env", "--chdir", os.getcwd(), *shlex.split(args.start.replace("{port}", str(port)))]
            url = (await stack.enter_async_context(harness.running(command, port))).url
        else:
            url = Settings(vllm_backend=args.backend).vllm_backend
        if arm == "sors":
            url = (await stack.enter_async_context(sors_before(url))).url
        yield url


def last_reuse(ollama_log: Path) -> int:
    return int(re.findall(r"loading cache slot.* used=(\d+)", ollama_log.read_text())[-1])


async def replay(arm: str, requests: list[Logged], args: argparse.Namespace) -> list[Measured]:
    measured = []
    print(f"\n{arm}\n   # {'prompt':>8} {'computed':>9} {'ms':>8}")
    async with address_of(arm, args) as url, session(args.api_key) as client:
        fields = {"model": args.model or await first_model(client, url), "cache_salt": secrets.token_hex(8)}
        for number, (_, api, body) in enumerate(requests, 1):
            request, began = for_resending(api, body, max_tokens=1) | fields, perf_counter()
            async with client.post(url + api.path, json=request) as response:
                await check(response)
                answer = await response.read()
            milliseconds, usage = 1000 * (perf_counter() - began), api.usage(answer, answer)
            if usage is None:
                raise SorsError("the engine's answer holds no token counts")
            cached = last_reuse(args.ollama_log) if args.ollama_log else usage.cached or 0
            if number == 1 and cached:
                raise SorsError(f"the cache is not cold: {cached} tokens of the first request hit. Use --start")
            measured.append(one := Measured(usage.prompt, usage.prompt - cached, milliseconds))
            outcome = response.headers.get("X-Sors-Outcome", "")
            print(f"{number:4} {one.prompt:8} {one.computed:9} {milliseconds:8.0f}  {outcome}", flush=True)
        if all(one.computed == one.prompt for one in measured):
            print("No cached token was reported.", await how_to_count_reuse(client, url))
    return measured


def summarise(results: dict[str, list[Measured]]) -> None:
    rows = {
        "prompt tokens": lambda arm: sum(one.prompt for one in arm),
        "tokens computed": lambda arm: sum(one.computed for one in arm),
        "first token, median ms": lambda arm: median(one.milliseconds for one in arm),
        "first token, mean ms": lambda arm: mean(one.milliseconds for one in arm),
    }
    print(f"\n{'':24}", *(f"{arm:>9}" for arm in results))
    for title, figure in rows.items():
        values = [figure(arm) for arm in results.values()]
        ratio = f"{values[0] / values[1]:8.2f}x" if len(values) == 2 else ""
        print(f"{title:24}", *(f"{value:9,.0f}" for value in values), ratio)


async def main(args: argparse.Namespace) -> None:
    requests = first_requests(args.recording, args.requests)
    summarise({arm: await replay(arm, requests, args) for arm in ARMS if args.only in (None, arm)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path, help="plain, .gz or .xz")
    engine = parser.add_mutually_exclusive_group(required=True)
    engine.add_argument("--backend", metavar="URL", help="a running vLLM or SGLang")
    engine.add_argument("--start", metavar="COMMAND", help="starts an engine on {port}, anew for each arm")
    add_engine_options(parser)
    parser.add_argument("--ollama-log", type=Path, metavar="FILE", help="where an Ollama before 0.33.3 tells its reuse")
    parser.add_argument("--requests", type=positive, metavar="N", help="only the first N; default: all")
    parser.add_argument("--only", choices=ARMS, help="one arm, to try other settings against a direct run already made")
    try:
        asyncio.run(main(parser.parse_args()))
    except (SorsError, OSError, lzma.LZMAError, aiohttp.ClientError) as error:
        sys.exit(f"replay: {error}")
