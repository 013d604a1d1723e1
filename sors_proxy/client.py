"""How the commands talk to an engine, or to a running Sors."""

import argparse
import os
from contextlib import suppress
from typing import Any

import aiohttp
import orjson

from sors_proxy.errors import SorsError

_SILENCE = aiohttp.ClientTimeout(sock_connect=10, sock_read=600)


def add_engine_options(parser: argparse.ArgumentParser, default_model: str = "the first that the engine lists") -> None:
    parser.add_argument("--model", help=f"default: {default_model}")
    parser.add_argument("--api-key", default=os.environ.get("VLLM_API_KEY", ""), help="default: $VLLM_API_KEY")


def session(token: str = "") -> aiohttp.ClientSession:
    # llama.cpp closes connections that it has promised to keep.
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return aiohttp.ClientSession(headers=headers, timeout=_SILENCE, connector=aiohttp.TCPConnector(force_close=True))


async def check(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        text = await response.text(errors="replace")
        try:
            text = orjson.loads(text)["error"]["message"]
        except (ValueError, KeyError, TypeError):
            text = text[:300]
        raise SorsError(f"{response.url} answered {response.status}: {text}")


async def fetch_json(client: aiohttp.ClientSession, url: str, body: object = None) -> Any:
    async with client.request("GET" if body is None else "POST", url, json=body) as response:
        await check(response)
        try:
            return orjson.loads(await response.read())
        except ValueError:
            raise SorsError(f"{url} did not answer with JSON") from None


async def first_model(client: aiohttp.ClientSession, backend: str) -> str:
    listing, on_ollama = await fetch_json(client, f"{backend}/v1/models"), await _is_ollama(client, backend)
    with suppress(LookupError, TypeError):
        for model in listing["data"]:
            # Ollama lists its embedding models too, and the newest first.
            about = await fetch_json(client, f"{backend}/api/show", {"model": model["id"]}) if on_ollama else {}
            if "completion" in about.get("capabilities", ["completion"]):
                return str(model["id"])
    raise SorsError(f"{backend} lists no model that writes text; name one with --model")


async def _is_ollama(client: aiohttp.ClientSession, backend: str) -> bool:
    with suppress(SorsError, TypeError):
        return "version" in await fetch_json(client, f"{backend}/api/version")
    return False


async def how_to_count_reuse(client: aiohttp.ClientSession, backend: str) -> str:
    if await _is_ollama(client, backend):
        return "For cached tokens, use Ollama 0.33.3 or newer."
    return "For cached tokens, start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report."
