"""One small module an API: body to prompt and back, token usage, and whether an answer finished."""

from sors_proxy.apis.base import Api, ParsedBody, Usage
from sors_proxy.apis.chat import Chat
from sors_proxy.apis.completions import Completions
from sors_proxy.apis.messages import Messages
from sors_proxy.apis.ollama import OllamaChat, OllamaGenerate
from sors_proxy.apis.responses import Responses

CHAT, COMPLETIONS, MESSAGES, RESPONSES = Chat(), Completions(), Messages(), Responses()
OLLAMA_CHAT, OLLAMA_GENERATE = OllamaChat(), OllamaGenerate()
_V1: tuple[Api, ...] = (CHAT, COMPLETIONS, MESSAGES, RESPONSES)
APIS = (*_V1, OLLAMA_CHAT, OLLAMA_GENERATE)

# People forget the `/v1` in a base URL, or give it to an SDK that adds its own.
API_BY_PATH = {prefix + api.path.removeprefix("/v1"): api for api in _V1 for prefix in ("/v1", "", "/v1/v1")}
API_BY_PATH |= {api.path: api for api in APIS}

__all__ = [
    "APIS", "API_BY_PATH", "CHAT", "COMPLETIONS", "MESSAGES", "OLLAMA_CHAT", "OLLAMA_GENERATE", "RESPONSES", "Api",
    "ParsedBody", "Usage",
]  # fmt: skip
