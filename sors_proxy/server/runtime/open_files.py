"""The limit on open files, which sockets count against."""

import asyncio
import errno
import logging
import os
import sys
from contextlib import suppress

log = logging.getLogger("sors")


def raise_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))


async def warn_when_exhausted() -> None:
    """uvloop then drops new clients and tells nobody, so the only way to know is to try."""
    while True:
        await asyncio.sleep(0.1)
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                log.warning("the limit on open files is reached, so new clients are dropped; raise it (ulimit -n)")
                return
