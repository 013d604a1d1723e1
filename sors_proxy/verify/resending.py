"""Sends a request again, for one short, repeatable answer, with no effect beyond it."""

from time import perf_counter
from typing import Any, NamedTuple

import aiohttp
import orjson

from sors_proxy.apis import CHAT, RESPONSES, Api, Usage
from sors_proxy.apis.base import Envelope
from sors_proxy.apis.ollama import OllamaChat
from sors_proxy.client import check, session
from sors_proxy.errors import SorsError, ValidationError
from sors_proxy.verify.replies import Reply, read_reply

Request = dict[str, Any]

_TRIAL_TOKENS = 256
_LEFT_OUT = (
    *("stream", "stream_options", "n", "best_of"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens", "n_predict"),
    *("store", "background", "mcp_servers", "keep_alive"),
)
# An engine may itself run a tool of any other type, such as a web search or an MCP server.
_RUN_BY_THE_CLIENT = (None, "function", "custom", "namespace")


class Answer(NamedTuple):
    status: int
    reply: Reply
    usage: Usage | None = None


def is_held_by_engine(envelope: Envelope) -> bool:
    """The engine may have forgotten the earlier part, and sending it again could add to a user's conversation."""
    return bool(envelope.previous_response_id or envelope.conversation or envelope.session_params)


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


async def resend(client: aiohttp.ClientSession, backend: str, api: Api, request: Request) -> Answer:
    # Should the address be a Sors, each version still arrives as it is.
    async with client.post(backend + api.path, json=request, headers={"X-Sors-Reorder": "off"}) as response:
        body = await response.read()
        try:
            await check(response)
            return Answer(response.status, read_reply(api, orjson.loads(body)), api.usage(body, body))
        except SorsError as error:  # one prompt that is too long should not end a run
            return Answer(response.status, Reply(refusal=str(error)))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SorsError(f"{response.url} did not answer in the form of that API") from None


async def try_out(backend: str, key: str, api: Api, body: bytes, cache_salt: str) -> dict[str, Any]:
    """A one-token answer goes first: it times the prefill on any API, and tells what the cache held."""
    if is_held_by_engine(api.parse(body).envelope):
        raise ValidationError("This request continues a conversation that the engine holds, so it is not sent again.")
    salt = {"cache_salt": cache_salt} if cache_salt else {}
    short, full = (for_resending(api, body, tokens) | salt for tokens in (1, _TRIAL_TOKENS))
    try:
        async with session(key) as client:
            began = perf_counter()
            first = await resend(client, backend, api, short)
            seconds = perf_counter() - began
            answer = await resend(client, backend, api, full)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:  # the last is for a key that fits in no header
        raise SorsError(f"Sors got no answer from the engine ({type(error).__name__}).") from None
    is_timed = not first.reply.refusal and short.get("max_tokens", 1) == 1  # and not a whole budget of thinking
    return answer.reply._asdict() | {
        "needs_key": answer.status in (401, 403),
        "prompt_tokens": first.usage and first.usage.prompt,
        "cached_tokens": first.usage and first.usage.cached,
        "first_token_seconds": seconds if is_timed else None,
    }
