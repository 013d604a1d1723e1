"""Two Sors replicas in front of sglang-router and two engines: does a conversation stay on one engine?

    python bench/fleet.py --router-python ENV/bin/python --redis redis://127.0.0.1:6379

The engines are stand-ins that model a prefix cache.
"""

import argparse
import asyncio
import secrets
from collections import defaultdict
from contextlib import AsyncExitStack

import harness
from aiohttp import web
from payloads import message

from sors_proxy.cli.engine_client import session
from sors_proxy.demo.probe import probe, serving
from sors_proxy.demo.samples import clock, handbook, question
from sors_proxy.demo.standin import create_standin

CONVERSATIONS, TURNS, LEARNING = 8, 8, 2


def engine(name: str, served_by: list[str]) -> web.Application:
    async def note(request: web.Request, response: web.StreamResponse) -> None:
        if request.method == "POST":
            served_by.append(name)

    app = create_standin()
    app.on_response_prepare.append(note)
    return app


async def converse(client, bases: list[str], served_by: list[str]) -> None:
    """Each conversation belongs to an application of its own, with a clock at the top of its system prompt."""
    manuals = [handbook(4000, secrets.token_hex(4)) for _ in range(CONVERSATIONS)]
    routes, cached, prompt = defaultdict(str), 0, 0
    for turn in range(TURNS):
        earlier = [
            m for n in range(turn) for m in (message("user", question(n)), message("assistant", f"See rule {n}."))
        ]
        for number, manual in enumerate(manuals):
            lead = message("system", f"{clock(turn * CONVERSATIONS + number)}\n\n{manual}")
            request = {"model": "stand-in", "messages": [lead, *earlier, message("user", question(turn))]}
            usage = (await probe(client, bases[(turn + number) % len(bases)], request)).usage
            routes[number] += served_by[-1]
            if turn > LEARNING:
                cached, prompt = cached + usage.cached, prompt + usage.prompt
    stayed = sum(len(set(route[LEARNING:])) == 1 for route in routes.values())
    print(f"  engine by turn: {' '.join(routes.values())}")
    print(
        f"  from turn {LEARNING + 1}, {stayed} of {CONVERSATIONS} stayed on one engine; then {cached / prompt:.0%} of tokens cached"
    )


async def main(args: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        served_by = []
        engines = [await stack.enter_async_context(serving(engine(name, served_by))) for name in "AB"]
        router = await stack.enter_async_context(harness.sglang_router(args.router_python, engines))
        replicas = [await stack.enter_async_context(harness.sors(router.url, REDIS_URL=args.redis)) for _ in range(2)]
        client = await stack.enter_async_context(session())
        await asyncio.sleep(3)  # for the router to register both engines
        for title, bases in (("the router alone", [router.url]), ("through two replicas", [r.url for r in replicas])):
            print(title)
            await converse(client, bases, served_by)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--router-python", required=True, help="the Python of an environment that has sglang-router")
    parser.add_argument("--redis", required=True, metavar="URL")
    asyncio.run(main(parser.parse_args()))
