"""Asks the engine whether a model's chat template prints tools ahead of the system text."""

import asyncio
from collections.abc import Mapping
from typing import Any

import aiohttp
import orjson
from multidict import CIMultiDict

from sors_proxy.server.http.engine import Engine
from sors_proxy.server.http.failures import Failure

_PATIENCE = 30.0
_SYSTEM_MARK, _TOOL_MARK = "heliotrope", "quillwort"  # words that no template prints of itself
_SAMPLE = {
    "messages": [{"role": "system", "content": _SYSTEM_MARK}, {"role": "user", "content": "Hi"}],
    "tools": [
        {
            "type": "function",
            "function": {
                "name": _TOOL_MARK,
                "description": "A tool.",
                "parameters": {"type": "object", "properties": {}},
            },
        }
    ],
}


async def prints_tools_first(engine: Engine, model: str, credentials: Mapping[str, str]) -> bool | None:
    """None if the engine cannot say. No model is run."""

    async def ask(path: str, body: Mapping[str, Any], key: str) -> Any:
        headers = CIMultiDict({**credentials, "Content-Type": "application/json"})
        async with await engine.send(
            "POST", engine.url(path, ""), headers, orjson.dumps({"model": model, **body})
        ) as answer:
            reply = orjson.loads(await answer.read()) if answer.status == 200 else None
        return reply.get(key) if isinstance(reply, dict) else None

    try:
        async with asyncio.timeout(_PATIENCE):
            prompt = await ask("/apply-template", _SAMPLE, "prompt")  # llama.cpp
            if prompt is None and (tokens := await ask("/tokenize", _SAMPLE, "tokens")):
                text = await ask("/detokenize", {"tokens": tokens}, "prompt")  # vLLM
                prompt = text or await ask("/detokenize", {"tokens": tokens}, "text")  # SGLang
    except (Failure, TimeoutError, aiohttp.ClientError, ValueError):
        return None
    if not isinstance(prompt, str) or _SYSTEM_MARK not in prompt or _TOOL_MARK not in prompt:
        return None
    return prompt.index(_TOOL_MARK) < prompt.index(_SYSTEM_MARK)
