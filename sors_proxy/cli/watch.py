"""`sors tune --backend`: a proxy that forwards untouched, and holds the requests in memory."""

import asyncio
import signal
import sys
from dataclasses import replace

from aiohttp import web

from sors_proxy.apis import API_BY_PATH
from sors_proxy.cli.terminal import Progress
from sors_proxy.server.runtime.app import PIPELINE, create_app
from sors_proxy.server.runtime.process import listen
from sors_proxy.settings import Settings
from sors_proxy.tune.review import has_seen_enough
from sors_proxy.tune.traffic import Traffic


class _Collector:
    """Stands where the recorder would."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic

    def record(self, route: str, body: bytes) -> None:
        self._traffic.add(API_BY_PATH[route], body)


async def watch(settings: Settings, traffic: Traffic, until_enough: bool) -> None:
    """Returns at Ctrl-C or, with `until_enough`, as soon as the busiest application has been seen enough."""
    untouched = replace(
        settings, skip_models=("*",), enable_prompt_cache=False, record_file="", redis_url="", dry_run=False
    )
    app, stop, loop = create_app(untouched), asyncio.Event(), asyncio.get_running_loop()
    app[PIPELINE].recorder = _Collector(traffic)
    sockets = listen(settings.proxy_host, settings.proxy_port)
    runner = web.AppRunner(app, shutdown_timeout=0.5)
    await runner.setup()
    earlier = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(stop.set))
    try:
        for listener in sockets:
            await web.SockSite(runner, listener).start()
        address = f"http://{settings.proxy_host}:{sockets[0].getsockname()[1]}"
        print(
            f"sors tune is listening on {address} and forwarding untouched to {settings.vllm_backend}", file=sys.stderr
        )
        print("Point your application at it, and use it as several users, projects or days would.", file=sys.stderr)
        await _until_stopped(traffic, stop, until_enough)
        await app[PIPELINE].exchanges.drain(settings.shutdown_timeout, lambda: False)
    finally:
        signal.signal(signal.SIGINT, earlier)
        await runner.cleanup()


async def _until_stopped(traffic: Traffic, stop: asyncio.Event, until_enough: bool) -> None:
    progress, counted, enough, status = Progress(), 0, False, ""
    while not stop.is_set() and not (enough and until_enough):
        await asyncio.sleep(0.2)
        if traffic.requests > counted and (clients := traffic.clients()):
            counted, busiest = traffic.requests, clients[0]
            status = f"{counted:,} requests; the busiest application has had {busiest.conversations} conversations"
            if not enough and (enough := has_seen_enough(busiest) and busiest.conversations >= 6):
                progress.clear()
                print("That is enough. Ctrl-C begins the review; more traffic makes it surer.", file=sys.stderr)
        if status:
            progress.show(status)
    progress.clear()
