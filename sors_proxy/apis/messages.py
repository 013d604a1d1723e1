"""Anthropic's `/v1/messages`."""

import msgspec
import orjson
from msgspec import Raw

from sors_proxy.apis.base import Api, Envelope, Event, ParsedBody, Usage
from sors_proxy.apis.transcript import Item, Transcript, text_runs, tool_turn
from sors_proxy.apis.usage import last_usage, token_counts
from sors_proxy.apis.wire import Array, Node
from sors_proxy.planner.text.prompt import Turn
from sors_proxy.planner.text.strings import Text

_PROPER_STOPS = ("end_turn", "max_tokens", "stop_sequence", "tool_use")
_ERROR_TYPES = {403: "permission_error", 413: "request_too_large", 503: "overloaded_error", 504: "timeout_error"}


class _Body(Envelope, kw_only=True):
    messages: list[Raw]
    system: Raw = Raw()


_decode = msgspec.json.Decoder(_Body).decode


class _Transcript(Transcript):
    def _read(self, node: Node, message: Item) -> Turn:
        if message.role != "user":
            return super()._read(node, message)
        # Tool results are blocks of a user message.
        others: list[tuple[Node, Item]] = []
        runs = text_runs(node, b"content", message.content, others)
        for block, part in reversed(others):
            if part.type == "tool_result":
                return tool_turn(text_runs(block, b"content", part.content), runs)
        return Turn("user", [Text(run) for run in runs])


class Messages(Api):
    path = "/v1/messages"

    def parse(self, body: bytes) -> ParsedBody:
        envelope, root = _decode(body), Node(body, body)
        messages, system = Array(root, b"messages", envelope.messages), text_runs(root, b"system", envelope.system)
        return ParsedBody(envelope, (_Transcript(b"messages", root, envelope, messages, system),))

    def usage(self, head: bytes, tail: bytes) -> Usage | None:
        counts = token_counts(tail, last_usage(tail))
        if b"cache_read_input_tokens" not in counts:  # in a stream, some engines give these only in the first event
            counts = token_counts(head, head.find(b'"usage"')) | counts
        if b"input_tokens" not in counts:
            return None
        cached = counts.get(b"cache_read_input_tokens")
        prompt = int(counts[b"input_tokens"]) + int(cached or 0) + int(counts.get(b"cache_creation_input_tokens", 0))
        return Usage(prompt, int(cached) if cached else None, int(counts.get(b"output_tokens", 0)))

    def _finished(self, events: list[Event], streamed: bool, choices: int) -> bool:
        if not streamed:
            return events[0].get("stop_reason") in _PROPER_STOPS
        stops = [event["delta"].get("stop_reason") for event in events if event.get("type") == "message_delta"]
        kinds = [event.get("type") for event in events if "type" in event]
        return bool(stops) and stops[-1] in _PROPER_STOPS and kinds[-1] == "message_stop"

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return orjson.dumps({"type": "error", "error": {"type": kind, "message": message}})
