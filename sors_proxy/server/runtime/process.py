"""One serving process: its sockets, its event loop and its shutdown."""

import asyncio
import errno
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from sors_proxy.errors import SorsError
from sors_proxy.planner.safety.wording import prepare_word_lists
from sors_proxy.server.http import open_files
from sors_proxy.server.runtime import allocator
from sors_proxy.server.runtime.app import PIPELINE, WORKERS_FOLDER, create_app, on_hangup
from sors_proxy.settings import Settings

_BACKLOG = 4096


def listen(host: str, port: int) -> list[socket.socket]:
    """On every address of the host: `localhost` often has two."""
    sockets: list[socket.socket] = []
    try:
        for family, address in dict.fromkeys((info[0], info[4][0]) for info in socket.getaddrinfo(host, port)):
            chosen = sockets[0].getsockname()[1] if sockets else port
            try:
                sockets.append(socket.create_server((address, chosen), family=family, backlog=_BACKLOG))
            except OSError as error:
                if (
                    not (sockets or (family == socket.AF_INET6 and host == "localhost"))
                    or error.errno == errno.EADDRINUSE
                ):
                    raise
    except OSError as error:
        cause = "no such host" if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0).lower()
        raise SorsError(f"cannot listen on {host} port {port}: {cause}. Set PROXY_HOST or PROXY_PORT.") from None
    return sockets


def serve(
    settings: Settings, sockets: list[socket.socket], ready: Callable[[], None], workers_folder: Path | None = None
) -> None:
    allocator.keep_freed_memory()
    open_files.raise_limit()
    if settings.enable_auto_detect:
        prepare_word_lists()
    sys.setswitchinterval(0.0005)  # while a thread plans a long text, the event loop waits this long at each wake-up
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(settings, sockets, ready, workers_folder))


async def _serve(
    settings: Settings, sockets: list[socket.socket], ready: Callable[[], None], workers_folder: Path | None
) -> None:
    app, stop = create_app(settings), asyncio.Event()
    if workers_folder is not None:
        app[WORKERS_FOLDER] = workers_folder
    for number in (signal.SIGTERM, signal.SIGINT):
        _on_signal(number, stop.set)
    if sys.platform != "win32":
        _on_signal(signal.SIGHUP, partial(on_hangup, app))
    # Draining is done below, while the port still answers /health. aiohttp's own wait would only add to it.
    runner = web.AppRunner(app, shutdown_timeout=0.5)
    await runner.setup()
    _watch_open_files(runner.server)
    try:
        for listener in sockets:
            await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        # What exists now lives as long as the process, and a request's objects die by reference count.
        gc.freeze()
        gc.set_threshold(100_000)
        ready()
        await _until(stop, orphaned_from=os.getppid() if workers_folder else None)
        stop.clear()
        draining = asyncio.create_task(
            app[PIPELINE].exchanges.drain(settings.shutdown_timeout, partial(_is_writing, runner))
        )
        # A second signal cuts the wait short. Workers ignore it: Ctrl-C reaches them directly and through their parent.
        second_signal = asyncio.create_task((asyncio.Event() if workers_folder else stop).wait())
        await asyncio.wait([draining, second_signal], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await runner.cleanup()


def _watch_open_files(server: Any) -> None:
    """aiohttp has no signal for a new connection."""
    connection_made = server.connection_made

    def watched(handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        open_files.note(transport.get_extra_info("socket").fileno())
        connection_made(handler, transport)

    server.connection_made = watched


def _on_signal(number: int, callback: Callable[[], None]) -> None:
    """Not `add_signal_handler`, which Windows lacks."""
    loop = asyncio.get_running_loop()
    signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(callback))


def _is_writing(runner: web.AppRunner) -> bool:
    """A slow client may still be owed the end of an answer whose handler has returned."""
    connections = runner.server.connections if runner.server else []
    return any(one.transport and one.transport.get_write_buffer_size() for one in connections)


async def _until(stop: asyncio.Event, orphaned_from: int | None) -> None:
    while not stop.is_set() and orphaned_from in (None, os.getppid()):
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await stop.wait()
