"""The values that every store holds and returns."""

from dataclasses import dataclass
from math import isfinite
from typing import Annotated, Literal, NamedTuple, get_args

import msgspec

from sors_proxy.errors import ConfigurationError

Printable = Annotated[str, msgspec.Meta(pattern=r"\A[ -~]*\Z")]
_CorsName = Literal[
    "Access-Control-Allow-Origin", "Access-Control-Allow-Credentials", "Access-Control-Expose-Headers", "Vary"
]
CORS_HEADERS: tuple[_CorsName, ...] = get_args(_CorsName)
CorsHeaders = tuple[tuple[_CorsName, Printable], ...]


@dataclass(frozen=True)
class PromptCacheConfig:
    capacity: int = 1024
    ttl: float = 300.0  # seconds
    max_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        for name, kinds in (("capacity", (int,)), ("ttl", (int, float)), ("max_bytes", (int,))):
            value = getattr(self, name)
            if type(value) not in kinds or not isfinite(value) or value <= 0:
                raise ConfigurationError(
                    f"{name}={value!r} is not allowed: use a {'' if name == 'ttl' else 'whole '}number above 0"
                )

    @property
    def ttl_ms(self) -> int:
        return max(1, round(self.ttl * 1000))


class CachedResponse(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Entry(NamedTuple):
    owner: str
    key: str
    request: bytes  # canonical JSON
    response: CachedResponse
    stored_at_unix_ms: int
    expires_at_unix_ms: int
    cors_headers: CorsHeaders = ()  # what the engine told the origin that the request names

    @property
    def size(self) -> int:
        return len(self.request) + len(self.response.body)


class Hit(NamedTuple):
    response: CachedResponse
    stored_at_unix_ms: int
    cors_headers: CorsHeaders


class ImportReport(NamedTuple):
    imported_entries: int
    expired_entries: int
    capacity_evictions: int
