"""One small module an API: body to prompt and back, token usage, and whether an answer finished."""

from sors_proxy.apis.base import Api, ParsedBody, Usage
from sors_proxy.apis.chat import Chat
from sors_proxy.apis.completions import Completions
from sors_proxy.apis.messages import Messages
from sors_proxy.apis.responses import Responses

CHAT, COMPLETIONS, MESSAGES, RESPONSES = Chat(), Completions(), Messages(), Responses()
APIS: tuple[Api, ...] = (CHAT, COMPLETIONS, MESSAGES, RESPONSES)

# People forget the `/v1` in a base URL, or give it to an SDK that adds its own.
API_BY_PATH = {prefix + api.path.removeprefix("/v1"): api for api in APIS for prefix in ("/v1", "", "/v1/v1")}

__all__ = ["APIS", "API_BY_PATH", "CHAT", "COMPLETIONS", "MESSAGES", "RESPONSES", "Api", "ParsedBody", "Usage"]
