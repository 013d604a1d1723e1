"""OpenAI's `/v1/responses`."""

import msgspec
from msgspec import Raw

from sors_proxy.apis.base import DONE, Api, Envelope, Event, ParsedBody, Usage
from sors_proxy.apis.transcript import Item, Transcript, text_runs, tool_turn
from sors_proxy.apis.usage import last_usage, token_counts
from sors_proxy.apis.wire import Array, Node
from sors_proxy.planner.text.prompt import Turn


class _Body(Envelope, kw_only=True):
    input: list[Raw] | str
    instructions: Raw = Raw()


class _StringInput(msgspec.Struct, gc=False):
    input: Raw


_decode = msgspec.json.Decoder(_Body).decode
_decode_string_input = msgspec.json.Decoder(_StringInput).decode


class _Transcript(Transcript):
    def _read(self, node: Node, message: Item) -> Turn:
        if isinstance(message.type, str) and message.type.endswith("_output"):
            return tool_turn(text_runs(node, b"output", message.output))
        return super()._read(node, message)


class Responses(Api):
    path = "/v1/responses"

    def parse(self, body: bytes) -> ParsedBody:
        envelope, root = _decode(body), Node(body, body)
        items = Array(root, b"input", () if isinstance(envelope.input, str) else envelope.input)
        prompt = _Transcript(
            b"responses", root, envelope, items, text_runs(root, b"instructions", envelope.instructions)
        )
        if isinstance(envelope.input, str):
            prompt.add_user_string(text_runs(root, b"input", _decode_string_input(body).input))
        return ParsedBody(envelope, (prompt,))

    def usage(self, head: bytes, tail: bytes) -> Usage | None:
        counts = token_counts(tail, last_usage(tail))
        if b"input_tokens" not in counts:
            return None
        cached = counts.get(b"cached_tokens")
        return Usage(
            int(counts[b"input_tokens"]), int(cached) if cached else None, int(counts.get(b"output_tokens", 0))
        )

    def _finished(self, events: list[Event], streamed: bool, choices: int) -> bool:
        last = [event for event in events if event is not DONE][-1:]
        if streamed and (not last or last[0].get("type") not in ("response.completed", "response.incomplete")):
            return False
        response = last[0]["response"] if streamed else last[0]
        at_limit = (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
        status = response.get("status")
        return not response.get("error") and (status == "completed" or (status == "incomplete" and at_limit))
