"""Tunes glibc's allocator.

By default it hands each large body back to the kernel, and faults it in again for the next.
"""

import ctypes
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_libc = ctypes.CDLL(None) if sys.platform == "linux" and platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    if _libc is not None:
        _libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    if _libc is not None:
        _libc.malloc_trim(0)
