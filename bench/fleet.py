"""Two Sors replicas in front of sglang-router and two engines: does a conversation stay on one engine?

    python bench/fleet.py --router-python ENV/bin/python --redis redis://127.0.0.1:6379

The engines are stand-ins that model a prefix cache.
"""

import argparse
import asyncio
import logging
import random
import re
import secrets
from collections import defaultdict
from contextlib import AsyncExitStack

import harness
from aiohttp import web
from payloads import message

from sors_proxy.apis import Usage
from sors_proxy.client import session
from sors_proxy.demo.probe import probe, serving
from sors_proxy.demo.samples import clock, handbook, question
from sors_proxy.demo.standin import create_standin

CONVERSATIONS, TURNS, LEARNING = 8, 8, 1


def engine(name: str, routes: defaultdict[str, str]) -> web.Application:
    @web.middleware
    async def note(request: web.Request, handler) -> web.StreamResponse:
        if edition := re.search(r"Handbook (\w+)", await request.text()):
            routes[edition[1]] += name
            await asyncio.sleep(random.uniform(0.05, 0.15))  # an idle router would send everything to one engine
        return await handler(request)

    app = create_standin()
    app.middlewares.append(note)
    return app


async def converse(client, bases: list[str], number: int) -> list[Usage]:
    """Each conversation belongs to an application of its own, with a clock at the top of its system prompt."""
    manual, earlier, usages = handbook(4000, secrets.token_hex(4)), [], []
    for turn in range(TURNS):
        await asyncio.sleep(random.uniform(0, 0.1))
        earlier.append(message("user", f"{question(turn)} ({number})"))
        lead = message("system", f"{clock(random.randrange(10**7))}\n\n{manual}")
        usages.append(
            (await probe(client, bases[turn % len(bases)], {"model": "stand-in", "messages": [lead, *earlier]})).usage
        )
        earlier.append(message("assistant", f"See rule {turn}."))
    return usages[LEARNING + 1 :]


def report(routes: dict[str, str], usages: list[Usage]) -> None:
    settled = [set(route[LEARNING:]) for route in routes.values()]
    share = sum(usage.cached for usage in usages) / sum(usage.prompt for usage in usages)
    print(f"  engine by turn: {' '.join(routes.values())}")
    print(
        f"  from turn {LEARNING + 1}, {sum(len(one) == 1 for one in settled)} of {CONVERSATIONS} stayed on one engine"
    )
    print(f"  {len(set().union(*settled))} engines in use; {share:.0%} of later prompt tokens cached")


async def main(args: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        routes = defaultdict(str)
        engines = [await stack.enter_async_context(serving(engine(name, routes))) for name in "AB"]
        router = await stack.enter_async_context(harness.sglang_router(args.router_python, engines))
        replicas = [await stack.enter_async_context(harness.sors(router.url, REDIS_URL=args.redis)) for _ in range(2)]
        client = await stack.enter_async_context(session())
        await asyncio.sleep(3)  # for the router to register both engines
        for title, bases in (("the router alone", [router.url]), ("through two replicas", [r.url for r in replicas])):
            print(title)
            routes.clear()
            results = await asyncio.gather(*(converse(client, bases, number) for number in range(CONVERSATIONS)))
            report(routes, [usage for usages in results for usage in usages])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--router-python", required=True, help="the Python of an environment that has sglang-router")
    parser.add_argument("--redis", required=True, metavar="URL")
    logging.getLogger("aiohttp.server").disabled = True  # the router probes each engine for gRPC
    asyncio.run(main(parser.parse_args()))
