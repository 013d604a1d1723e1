"""The limit on open files, which sockets count against."""

import logging
import sys
from contextlib import suppress
from math import inf

log = logging.getLogger("sors")

_SPARE = 4  # the very last descriptors may go to a file or a connection to Redis, which are not watched
_warns_from = inf


def raise_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    global _warns_from
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))
        _warns_from = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE


def note(descriptor: int) -> None:
    """At the limit uvloop drops new clients and tells nobody. A new socket's number tells: it is the lowest free."""
    global _warns_from
    if descriptor >= _warns_from > 0:
        _warns_from = inf
        log.warning("the limit on open files is reached, so new clients are dropped; raise it (ulimit -n)")
