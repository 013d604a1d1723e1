"""What Sors asks the engine: whether it is Ollama, a model's context size, and where a template prints tools.

No request waits for an answer, and no question runs a model.
"""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import aiohttp
import orjson
from aiohttp import hdrs
from multidict import CIMultiDict

from sors_proxy.apis import ParsedBody
from sors_proxy.apis.reader import Reader, context_asked_for
from sors_proxy.server.http.engine import Engine
from sors_proxy.server.http.failures import Failure

ASK_AGAIN_AFTER = 30.0  # seconds
_TIME_LIMIT = 30.0
_MOST_MODELS = 256
_FAULTS = (Failure, TimeoutError, aiohttp.ClientError, LookupError, TypeError, AttributeError)
_CREDENTIALS = (hdrs.AUTHORIZATION, "X-Api-Key", "Api-Key", hdrs.COOKIE)
_OLLAMA_RENDERS = (0, 12)  # an older one may ignore `_debug_render_only`, and run the model
_OLLAMA_COUNTS_REUSE = (0, 33, 3)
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


class ModelUse(NamedTuple):
    """How a request uses a model, without its body."""

    model: str
    has_tools: bool
    loading: Mapping[str, Any]
    served_as: str | None = None  # if the engine has it under another name

    @classmethod
    def of(cls, parsed: ParsedBody | None) -> "ModelUse | None":
        if parsed is None or not parsed.prompts or parsed.loads_or_unloads:
            return None
        return cls(parsed.prompts[0].model, bool(parsed.prompts[0].tools), parsed.loading)


class EngineFacts:
    def __init__(self, engine: Engine, reader: Reader, tools_first: dict[str, bool] | None) -> None:
        """It writes what it learns into the `reader`, and into `tools_first` unless that is not wanted."""
        self._engine, self._reader, self._tools_first = engine, reader, tools_first
        reader.may_be_ollama = True
        self.ollama: tuple[int, ...] = ()  # its version, once the engine has said that it is Ollama
        self._due: dict[tuple[str, bool, int], float] = {}
        self._asking: set[asyncio.Task[None]] = set()

    @property
    def may_be_ollama(self) -> bool:
        return self._reader.may_be_ollama

    @property
    def kind(self) -> str:
        return "ollama" if self.ollama else "unknown" if self.may_be_ollama else "other"

    @property
    def hides_reuse(self) -> bool:
        """Such an Ollama has no count of cached tokens, yet reports 0 on `/v1/responses`."""
        return () < self.ollama < _OLLAMA_COUNTS_REUSE

    def notice(self, use: ModelUse, headers: Mapping[str, str]) -> None:
        """After the engine has accepted a request, whose key is then good for the questions too."""
        if not self.may_be_ollama and not self._wants_tools(use):
            return
        key, now = (use.model, use.has_tools, context_asked_for(use.loading)), monotonic()
        if now < self._due.get(key, 0) or len(self._asking) >= _MOST_MODELS:
            return
        if len(self._due) >= _MOST_MODELS:
            self._due.clear()
        self._due[key] = now + ASK_AGAIN_AFTER
        credentials = {str(name): headers[name] for name in _CREDENTIALS if name in headers}
        self._asking.add(task := asyncio.create_task(self.ask(use, credentials)))
        task.add_done_callback(self._asking.discard)

    async def ask(self, use: ModelUse | None, credentials: Mapping[str, str], seconds: float = _TIME_LIMIT) -> None:
        """What fails stays unknown, and is asked again after a later request."""
        with suppress(*_FAULTS):
            async with asyncio.timeout(seconds):
                if self.may_be_ollama:
                    await self._identify(credentials, has_accepted=use is not None)
                # To render with a model that Ollama has not loaded would load it, and push another out.
                if use is None or (self.ollama and not await self._read_context(use, credentials)):
                    return
                if self._tools_first is not None and self._wants_tools(use):
                    prompt = await self._render(use, credentials)
                    if _SYSTEM_MARK in prompt and len(self._tools_first) < _MOST_MODELS:
                        self._tools_first[use.model] = 0 <= prompt.find(_TOOL_MARK) < prompt.find(_SYSTEM_MARK)

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)

    def _wants_tools(self, use: ModelUse) -> bool:
        return use.has_tools and self._tools_first is not None and use.model not in self._tools_first

    async def _identify(self, credentials: Mapping[str, str], has_accepted: bool) -> None:
        status, reply = await self._call("/api/version", credentials)
        if version := re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", str(reply.get("version"))):
            self.ollama = tuple(map(int, version.groups()))
        elif not self.ollama and (status in (200, 404) or (has_accepted and status < 500 and status != 429)):
            self._reader.may_be_ollama = False

    async def _read_context(self, use: ModelUse, credentials: Mapping[str, str]) -> bool:
        """Returns whether the model is loaded."""
        name, contexts = (use.served_as or use.model).lower(), self._reader.contexts
        for loaded in (await self._call("/api/ps", credentials))[1]["models"]:
            if loaded["name"].lower() in (name, f"{name}:latest"):
                if len(contexts) >= _MOST_MODELS:
                    contexts.clear()
                contexts[use.model, context_asked_for(use.loading)] = int(loaded.get("context_length", 0))
                return True
        return False

    async def _render(self, use: ModelUse, credentials: Mapping[str, str]) -> Any:
        async def post(path: str, body: Mapping[str, Any]) -> dict[str, Any]:
            return (await self._call(path, credentials, {"model": use.served_as or use.model, **body}))[1]

        if self.ollama:
            # With other options than the request's, Ollama would load the model again and lose its cache.
            sample = {**_SAMPLE, **use.loading, "stream": False, "_debug_render_only": True}
            reply = await post("/api/chat", sample) if self.ollama >= _OLLAMA_RENDERS else {}
            return reply["_debug_info"]["rendered_template"]
        if prompt := (await post("/apply-template", _SAMPLE)).get("prompt"):  # llama.cpp
            return prompt
        reply = await post("/detokenize", {"tokens": (await post("/tokenize", _SAMPLE))["tokens"]})
        return reply.get("prompt") or reply["text"]  # vLLM, SGLang

    async def _call(self, path: str, credentials: Mapping[str, str], body: Any = None) -> tuple[int, dict[str, Any]]:
        engine, headers = self._engine, CIMultiDict({**credentials, "Content-Type": "application/json"})
        method, data = ("GET", None) if body is None else ("POST", orjson.dumps(body))
        async with await engine.send(method, engine.url(path, ""), headers, data, repeatable=False) as answer:
            with suppress(ValueError):
                if answer.status == 200 and isinstance(reply := orjson.loads(await answer.read()), dict):
                    return answer.status, reply
        return answer.status, {}
