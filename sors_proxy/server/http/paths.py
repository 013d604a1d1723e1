"""Which request targets are refused."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from sors_proxy.server.http.failures import Failure

_READING_METHODS = ("GET", "HEAD", "OPTIONS")


class _Reading(NamedTuple):
    path: str
    steps_back: bool  # it has a `..`
    climbs: bool  # above its root


@lru_cache(maxsize=64)
def _resolve(raw_path: str) -> _Reading:
    """The path as the most lenient server behind Sors would read it."""
    decoded = unquote(unquote(unquote(raw_path))).lower()
    segments: list[str] = []
    steps_back = climbs = False
    for segment in re.split(r"[/\\]", decoded):
        name = re.split(r"[;?#\0]", segment)[0].strip()
        if name == "..":
            steps_back, climbs = True, climbs or not segments
            del segments[-1:]
        elif name not in ("", "."):
            segments.append(name)
    return _Reading("".join(f"/{name}" for name in segments) + "/", steps_back, climbs)


class PathRules:
    def __init__(self, allowed: Iterable[str], blocked: Iterable[str], backend_has_prefix: bool) -> None:
        self._allowed = tuple(_resolve(path).path for path in allowed)
        self._blocked = tuple(_resolve(path).path for path in blocked)
        self._confined = backend_has_prefix

    def blocks(self, raw_path: str) -> bool:
        return _resolve(raw_path).path.startswith(self._blocked)

    def refusal(self, method: str, raw_path: str) -> Failure | None:
        if self.blocks(raw_path):
            return Failure(403, "blocked_path", "This path is listed in BLOCKED_PATHS. To open it, list the others.")
        if self._confined and _resolve(raw_path).climbs:
            return Failure(403, "blocked_path", "This path leaves the prefix of VLLM_BACKEND.")
        if method not in _READING_METHODS and not self._allows(raw_path):
            message = "This path takes only GET, HEAD and OPTIONS. To open it, set ALLOWED_PATHS=default,THIS_PATH."
            return Failure(403, "blocked_path", message)
        return None

    def _allows(self, raw_path: str) -> bool:
        """Strict and lenient servers must both read it as an allowed path."""
        if "/" in self._allowed:
            return True
        return f"{raw_path.lower()}/".startswith(self._allowed) and not _resolve(raw_path).steps_back
