"""Appends incoming requests to a file, from a thread of its own. No header is written, so no credential is."""

import logging
import os
import queue
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from sors_proxy.errors import ConfigurationError

log = logging.getLogger("sors")

FORMAT_VERSION = 1
_MOST_WAITING = 64 << 20  # bytes; past it, requests go unrecorded rather than wait for the disk
_LINE_BREAKS = bytes.maketrans(b"\r\n", b"  ")  # in valid JSON they can only be white space


class Recorder:
    def __init__(self, path: str, most_bytes: int) -> None:
        try:
            full_path = os.path.expanduser(path)
            # A pipe that Sors itself could read would never break.
            access = os.O_RDWR if os.path.isfile(full_path) or not os.path.exists(full_path) else os.O_WRONLY
            self._file = os.open(full_path, access | os.O_APPEND | os.O_CREAT, 0o600)
            if stat.S_ISREG(os.fstat(self._file).st_mode):
                os.chmod(full_path, 0o600)
        except OSError as error:
            raise ConfigurationError(f"RECORD_FILE={path!r} cannot be written: {error.strerror}") from None
        self._most_bytes = most_bytes
        self._queued = self._written = 0  # each is changed by one thread only
        self._stopped = False
        self._queue: queue.SimpleQueue[tuple[float, str, bytes] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="sors-recorder", daemon=True)
        self._thread.start()

    def record(self, route: str, body: bytes) -> None:
        if not self._stopped and self._queued - self._written < _MOST_WAITING:
            self._queued += len(body)
            self._queue.put((time.time(), route, body))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(5)

    def _write_all(self) -> None:
        while item := self._queue.get():
            if not self._stopped:
                self._write(*item)
            self._written += len(item[2])
        os.close(self._file)

    def _write(self, when: float, route: str, body: bytes) -> None:
        try:
            msgspec.json.decode(body, type=msgspec.Raw)
        except (ValueError, RecursionError):
            return
        head = b'{"format_version":%d,"time":%.3f,"url":"%b","body":' % (FORMAT_VERSION, when, route.encode())
        line = b"".join([head, body.translate(_LINE_BREAKS), b"}\n"])
        try:
            with _alone_with(self._file):
                self._append(line)
        except OSError as error:
            self._stopped = True
            log.warning("recording to RECORD_FILE has stopped: %s", error)

    def _append(self, line: bytes) -> None:
        status = os.fstat(self._file)
        if status.st_size and stat.S_ISREG(status.st_mode):
            os.lseek(self._file, -1, os.SEEK_END)
            if os.read(self._file, 1) != b"\n":  # an earlier run, or another worker, died amid a line
                line = b"\n" + line
        if status.st_size + len(line) > self._most_bytes:
            raise OSError("it has reached RECORD_MAX_BYTES")
        if os.write(self._file, line) < len(line):
            raise OSError("the disk is full")


@contextmanager
def _alone_with(file: int) -> Iterator[None]:
    """So that a line which another worker is writing is not taken for a broken one."""
    if sys.platform == "win32":  # it has no workers
        yield
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
