"""The floor: bare aiohttp on uvloop, with an orjson load and dump of each body.

usage: floor.py PORT BACKEND_URL
"""

import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web
from yarl import URL


async def create_app(backend: URL) -> web.Application:
    session = aiohttp.ClientSession(backend, connector=aiohttp.TCPConnector(limit=0))

    async def forward(request: web.Request) -> web.StreamResponse:
        body = orjson.dumps(orjson.loads(await request.read()))
        async with session.post(request.rel_url, data=body, headers={"Content-Type": "application/json"}) as answer:
            headers = {"Content-Type": answer.headers["Content-Type"]}
            if answer.content_length is not None:
                return web.Response(status=answer.status, body=await answer.read(), headers=headers)
            response = web.StreamResponse(status=answer.status, headers=headers)
            await response.prepare(request)
            while data := await answer.content.readany():
                await response.write(data)
            return response

    app = web.Application(client_max_size=1 << 27)
    app.add_routes(
        web.post(f"/v1/{name}", forward)
        for name in ("chat/completions", "completions", "messages", "responses", "embeddings")
    )
    return app


if __name__ == "__main__":
    web.run_app(
        create_app(URL(sys.argv[2])),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        loop=uvloop.new_event_loop(),
    )
