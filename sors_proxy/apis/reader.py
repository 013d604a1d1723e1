"""Reads a request as the engine will, so that nothing is moved to a place that the model does not see.

When a request overflows the model's context, Ollama drops its oldest messages in silence, but for system messages.
"""

from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

from sors_proxy.apis.base import Api, ParsedBody
from sors_proxy.apis.chat import Chat, ChatOnOllama

_LEAST_CONTEXT = 2048  # tokens: the smallest default that Ollama has had
_TEMPLATE_TOKENS = 256  # for the words that a chat template adds
# Words take at least two of these for a token. Any other byte may be a token of its own, as a digit often is.
_CHEAP_BYTES = f"{ascii_lowercase} ".encode()
_CHAT_ON_OLLAMA = ChatOnOllama()


def context_asked_for(loading: Mapping[str, Any]) -> int:
    """0 if the request leaves it to the engine."""
    size = loading["options"].get("num_ctx") if loading else None
    return int(size) if isinstance(size, int | float) else 0


class Reader:
    """Offline it knows only what a request itself says. The server tells it what it learns of the engine."""

    def __init__(self) -> None:
        self.may_be_ollama = False
        self.contexts: dict[tuple[str, int], int] = {}  # the real size, by model and the size asked for

    def parse(self, api: Api, body: bytes) -> ParsedBody:
        parsed = (_CHAT_ON_OLLAMA if self.may_be_ollama and type(api) is Chat else api).parse(body)
        if parsed.loading or self.may_be_ollama:
            for prompt in parsed.prompts:
                context = self._context(prompt.model, context_asked_for(parsed.loading))
                if context and _may_overflow(body, context):
                    prompt.stored = True  # so every value stays in its system message
        return parsed

    def _context(self, model: str, asked: int) -> int:
        if not self.may_be_ollama:
            return asked
        # A model may have been trained for less than is asked, and then gets less.
        return self.contexts.get((model, asked)) or min(asked or _LEAST_CONTEXT, _LEAST_CONTEXT)


def _may_overflow(body: bytes, context: int) -> bool:
    room, size = context - _TEMPLATE_TOKENS, len(body)
    return size > room and (size > 2 * room or size + len(body.translate(None, _CHEAP_BYTES)) > 2 * room)
