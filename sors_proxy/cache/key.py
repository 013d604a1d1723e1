"""What identifies an entry: the digest of the effective request, and its owner."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec
from multidict import CIMultiDict, MultiMapping, istr

from sors_proxy.errors import ValidationError

Request = Mapping[str, Any] | bytes

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "cookie")
_CREDENTIALS = sorted(map(istr, CREDENTIAL_HEADERS))  # quicker to look up
KEY_HEADERS = (
    "x-sors-reorder",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "openai-organization",
    "openai-project",
    "origin",
)

# Under these keys, key order reaches the model: through the chat template, or as the order in which it must write.
_ORDERED = frozenset({
    "tools", "functions", "response_format", "format", "output_format", "output_config", "schema", "json_schema",
    "guided_json", "structured_outputs", "structural_tag", "ebnf", "chat_template_kwargs", "documents",
})  # fmt: skip
# And under these, when they hold an object: a tool's arguments, or its result.
_ORDERED_OBJECT = frozenset({"arguments", "input", "output", "content"})
# Python's spelling of a float is fixed. A JSON library's may change, and stored keys must outlive that.
_decode = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(_finite(text))).decode


def _finite(text: str) -> str:
    spelled = repr(float(text))
    return text if "inf" in spelled else spelled


def canonical_request(request: Request) -> bytes:
    """`route`, `query`, `headers` and `body` as canonical JSON."""
    try:
        fields = _decode(request if isinstance(request, bytes) else msgspec.json.encode(dict(request)))
        if not isinstance(fields, dict) or not isinstance(fields.get("route"), str) or "body" not in fields:
            raise ValueError("it must be an object with a route and a body")
        if unknown := fields.keys() - {"route", "query", "headers", "body"}:
            raise ValueError(f"it has the unknown field {min(unknown)!r}")
        return msgspec.json.encode(_sorted({"query": "", "headers": {}} | fields))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValidationError(f"request: {error}") from None


def digest_request(request: Request) -> str:
    """The cache key of `{"route": ..., "body": ...}`, which may also have a `query` and `headers`."""
    return sha256(canonical_request(request)).hexdigest()


def owner_of(headers: Mapping[str, str]) -> str:
    """A hash of the caller's credentials. Callers with none share one owner."""
    return owner_from(credentials_in(CIMultiDict(headers)))


def credentials_in(headers: MultiMapping[str]) -> list[tuple[str, str]]:
    return [(name, value) for name in _CREDENTIALS if name in headers for value in headers.getall(name)]


def owner_from(credentials: list[tuple[str, str]]) -> str:
    lines = "".join([f"{name}:{value}\n" for name, value in credentials])
    return sha256(lines.encode(errors="surrogatepass")).hexdigest()


def _sorted(value: Any) -> Any:
    if type(value) is list:
        return [_sorted(item) if type(item) in (dict, list) else item for item in value]
    result = {}
    for key in sorted(value):
        item = value[key]
        if key not in _ORDERED and (type(item) is list or (type(item) is dict and key not in _ORDERED_OBJECT)):
            item = _sorted(item)
        result[key] = item
    return result
