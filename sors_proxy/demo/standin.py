"""A stand-in for an engine. It runs no model: it only models a prefix cache, and reports what that would reuse."""

import orjson
from aiohttp import web

from sors_proxy.insight.rendering import render
from sors_proxy.planner.cost.prefix_cache import PrefixCache

_CHARS_A_TOKEN = 4
_ANSWER = "This is a stand-in engine. It runs no model."


def create_standin() -> web.Application:
    cache = PrefixCache(100_000)

    async def chat(request: web.Request) -> web.Response:
        body = await request.read()
        try:
            prompt = render(body)
        except ValueError as error:
            return web.json_response({"error": {"message": str(error), "type": "invalid_request_error"}}, status=400)
        tokens = prompt.size // _CHARS_A_TOKEN
        details = {"cached_tokens": (prompt.size - cache.compute(prompt.pieces())) // _CHARS_A_TOKEN}
        usage = {
            "prompt_tokens": tokens,
            "completion_tokens": 1,
            "total_tokens": tokens + 1,
            "prompt_tokens_details": details,
        }
        streamed = orjson.loads(body).get("stream")
        choice = {
            "index": 0,
            "delta" if streamed else "message": {"role": "assistant", "content": _ANSWER},
            "finish_reason": "stop",
        }
        kind = "chat.completion.chunk" if streamed else "chat.completion"
        answer = {
            "id": "stand-in",
            "object": kind,
            "created": 0,
            "model": "stand-in",
            "choices": [choice],
            "usage": usage,
        }
        if streamed:
            return web.Response(
                body=b"data: %b\n\ndata: [DONE]\n\n" % orjson.dumps(answer), content_type="text/event-stream"
            )
        return web.json_response(answer)

    async def models(request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": "stand-in", "object": "model"}]})

    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/v1/models", models), web.get("/health", models)])
    return app
