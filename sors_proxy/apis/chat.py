"""OpenAI's `/v1/chat/completions`."""

import msgspec
from msgspec import Raw

from sors_proxy.apis.base import DONE, Api, Count, Envelope, Event, ParsedBody, Usage
from sors_proxy.apis.transcript import Transcript
from sors_proxy.apis.wire import Array, Node

_PROPER_FINISHES = ("stop", "length", "tool_calls", "function_call")
_prompt, _cached, _completion = Count(b"prompt_tokens"), Count(b"cached_tokens"), Count(b"completion_tokens")
_reused, _computed, _predicted = Count(b"cache_n"), Count(b"prompt_n"), Count(b"predicted_n")


class _Body(Envelope, kw_only=True):
    messages: list[Raw]


_decode = msgspec.json.Decoder(_Body).decode


class Chat(Api):
    path = "/v1/chat/completions"

    def parse(self, body: bytes) -> ParsedBody:
        envelope, root = _decode(body), Node(body, body)
        return ParsedBody(
            envelope, (Transcript(b"chat", root, envelope, Array(root, b"messages", envelope.messages), []),)
        )

    def usage(self, head: bytes, tail: bytes) -> Usage | None:
        start = tail.rfind(b'"usage"')
        if (prompt := _prompt(tail, start)) is not None:
            return Usage(prompt, _cached(tail, start), _completion(tail, start) or 0)
        # llama.cpp streams its timings even when no usage was asked for.
        start = tail.rfind(b'"timings"')
        reused, computed = _reused(tail, start), _computed(tail, start)
        return (
            None
            if reused is None or computed is None
            else Usage(reused + computed, reused, _predicted(tail, start) or 0)
        )

    def _finished(self, events: list[Event], streamed: bool, choices: int) -> bool:
        finishes: dict[int, str | None] = {}
        for choice in (choice for event in events for choice in event.get("choices") or ()):
            index = choice.get("index", 0)
            if finishes.get(index) in (None, *_PROPER_FINISHES):
                finishes[index] = choice.get("finish_reason") or finishes.get(index)
        proper = len(finishes) >= max(1, choices) and all(finish in _PROPER_FINISHES for finish in finishes.values())
        return proper and (not streamed or events[-1] is DONE)
