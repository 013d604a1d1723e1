"""Reads a log of requests in bounded memory: JSON Lines or a JSON array, plain or gzipped."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from sors_proxy.apis import API_BY_PATH, CHAT, COMPLETIONS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES, Api
from sors_proxy.errors import ValidationError

_BOM = b"\xef\xbb\xbf"
_READ = 1 << 20
# A string, possibly cut off by the end of what has been read, or a bracket.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|(\\?\Z))|[\[\]{}]', re.DOTALL)
_SPANS_LINES = re.compile(rb'\s*(?:\[\s*[{\]]|\{[ \t]*\r?\n\s*")')
_ANTHROPIC_ONLY = re.compile(rb'"(?:tool_use_id|input_schema)"\s*:')


class Logged(NamedTuple):
    line: int
    api: Api
    body: bytes


class Skipped(NamedTuple):
    line: int
    cause: str


class _Record(msgspec.Struct):
    """A request body, or a line of a recording or a batch file that wraps one."""

    url: Any = None
    body: Raw = Raw()
    params: Raw = Raw()  # Anthropic's batches
    messages: Raw = Raw()
    prompt: Raw = Raw()
    input: Raw = Raw()
    system: Raw = Raw()
    options: Raw = Raw()


_decode = msgspec.json.Decoder(_Record).decode


def read_log(file: "io.BufferedReader[Any]", most_bytes: int) -> Iterator[Logged | Skipped]:
    stream = io.BufferedReader(gzip.GzipFile(fileobj=file), _READ) if file.peek(2)[:2] == b"\x1f\x8b" else file
    line = 0
    try:
        start = stream.peek(4096)[:4096]
        if b"\0" in start[:4]:
            raise ValidationError("the log is not UTF-8 text: save it as UTF-8 JSON Lines")
        split = _values if _SPANS_LINES.match(start.removeprefix(_BOM)) else _lines
        for line, item in split(stream, most_bytes):
            yield Skipped(line, item) if isinstance(item, str) else _request(line, item)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield Skipped(line + 1, "the gzip file is damaged or cut off here; the rest was not read")


def _lines(stream: "io.BufferedReader[Any]", most_bytes: int) -> Iterator[tuple[int, bytes | str]]:
    number = 0
    while line := stream.readline(most_bytes + 1):
        number += 1
        if len(line) > most_bytes:
            while line and not line.endswith(b"\n"):
                line = stream.readline(_READ)
            yield number, "larger than MAX_REQUEST_BYTES"
        elif line := line.removeprefix(_BOM).strip().removesuffix(b","):
            yield number, line


def _values(stream: "io.BufferedReader[Any]", most_bytes: int) -> Iterator[tuple[int, bytes | str]]:
    """The objects of an array, or objects that are printed over several lines each."""
    held, at, counted, line, depth, start = b"", 0, 0, 1, 0, 0
    while chunk := stream.read(max(_READ, len(held))):
        held += chunk
        for token in _TOKEN.finditer(held, at):
            at = token.start()
            if token[1] is not None:
                break
            first = held[at]
            if first == 0x7B and not depth:
                line, counted, start = line + held.count(b"\n", counted, at), at, at
            at = token.end()
            if first == 0x7B or (first == 0x5B and depth):
                depth += 1
            elif first in b"]}" and depth:
                depth -= 1
                if not depth:
                    yield line, held[start:at]
        else:
            at = len(held)
        keep = start if depth else at
        line += held.count(b"\n", counted, keep)
        held, at, counted, start = held[keep:], at - keep, 0, 0
        if len(held) > most_bytes:
            yield line, "larger than MAX_REQUEST_BYTES, or never closed; the rest was not read"
            return
    if held:
        yield line, "the file ends inside this request"


def _request(line: int, item: bytes) -> Logged | Skipped:
    try:
        record = _decode(item)
        url = record.url
        if (record.body or record.params) and not (record.messages or record.prompt or record.input):
            item = bytes(record.body or record.params)
            item = msgspec.json.decode(item).encode() if item.startswith(b'"') else item
            record = _decode(item)
        else:
            url = None
    except msgspec.ValidationError:
        return Skipped(line, "not a JSON object")
    except (ValueError, RecursionError) as error:
        return Skipped(line, f"not valid JSON ({error})")
    if isinstance(url, str):
        api = API_BY_PATH.get(re.sub(r"^.*?(?=/v1/|/api/(?:chat|generate))|\?.*", "", url))
        return Logged(line, api, item) if api else Skipped(line, "not a request to an API that Sors plans")
    if record.messages and record.options:
        return Logged(line, OLLAMA_CHAT, item)
    if record.prompt and (record.options or record.system):
        return Logged(line, OLLAMA_GENERATE, item)
    if record.messages:
        return Logged(line, MESSAGES if record.system or _ANTHROPIC_ONLY.search(item) else CHAT, item)
    if record.prompt or record.input:
        return Logged(line, RESPONSES if record.input else COMPLETIONS, item)
    return Skipped(line, "no messages, prompt or input")
