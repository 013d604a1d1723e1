"""Starts Sors for the examples beside this file."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SORS = [sys.executable, "-m", "sors_proxy"]


@contextmanager
def sors(backend: str, **settings: str) -> Iterator[str]:
    """Yields its address. As `NAME=value sors --backend URL`, on a free port."""
    environment = os.environ | settings | {"LOG_LEVEL": "info"}
    with subprocess.Popen(
        [*SORS, "--backend", backend, "--port", "0"], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline()
            found = re.search(r"listening on (\S+)", line)
            yield found[1] if found else sys.exit(line)
        finally:
            process.terminate()
