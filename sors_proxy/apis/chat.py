"""OpenAI's `/v1/chat/completions`."""

import msgspec
from msgspec import Raw

from sors_proxy.apis.base import DONE, Api, Envelope, Event, ParsedBody, Usage
from sors_proxy.apis.transcript import Item, Runs, Transcript
from sors_proxy.apis.usage import last_usage, token_counts
from sors_proxy.apis.wire import Array, Node

_PROPER_FINISHES = ("stop", "length", "tool_calls", "function_call")


class _Body(Envelope, kw_only=True):
    messages: list[Raw]


_decode = msgspec.json.Decoder(_Body).decode


class Chat(Api):
    path = "/v1/chat/completions"
    _transcript = Transcript

    def parse(self, body: bytes) -> ParsedBody:
        envelope, root = _decode(body), Node(body, body)
        messages = Array(root, b"messages", envelope.messages)
        return ParsedBody(envelope, (self._transcript(b"chat", root, envelope, messages, []),))

    def usage(self, head: bytes, tail: bytes) -> Usage | None:
        counts = token_counts(tail, last_usage(tail))
        if b"prompt_tokens" in counts:
            cached = counts.get(b"cached_tokens")
            return Usage(
                int(counts[b"prompt_tokens"]), int(cached) if cached else None, int(counts.get(b"completion_tokens", 0))
            )
        # llama.cpp streams its timings even when no usage was asked for.
        counts = token_counts(tail, tail.rfind(b'"timings"'))
        if b"cache_n" not in counts:
            return None
        reused, computed, predicted = (int(counts.get(name, 0)) for name in (b"cache_n", b"prompt_n", b"predicted_n"))
        return Usage(reused + computed, reused, predicted)

    def _finished(self, events: list[Event], streamed: bool, choices: int) -> bool:
        finishes: dict[int, str | None] = {}
        for choice in (choice for event in events for choice in event.get("choices") or ()):
            index = choice.get("index", 0)
            if finishes.get(index) in (None, *_PROPER_FINISHES):
                finishes[index] = choice.get("finish_reason") or finishes.get(index)
        proper = len(finishes) >= max(1, choices) and all(finish in _PROPER_FINISHES for finish in finishes.values())
        return proper and (not streamed or events[-1] is DONE)


class _PartsApart(Transcript):
    def _runs(self, node: Node, message: Item) -> Runs:
        return [[part] for run in super()._runs(node, message) for part in run]


class ChatOnOllama(Chat):
    """Ollama makes a message of each text part, and some of its templates print only the first system message."""

    _transcript = _PartsApart
