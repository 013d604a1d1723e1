"""CPU a request, as a multiple of the floor's. Linux only.

Proxies take turns in short rounds, and the median of the rounds' ratios is given, so that drift cancels out.
nginx is measured if it is on PATH; sglang-router and LiteLLM if their Python is given.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import harness
import payloads
import uvloop
from harness import Backend, Proxy, free_port, load, running

KB = 1024
OLLAMA = "on /api/chat"
CORE = [
    ("2 KB system prompt", payloads.system_prompt, 2 * KB),
    ("32 KB system prompt", payloads.system_prompt, 32 * KB),
    ("512 KB agent history", payloads.agent_history, 512 * KB),
]
FEATURES = [
    ("/v1/completions", payloads.completions, {}),
    ("/v1/messages", payloads.messages, {}),
    ("/v1/responses", payloads.responses, {}),
    ("tags", payloads.tagged, {}),
    ("a changing list", payloads.changing_list, {}),
    ("nothing to move", payloads.well_laid_out, {}),
    ("first-seen prompts", payloads.first_seen, {}),
    ("many small messages", payloads.small_messages, {}),
    ("turn placement", payloads.small_messages, {"DYNAMIC_PLACEMENT": "turn"}),
    ("document reordering", payloads.documents, {"ENABLE_DOCUMENT_REORDER": "true"}),
    ("response-cache miss", payloads.system_prompt, {"ENABLE_PROMPT_CACHE": "true"}),
    ("passthrough", payloads.passthrough, {}),
]
# Started by root, nginx looks up the group "nobody", which Debian lacks. Any other user's nginx ignores `user`.
NGINX = """daemon off; master_process off; user root; pid {folder}/pid; error_log stderr; events {{}}
http {{ access_log off; client_max_body_size 0; client_body_buffer_size 1m; keepalive_requests 10000000;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  upstream engine {{ server 127.0.0.1:{backend}; keepalive 64; }}
  server {{ listen 127.0.0.1:{port}; location / {{
    proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }} }} }}"""
LITELLM = """model_list: [{{model_name: m, litellm_params: {{model: hosted_vllm/m, api_base: "{backend}/v1", api_key: none}}}}]
litellm_settings: {{telemetry: false}}"""


def floor(backend: Backend):
    port = free_port()
    return running([sys.executable, str(Path(__file__).resolve().with_name("floor.py")), str(port), backend.url], port)


async def versions(
    stack: AsyncExitStack, backend: Backend, args: argparse.Namespace, **settings: str
) -> dict[str, Proxy]:
    paths = {"Sors": {}} | ({"other": {"PYTHONPATH": str(args.beside.resolve())}} if args.beside else {})
    return {
        name: await stack.enter_async_context(harness.sors(backend.url, **settings, **path))
        for name, path in paths.items()
    }


async def peers(stack: AsyncExitStack, backend: Backend, args: argparse.Namespace) -> dict[str, Proxy]:
    folder, found = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
    if nginx := shutil.which("nginx"):
        port = free_port()
        (folder / "nginx.conf").write_text(NGINX.format(folder=folder, backend=backend.port, port=port))
        found["nginx"] = running([nginx, "-e", "stderr", "-c", str(folder / "nginx.conf")], port)
    if args.router_python:
        found["sglang-router"] = harness.sglang_router(args.router_python, [backend.url])
    if args.litellm_python:
        port = free_port()
        (folder / "litellm.yaml").write_text(LITELLM.format(backend=backend.url))
        command = [str(Path(args.litellm_python).with_name("litellm")), "--config", str(folder / "litellm.yaml")]
        offline = {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_TELEMETRY": "False",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MASTER_KEY": "sk-bench",
        }
        found["LiteLLM"] = running([*command, "--host", "127.0.0.1", "--port", str(port)], port, **offline)
    return {name: await stack.enter_async_context(starting) for name, starting in found.items()}


async def compare(proxies: dict[str, Proxy], work, rounds: int) -> str:
    """`work` does one round on a proxy, and returns how many units that was. The first proxy is the floor."""
    costs = {name: [] for name in proxies}
    for _ in range(rounds):
        for name, proxy in proxies.items():
            before = proxy.cpu_seconds()
            units = await work(name, proxy)
            costs[name].append((proxy.cpu_seconds() - before) / units)
    return ratios(costs)


def ratios(costs: dict[str, list[float]]) -> str:
    base = costs.pop("floor")
    cells = (f"{name} {median(c / b for c, b in zip(cost, base, strict=True)):.2f}x" for name, cost in costs.items())
    return f"floor {1e6 * median(base):6.1f} us   " + "   ".join(cells)


def requests_for(name: str, requests: payloads.Requests) -> payloads.Requests:
    return {"hit": payloads.repeated, OLLAMA: payloads.for_ollama}.get(name, iter)(requests)


async def requests_row(proxies: dict[str, Proxy], make, connections: int, args: argparse.Namespace, moved: bool) -> str:
    streams = {name: requests_for(name, make()) for name in proxies}
    expected = {"Sors": b"Outcome: reordered" if moved else b"", OLLAMA: b"Outcome: reordered", "hit": b"Cache: hit"}
    for name, proxy in proxies.items():
        await load(proxy.port, streams[name], 1, 0.5)
    return await compare(
        proxies,
        lambda name, proxy: load(proxy.port, streams[name], connections, args.seconds, expected.get(name, b"")),
        args.rounds,
    )


async def chunks_row(proxies: dict[str, Proxy], backend: Backend, args: argparse.Namespace) -> str:
    """32 streams. Each chunk is sent once the last has arrived, so no two are relayed as one."""
    streams, ticks = [], 400
    events = {False: harness.chunk(harness.token_event("word")), True: harness.chunk(harness.OLLAMA_LINE)}

    def begin(head: bytes, transport: asyncio.Transport) -> None:
        transport.write(harness.STREAM_HEAD + events[head.startswith(b"POST /api/")])
        streams.append(transport)

    async def work(name: str, proxy: Proxy) -> int:
        clients = [await harness.connect(proxy.port) for _ in range(32)]
        event, request = events[name == OLLAMA], requests_for(name, payloads.system_prompt(KB))
        for reader, writer in clients:
            writer.write(next(request))
            await reader.readuntil(event[-5:-2])
        for _ in range(ticks):
            for transport in streams:
                transport.write(event)
            for reader, _ in clients:
                await reader.readuntil(event[-5:-2])
        while streams:
            streams.pop().write(harness.STREAM_END)
        for reader, writer in clients:
            await reader.readuntil(harness.STREAM_END)
            writer.close()
        return ticks * len(clients)

    backend.answer = begin
    async with asyncio.timeout(120):
        row = await compare(proxies, work, 2 * args.rounds)
    backend.answer = harness.answer_at_once
    return row


async def recordings_row(backend: Backend, args: argparse.Namespace) -> str:
    """One request at a time. Each round has new processes, so it pays for all the learning."""
    requests, costs = list(payloads.recorded(args.recordings)), defaultdict(list)
    for _ in range(args.rounds):
        async with AsyncExitStack() as stack:
            proxies = {"floor": await stack.enter_async_context(floor(backend))} | await versions(stack, backend, args)
            before = {name: proxy.cpu_seconds() for name, proxy in proxies.items()}
            for start in range(0, len(requests), 100):
                for proxy in proxies.values():
                    await harness.send_all(proxy.port, requests[start : start + 100])
            for name, proxy in proxies.items():
                costs[name].append((proxy.cpu_seconds() - before[name]) / len(requests))
    return f"{len(requests):,} recorded requests  {ratios(costs)}"


async def main(args: argparse.Namespace) -> None:
    backend = await Backend().start()
    if args.recordings:
        return print(await recordings_row(backend, args))
    async with AsyncExitStack() as stack:
        base = {"floor": await stack.enter_async_context(floor(backend))}
        if "core" in args.parts:
            ours = base | await versions(stack, backend, args)
            ours[OLLAMA] = await stack.enter_async_context(harness.sors(backend.url))
            cached = {"hit": await stack.enter_async_context(harness.sors(backend.url, ENABLE_PROMPT_CACHE="true"))}
            others = {} if args.no_peers else await peers(stack, backend, args)
            for title, make, size in (row for row in CORE if args.only in row[0]):
                for connections in (1, 32):
                    row = await requests_row(
                        ours | cached | others, lambda m=make, s=size: m(s), connections, args, moved=True
                    )
                    print(f"{title:22} {connections:2} conn  {row}", flush=True)
            print(f"{'a chunk of a stream':30} {await chunks_row(ours, backend, args)}", flush=True)
        rules = Path(stack.enter_context(tempfile.TemporaryDirectory()), "sors.toml")
        await asyncio.to_thread(rules.write_text, payloads.RULES)
        ruled = ("a rule", payloads.system_prompt, {"RULES_FILE": str(rules)})
        for title, make, settings in (
            [*FEATURES, ("a learned move", payloads.system_prompt, {}), ruled] if "features" in args.parts else ()
        ):
            for size in (3, 100) if args.only in title else ():
                async with AsyncExitStack() as own:
                    ours = await versions(own, backend, args, **settings)
                    row = await requests_row(base | ours, lambda m=make, s=size: m(s * KB), 8, args, moved=False)
                print(f"{title:22} {size:4} KB  {row}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="replay these from a cold start, and nothing else")
    parser.add_argument("--parts", nargs="+", choices=["core", "features"], default=["core", "features"])
    parser.add_argument("--only", default="", help="rows whose name has this in it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="of one round")
    parser.add_argument("--beside", type=Path, metavar="FOLDER", help="a checkout of another version, to measure too")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--router-python", help="the Python of an environment that has sglang-router")
    parser.add_argument("--litellm-python", help="the Python of an environment that has litellm[proxy]")
    uvloop.run(main(parser.parse_args()))
