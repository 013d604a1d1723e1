"""What the APIs have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import msgspec
import orjson
from msgspec import Raw

from sors_proxy.apis.wire import Splice
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import fingerprint

Event = dict[str, Any]


class Envelope(msgspec.Struct, gc=False):
    """The top-level fields that Sors reads. Every other field is skipped, and so cannot be changed."""

    # The answer repeats the prompt, indexes into it, continues it, or sees only part of it.
    echo: Any = None
    return_token_ids: Any = None
    return_prompt_text: Any = None
    return_token_offsets: Any = None
    return_prompt_token_ids: Any = None
    return_input_ids_in_sglext: Any = None
    return_hidden_states: Any = None
    truncation_side: Any = None
    n_keep: Any = None
    n_discard: Any = None
    suffix: Any = None
    continue_final_message: Any = None
    prompt_embeds: Any = None
    input_ids: Any = None
    chat_template: Any = None
    documents: Any = None
    # Part of the prompt, or of the answer, lives in the engine.
    previous_response_id: Any = None
    conversation: Any = None
    session_params: Any = None
    kv_transfer_params: Any = None
    # For these, zero is not "off".
    prompt_logprobs: Any = None
    truncate_prompt_tokens: Any = None
    routed_experts_prompt_start: Any = None
    routed_experts_start_len: Any = None

    add_generation_prompt: Any = None
    truncation: Any = None
    background: Any = None
    store: Any = None
    id_slot: Any = None
    model: Any = None
    n: Any = None
    cache_salt: Raw = Raw()
    chat_template_kwargs: Raw = Raw()
    tools: Raw = Raw()


_SWITCHES = Envelope.__struct_fields__.index("prompt_logprobs")
_NUMBERS = Envelope.__struct_fields__.index("add_generation_prompt")
_ALL_UNSET = (None,) * _NUMBERS


def scope_of(api: bytes, envelope: Envelope) -> bytes:
    return fingerprint(b"%b\0%r\0%b\0%b" % (api, envelope.model, envelope.cache_salt, envelope.chat_template_kwargs))


def depends_on_layout(envelope: Envelope) -> bool:
    values = msgspec.structs.astuple(envelope)[:_NUMBERS]
    if values != _ALL_UNSET and (any(values[:_SWITCHES]) or any(value is not None for value in values[_SWITCHES:])):
        return True
    return envelope.add_generation_prompt is False or envelope.truncation not in (None, "disabled")


class EditablePrompt(Prompt, Protocol):
    def tools_splice(self, tools: bytes) -> Splice: ...


class ParsedBody(msgspec.Struct):
    envelope: Envelope
    prompts: Sequence[EditablePrompt]
    loading: dict[str, Any] = {}  # the fields that tell Ollama how to load the model
    loads_or_unloads: bool = False

    @property
    def depends_on_engine_state(self) -> bool:
        e = self.envelope
        stateful = e.previous_response_id or e.conversation or e.session_params or e.kv_transfer_params
        return bool(stateful or e.background or e.store or self.loads_or_unloads) or e.id_slot not in (None, -1)

    @property
    def choices(self) -> int:
        """How many a whole answer has."""
        return (self.envelope.n if isinstance(self.envelope.n, int) else 1) * max(1, len(self.prompts))


class Usage(msgspec.Struct, frozen=True, gc=False):
    prompt: int
    cached: int | None  # None when the engine does not say
    completion: int


class Api(ABC):
    path: str
    takes_batches = False
    stream_type = "event-stream"  # in the Content-Type of a streamed answer

    @abstractmethod
    def parse(self, body: bytes) -> ParsedBody:
        """Raises ValueError or RecursionError for a body that is not such a request."""

    @abstractmethod
    def usage(self, head: bytes, tail: bytes) -> Usage | None:
        """From the first and the last bytes of an answer, streamed or not."""

    @abstractmethod
    def _finished(self, events: list[Event], streamed: bool, choices: int) -> bool: ...

    def finished(self, answer: bytes, streamed: bool, choices: int) -> bool:
        """Whether this is the whole of a successful answer."""
        try:
            events = list(self._events(answer)) if streamed else [orjson.loads(answer)]
            failed = any(e.get("error") or "error" in (e.get("type"), e.get("object")) for e in events)
            return bool(events) and not failed and self._finished(events, streamed, choices)
        except (ValueError, TypeError, AttributeError, KeyError):
            return False

    def _events(self, stream: bytes) -> Iterator[Event]:
        return _server_sent_events(stream)

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return orjson.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})


DONE: Event = {"done": True}


def _server_sent_events(stream: bytes) -> Iterator[Event]:
    *events, rest = re.split(rb"\r?\n\r?\n", stream)
    if rest.strip():
        raise ValueError("the last event is cut off")
    for event in events:
        lines = event.splitlines()
        if any(line.startswith(b"error") or line.replace(b" ", b"") == b"event:error" for line in lines):
            yield {"type": "error"}
        elif data := b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip():
            yield DONE if data == b"[DONE]" else orjson.loads(data)
