"""Makes a logged request fit to be sent again: one short, repeatable answer, with no effect beyond it."""

from typing import Any

import orjson

from sors_proxy.apis import CHAT, RESPONSES, Api
from sors_proxy.apis.ollama import OllamaChat

Request = dict[str, Any]

_LEFT_OUT = (
    *("stream", "stream_options", "n", "best_of"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens", "n_predict"),
    *("store", "background", "mcp_servers", "keep_alive"),
)
# An engine may itself run a tool of any other type, such as a web search or an MCP server.
_RUN_BY_THE_CLIENT = (None, "function", "custom", "namespace")


def for_resending(api: Api, body: bytes, max_tokens: int) -> Request:
    request = {key: value for key, value in orjson.loads(body).items() if key not in _LEFT_OUT}
    if isinstance(api, OllamaChat):
        options = (request.get("options") or {}) | {"num_predict": max_tokens, "temperature": 0}
        return request | {"options": options, "stream": False}
    if api is not CHAT and isinstance(tools := request.get("tools"), list):
        request["tools"] = [tool for tool in tools if isinstance(tool, dict) and tool.get("type") in _RUN_BY_THE_CLIENT]
    # An engine refuses a budget for thinking that is not below the limit, so the answer's tokens come on top of it.
    if isinstance(thinking := request.get("thinking"), dict) and isinstance(thinking.get("budget_tokens"), int):
        max_tokens += thinking["budget_tokens"]
    limit = {"max_output_tokens": max_tokens, "store": False} if api is RESPONSES else {"max_tokens": max_tokens}
    return request | limit | {"temperature": 0}
