"""The snapshot format. What a release has exported, every later release must import."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Annotated, Literal

import msgspec

from sors_proxy.cache.entries import CachedResponse, CorsHeaders, Entry, ImportReport, Printable, PromptCacheConfig
from sors_proxy.cache.key import canonical_request
from sors_proxy.errors import ValidationError

FORMAT_VERSION = 1

_DIGEST = re.compile(r"[0-9a-f]{64}")
_Millis = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _Response(msgspec.Struct):
    status: Literal[200]
    content_type: Printable
    body: str
    encoding: Literal["utf-8", "base64"] = "utf-8"


class _Entry(msgspec.Struct, omit_defaults=True):
    key: str
    owner: str
    request: msgspec.Raw
    response: _Response
    stored_at_unix_ms: _Millis
    expires_at_unix_ms: _Millis
    lru_rank: int
    cors_headers: CorsHeaders = ()


class _Header(msgspec.Struct):
    format_version: int


class _Snapshot(_Header):
    entries: list[_Entry]


def dump(entries: list[Entry]) -> bytes:
    """From the live entries, the least recently used first."""
    rows = [
        _Entry(
            e.key,
            e.owner,
            msgspec.Raw(e.request),
            _dump_response(e.response),
            e.stored_at_unix_ms,
            e.expires_at_unix_ms,
            rank,
            e.cors_headers,
        )
        for rank, e in enumerate(entries)
    ]
    return msgspec.json.encode(_Snapshot(FORMAT_VERSION, sorted(rows, key=lambda row: (row.key, row.owner))))


def load(snapshot: bytes, config: PromptCacheConfig, now_ms: int) -> tuple[list[Entry], ImportReport]:
    """Validate all of it. Returns the entries to keep, the least recently used first."""
    rows = _rows(snapshot.removeprefix(b"\xef\xbb\xbf"))
    ranked: dict[int, Entry] = {}
    identities = set()
    for index, row in enumerate(rows):
        try:
            entry = _entry(row)
            if (row.owner, row.key) in identities:
                raise ValidationError("key: an earlier entry has the same owner and key")
            if row.lru_rank in ranked:
                raise ValidationError(f"lru_rank: an earlier entry has the rank {row.lru_rank}")
            if not 0 <= row.lru_rank < len(rows):
                raise ValidationError(
                    f"lru_rank: ranks must run from 0 to {len(rows) - 1} without a gap, and this is {row.lru_rank}"
                )
        except ValidationError as error:
            raise ValidationError(f"entries[{index}].{error}") from None
        identities.add((row.owner, row.key))
        ranked[row.lru_rank] = entry
    live = [entry for _, entry in sorted(ranked.items()) if entry.expires_at_unix_ms > now_ms]
    kept, room = list[Entry](), config.max_bytes
    for entry in reversed([entry for entry in live if entry.size <= config.max_bytes]):
        room -= entry.size
        if room < 0 or len(kept) == config.capacity:
            break
        kept.append(entry)
    return kept[::-1], ImportReport(len(kept), len(rows) - len(live), len(live) - len(kept))


def _rows(snapshot: bytes) -> list[_Entry]:
    try:
        version = msgspec.json.decode(snapshot, type=_Header).format_version
        if version != FORMAT_VERSION:
            raise ValueError(f"format_version is {version}, and this release reads version {FORMAT_VERSION}")
        return msgspec.json.decode(snapshot, type=_Snapshot).entries
    except (ValueError, RecursionError) as error:
        raise ValidationError(f"not a snapshot in UTF-8 JSON: {error}") from None


def _entry(row: _Entry) -> Entry:
    for name, value in (("key", row.key), ("owner", row.owner)):
        if not _DIGEST.fullmatch(value):
            raise ValidationError(f"{name}: it must be 64 lowercase hex digits")
    request = canonical_request(bytes(row.request))
    if sha256(request).hexdigest() != row.key:
        raise ValidationError("key: it is not the digest of the entry's request")
    if row.stored_at_unix_ms >= row.expires_at_unix_ms:
        raise ValidationError("stored_at_unix_ms: it must be before expires_at_unix_ms")
    try:
        body = (
            b64decode(row.response.body, validate=True)
            if row.response.encoding == "base64"
            else row.response.body.encode()
        )
    except ValueError:
        raise ValidationError("response.body: it is not base64") from None
    response = CachedResponse(row.response.status, row.response.content_type, body)
    return Entry(row.owner, row.key, request, response, row.stored_at_unix_ms, row.expires_at_unix_ms, row.cors_headers)


def _dump_response(response: CachedResponse) -> _Response:
    try:
        return _Response(200, response.content_type, response.body.decode())
    except UnicodeDecodeError:
        return _Response(200, response.content_type, b64encode(response.body).decode(), "base64")
