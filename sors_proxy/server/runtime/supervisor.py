"""Runs several workers on one port, and replaces any that dies."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from sors_proxy.errors import ConfigurationError, SorsError
from sors_proxy.rewriter import rules_of
from sors_proxy.rules_file import parse_rules, read_text
from sors_proxy.server.runtime.process import serve
from sors_proxy.settings import Settings
from sors_proxy.tune.editing import EMPTY_FILE, edit_file

log = logging.getLogger("sors")

_SETTLED = 1.0  # a worker that dies younger than this is not replaced at once


def supervise(settings: Settings, sockets: list[socket.socket], ready: Callable[[], None]) -> int:
    if sys.platform == "win32":
        raise ConfigurationError("PROXY_WORKERS above 1 is not available on Windows: use 1")
    context = multiprocessing.get_context("fork")
    workers: dict[BaseProcess, float] = {}
    stops = 0

    def stop(number: int, frame: object) -> None:
        nonlocal stops
        stops += 1
        for worker in list(workers):
            worker.terminate() if stops == 1 else worker.kill()

    def pass_on(number: int, frame: object) -> None:
        try:
            _copy_rules(settings, rules)
        except ConfigurationError as error:
            log.error("the old rules stay in force: %s", error)
            return
        for pid in [worker.pid for worker in workers if worker.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    with tempfile.TemporaryDirectory(prefix="sors-") as folder:
        # Workers read a copy, so that one which replaces another has the same rules, whatever the file now holds.
        _copy_rules(settings, rules := Path(folder, "rules.toml"))
        own_settings = replace(settings, rules_file=str(rules))
        signal.signal(signal.SIGHUP, pass_on)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)
        ready()
        status, is_replacing = 0, False
        while workers or not stops:
            while len(workers) < settings.proxy_workers and not stops:
                worker = context.Process(target=_work, args=(own_settings, sockets, Path(folder)))
                worker.start()
                workers[worker] = time.monotonic()
                if stops:
                    worker.terminate()
            ended = wait([worker.sentinel for worker in workers])
            for dead in [worker for worker in workers if worker.sentinel in ended]:
                dead.join()
                age = time.monotonic() - workers.pop(dead)
                # A setting is wrong, and would be for the next one too.
                if dead.exitcode == 2 and not stops and not is_replacing:
                    status = 2
                    stop(0, None)
                elif not stops:
                    is_replacing = True
                    log.warning("worker %s ended with status %s; starting another", dead.pid, dead.exitcode)
                    time.sleep(max(0.0, _SETTLED - age))
    return status


def _copy_rules(settings: Settings, copy: Path) -> None:
    path = settings.rules_path
    text = read_text(path) if path is not None and rules_of(settings) else EMPTY_FILE
    parse_rules(text, str(path))
    edit_file(copy, lambda _: text)


def _work(settings: Settings, sockets: list[socket.socket], folder: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until it serves
    try:
        serve(settings, sockets, lambda: None, folder)
    except SorsError as error:
        print(f"sors: {error}", file=sys.stderr)
        sys.exit(2)
