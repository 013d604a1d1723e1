"""`sors demo`: the real proxy in front of a stand-in engine, or a real one."""

import argparse
import asyncio
import secrets
import sys
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import Any

import aiohttp
import orjson

from sors_proxy.apis import CHAT
from sors_proxy.cli.terminal import Progress
from sors_proxy.client import add_engine_options, fetch_json, first_model, how_to_count_reuse, session
from sors_proxy.demo import samples
from sors_proxy.demo.probe import Probe, probe, serving
from sors_proxy.demo.standin import create_standin
from sors_proxy.insight.rendering import render
from sors_proxy.planner import Planner
from sors_proxy.rewriter import Rewriter
from sors_proxy.server.runtime.app import PIPELINE, create_app
from sors_proxy.settings import Settings

_LEARNING = 2  # the second request shows that the clock changes, and fills the cache in the new layout


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="URL", help="a real engine; default: a built-in stand-in")
    add_engine_options(parser)
    parser.add_argument("--port", default="0", help="for the proxy and its dashboard; default: a free one")
    parser.add_argument(
        "--keep",
        action=argparse.BooleanOptionalAction,
        default=sys.stdout.isatty(),
        help="keep the dashboard up until Ctrl-C; the default in a terminal",
    )


def run(args: argparse.Namespace) -> int:
    with suppress(KeyboardInterrupt):
        asyncio.run(_demo(args))
    return 0


async def _demo(args: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        backend = args.backend or await stack.enter_async_context(serving(create_standin()))
        rules, token = Path(stack.enter_context(TemporaryDirectory()), "sors.toml"), secrets.token_urlsafe(24)
        settings = Settings(
            vllm_backend=backend, proxy_port=args.port, rules_file=str(rules), review="true", admin_token=token
        )
        app = create_app(settings)
        proxy = await stack.enter_async_context(serving(app, settings.proxy_port))
        client = await stack.enter_async_context(session(args.api_key))
        model = args.model or await first_model(client, settings.vllm_backend)
        size = 8 if args.backend else 40
        engine = (
            settings.vllm_backend
            if args.backend
            else "a stand-in engine, which runs no model and only models a prefix cache"
        )
        print(f"Sending {size} requests direct, and {size} through Sors, to {engine}.\n", flush=True)
        direct_traffic, traffic = _traffic(model, size), _traffic(model, size)
        direct = await _send(client, settings.vllm_backend, direct_traffic)
        proxied = await _send(client, proxy, traffic)

        rewriter = Rewriter(settings)
        forwarded = [rewriter.rewrite(CHAT, orjson.dumps(request))[1] for request in traffic]
        _show("One prompt as the application sends it:", orjson.dumps(traffic[-1]))
        _show("The same prompt as Sors forwards it:", forwarded[-1])
        _compare(direct, proxied, real=bool(args.backend))
        if not any(one.usage and one.usage.cached is not None for one in proxied):
            print(await how_to_count_reuse(client, settings.vllm_backend))
        if not args.backend:  # a real engine may take no tools
            await _send(client, proxy, list(samples.agent_requests(model)))
            await _show_proposals(proxy, token)
        ending = "Ctrl-C stops it" if args.keep else "stopping now; --keep keeps it up"
        print(f"\nDashboard and review: {proxy}/sors/#token={token}  ({ending})", flush=True)
        for day in count(1) if args.keep else ():
            await _rules_change(app[PIPELINE].planning.rewriter.planner)
            if not args.backend:  # so that the measured gain appears
                await _send(client, proxy, list(samples.agent_requests(model, day)))


async def _show_proposals(proxy: str, token: str) -> None:
    async with session(token) as client:
        applications = (await fetch_json(client, f"{proxy}/sors/proposals"))["applications"]
    gain = max((one["gain"] for one in applications), key=lambda gain: gain["proposed"] / gain["accepted"])
    print(
        f"\nA second application, an agent with tools, gets {gain['accepted']:.1f}x less prefill, and could get "
        f"{gain['proposed']:.1f}x\nwith moves that Sors makes only once you have accepted them. Try that in the review."
    )


async def _rules_change(planner: Planner) -> None:
    """Returns a moment later, when the proxy has begun to count afresh."""
    before = planner.rules
    while planner.rules == before:  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    await asyncio.sleep(1)


def _traffic(model: str, size: int) -> list[dict[str, Any]]:
    handbook = samples.handbook(5000, secrets.token_hex(3))
    return [
        {
            "model": model,
            "messages": [
                {"role": "system", "content": f"{samples.clock(number)}\n\n{handbook}"},
                {"role": "user", "content": samples.question(number)},
            ],
        }
        for number in range(size)
    ]


async def _send(client: aiohttp.ClientSession, base: str, traffic: list[dict[str, Any]]) -> list[Probe]:
    progress, probes = Progress(), []
    for number, request in enumerate(traffic, 1):
        progress.show(f"request {number} of {len(traffic)} to {base}")
        probes.append(await probe(client, base, request))
    progress.clear()
    return probes


def _show(title: str, body: bytes) -> None:
    print(title)
    for role, text in render(body).segments:
        paragraphs = text.split("\n\n")
        if len(paragraphs) > 4:
            kept = [p for p in paragraphs if p.startswith(("Handbook", "Current time"))]
            left_out = f"[... {len(text) - sum(map(len, kept)):,} more characters that never change ...]"
            paragraphs = [line for p in kept for line in ([p, left_out] if p.startswith("Handbook") else [p])]
        for index, paragraph in enumerate(paragraphs):
            mark = "   <-- changes" if paragraph.startswith("Current time") else ""
            print(f"  {role if index == 0 else '':7}| {shorten(paragraph, 70, placeholder=' ...')}{mark}")
    print()


def _compare(direct: list[Probe], proxied: list[Probe], real: bool) -> None:
    def reused(probes: list[Probe]) -> str:
        usages = [p.usage for p in probes if p.usage and p.usage.cached is not None]
        return f"{sum(u.cached or 0 for u in usages) / sum(u.prompt for u in usages):.1%}" if usages else "unknown"

    # Reuse covers every request, as on the dashboard.
    print(f"{'':34}{'direct':>10}{'with Sors':>12}")
    print(f"{'Prompt tokens reused' + ('' if real else ' (modelled)'):34}{reused(direct):>10}{reused(proxied):>12}")
    if real:
        before, after = (1000 * median(p.first_token for p in probes[_LEARNING:]) for probes in (direct, proxied))
        print(f"{'Time to first token (median)':34}{before:>7.0f} ms{after:>9.0f} ms   {before / after:.1f}x")
        print(f"That median is from request {_LEARNING + 1} on, once Sors has learned the prompt.")
