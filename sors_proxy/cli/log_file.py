"""Reads a log for a command: with a progress bar, and a word on each line that is skipped."""

import io
import os
import sys
from collections.abc import Iterator

from sors_proxy.cli.terminal import Progress, printable
from sors_proxy.errors import ValidationError
from sors_proxy.insight.logs import Logged, Skipped, read_log

_SKIPS_LISTED = 100
_BAR = 30


class LogFile:
    def __init__(self, path: str, most_bytes: int) -> None:
        """`-` is standard input."""
        self._path, self._most_bytes = path, most_bytes
        self.requests = self.skipped = 0
        self.skips: list[Skipped] = []

    def __iter__(self) -> Iterator[Logged]:
        progress, piped = Progress(), self._path == "-"
        with io.BufferedReader(io.FileIO(0 if piped else self._path, closefd=not piped), 1 << 20) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            try:
                for item in read_log(file, self._most_bytes):
                    if isinstance(item, Skipped):
                        self._skip(item)
                    else:
                        self.requests += 1
                        yield item
                    if progress.is_due():
                        bar = f"[{'#' * (_BAR * file.tell() // size):{_BAR}}] " if size else ""
                        progress.show(f"{bar}{self.requests:,} requests")
            finally:
                progress.clear()
        if not self.requests:
            raise ValidationError(f"{'standard input' if piped else self._path} holds no request")

    def reject(self, item: Logged, cause: str) -> None:
        """The request just given turns out to be none."""
        self.requests -= 1
        self._skip(Skipped(item.line, cause))

    def _skip(self, item: Skipped) -> None:
        self.skipped += 1
        if self.skipped <= _SKIPS_LISTED:
            self.skips.append(item)
            print(f"line {item.line} skipped: {printable(item.cause)}", file=sys.stderr)
