"""`sors tune --backend`: a proxy that forwards untouched, and holds the requests in memory."""

import asyncio
import signal
import sys
from dataclasses import replace

from aiohttp import web

from sors_proxy.cli.terminal import Progress
from sors_proxy.server.runtime.app import PIPELINE, create_app
from sors_proxy.server.runtime.process import listen
from sors_proxy.settings import Settings
from sors_proxy.tune.held import Collector

_ENOUGH = 6  # conversations


async def watch(settings: Settings, collector: Collector, until_enough: bool) -> None:
    """Returns at Ctrl-C or, with `until_enough`, as soon as the busiest application has been seen enough."""
    untouched = replace(
        settings,
        skip_models=("*",),
        enable_prompt_cache=False,
        record_file="",
        redis_url="",
        dry_run=False,
        review="false",
    )
    app, stop, loop = create_app(untouched), asyncio.Event(), asyncio.get_running_loop()
    app[PIPELINE].recorder = collector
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
        await _until_stopped(collector, stop, until_enough)
        await app[PIPELINE].exchanges.drain(settings.shutdown_timeout, lambda: False)
    finally:
        signal.signal(signal.SIGINT, earlier)
        await runner.cleanup()


async def _until_stopped(collector: Collector, stop: asyncio.Event, until_enough: bool) -> None:
    progress, counted, enough, status = Progress(), 0, False, ""
    while not stop.is_set() and not (enough and until_enough):
        await asyncio.sleep(0.2)
        if collector.held.latest > counted:
            counted, conversations = collector.held.latest, collector.held.most_conversations()
            status = f"{counted:,} requests; the busiest application has had {conversations} conversations"
            if not enough and (enough := conversations >= _ENOUGH):
                progress.clear()
                print("That is enough. Ctrl-C begins the review; more traffic makes it surer.", file=sys.stderr)
        if status:
            progress.show(status)
    progress.clear()
