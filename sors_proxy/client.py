"""How the commands talk to an engine, or to a running Sors."""

import argparse
import os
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
    listing = await fetch_json(client, f"{backend}/v1/models")
    try:
        return str(listing["data"][0]["id"])
    except (LookupError, TypeError):
        raise SorsError(f"{backend} lists no model; name one with --model") from None
