"""Which request targets are refused."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from sors_proxy.server.http.failures import Failure


def _resolve(raw_path: str) -> tuple[str, bool]:
    """The path as the most lenient server behind Sors would read it, and whether it climbs above its root."""
    decoded = unquote(unquote(unquote(raw_path))).lower()
    segments: list[str] = []
    climbs = False
    for segment in re.split(r"[/\\]", decoded):
        name = re.split(r"[;?#\0]", segment)[0].strip()
        if name == "..":
            climbs |= not segments
            del segments[-1:]
        elif name not in ("", "."):
            segments.append(name)
    return "".join(f"/{name}" for name in segments) + "/", climbs


class PathRules:
    def __init__(self, blocked: Iterable[str], backend_has_prefix: bool) -> None:
        self._blocked = tuple(_resolve(path)[0] for path in blocked)
        self._confined = backend_has_prefix

    def blocks(self, path: str) -> bool:
        return _resolve(path)[0].startswith(self._blocked)

    def check(self, raw_path: str) -> None:
        path, climbs = _resolve(raw_path)
        if path.startswith(self._blocked):
            raise Failure(
                403, "blocked_path", "This path is listed in BLOCKED_PATHS: engines serve it without checking a key."
            )
        if climbs and self._confined:
            raise Failure(403, "blocked_path", "This path leaves the prefix of VLLM_BACKEND.")
