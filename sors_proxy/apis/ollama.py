"""Ollama's own `/api/chat` and `/api/generate`."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import orjson
from msgspec import Raw

from sors_proxy.apis.base import Api, EditablePrompt, Envelope, Event, ParsedBody, Usage
from sors_proxy.apis.completions import RawPrompt
from sors_proxy.apis.transcript import Transcript, text_runs
from sors_proxy.apis.usage import token_counts
from sors_proxy.apis.wire import Array, Node, is_string

_is_zero = re.compile(r"[+-]?0*\.?0+[a-zµ]*").fullmatch  # as a number, or as a duration such as "0s"
_keys_of = msgspec.json.Decoder(dict[str, Raw]).decode


class _Body(Envelope):
    messages: list[Raw] | None = None
    prompt: Raw = Raw()
    system: Raw = Raw()
    raw: Any = None
    template: Any = None
    context: Raw = Raw()
    options: dict[str, Any] | None = None
    keep_alive: Any = None
    shift: Any = None


class _UsualBody(_Body, forbid_unknown_fields=True):
    stream: Raw = Raw()
    format: Raw = Raw()
    think: Raw = Raw()
    images: Raw = Raw()
    truncate: Raw = Raw()


_decode_any, _decode_usual = msgspec.json.Decoder(_Body).decode, msgspec.json.Decoder(_UsualBody).decode


def _decode(body: bytes) -> _Body:
    try:
        return _decode_usual(body)
    except msgspec.ValidationError:
        # Ollama reads keys in any case, so it would obey a `Template` or an `Options` that Sors has not seen.
        if any(key != key.casefold() for key in _keys_of(body)):
            raise
        return _decode_any(body)


class OllamaChat(Api):
    path = "/api/chat"
    stream_type = "ndjson"

    def parse(self, body: bytes) -> ParsedBody:
        envelope = _decode(body)
        prompt, options = self._prompt(Node(body, body), envelope), envelope.options or {}
        unloads = envelope.keep_alive is not None and _is_zero(str(envelope.keep_alive))
        if prompt is None:
            return ParsedBody(envelope, (), loads_or_unloads=True)
        prompt.layout_matters |= "num_keep" in options or _places_images(prompt)
        loading = {"options": options, "keep_alive": envelope.keep_alive, "shift": envelope.shift}
        return ParsedBody(envelope, (prompt,), loading, bool(unloads))

    def _prompt(self, root: Node, envelope: _Body) -> EditablePrompt | None:
        if not envelope.messages:
            return None
        return Transcript(b"ollama chat", root, envelope, Array(root, b"messages", envelope.messages), [])

    def usage(self, head: bytes, tail: bytes) -> Usage | None:
        counts = token_counts(tail, max(tail.rfind(b'"total_duration"'), tail.rfind(b'"done_reason"')))
        if b"prompt_eval_count" not in counts:
            return None
        cached = counts.get(b"prompt_eval_cached_count")
        return Usage(
            int(counts[b"prompt_eval_count"]), int(cached) if cached else None, int(counts.get(b"eval_count", 0))
        )

    def _events(self, stream: bytes) -> Iterator[Event]:
        return map(orjson.loads, stream.splitlines())

    def _finished(self, events: list[Event], streamed: bool, choices: int) -> bool:
        # An answer that repeats itself just ends, with no error and `done: false`.
        return events[-1].get("done") is True and events[-1].get("done_reason") in ("stop", "length")

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return orjson.dumps({"error": message})


class OllamaGenerate(OllamaChat):
    path = "/api/generate"

    def _prompt(self, root: Node, envelope: _Body) -> EditablePrompt | None:
        if not is_string(envelope.prompt) or len(envelope.prompt) == len('""'):
            return None
        prompt: EditablePrompt
        if envelope.raw:
            prompt = RawPrompt(root.member(b"prompt", envelope.prompt), envelope)
        else:
            system = [run for run in text_runs(root, b"system", envelope.system) if run[0].raw]  # "" means none
            prompt = Transcript(b"ollama generate", root, envelope, Array(root, b"messages", ()), system)
            prompt.add_user_string(text_runs(root, b"prompt", envelope.prompt))
        prompt.layout_matters |= bool(envelope.template) or bytes(envelope.context) not in (b"", b"null", b"[]")
        return prompt


def _places_images(prompt: EditablePrompt) -> bool:
    """Ollama puts an image where the text has `[img]`."""
    newest = prompt.turn(prompt.turn_count - 1).texts if prompt.turn_count else ()
    return any(b"[img" in text.raw for text in newest)
