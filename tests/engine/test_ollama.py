"""Ollama's own client and command, through Sors, to a real Ollama. Its log says how many tokens it computed."""

import asyncio
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import ollama
import pytest

from tests.conftest import until
from tests.engine.conftest import ROOT, running
from tests.prompts import assistant, chat, clock, handbook, part, question, system, tools, user
from tests.server.test_ollama import RULES, at_the_desk

pytestmark = [pytest.mark.engine, pytest.mark.timeout(1200)]  # the first may have to install the engine
SCRIPT = ROOT / "scripts" / "ollama.sh"
MODEL, SHORT = "smollm2", {"num_predict": 4, "temperature": 0}
CHAT, V1 = "/api/chat", "/v1/chat/completions"


class Ollama(NamedTuple):
    url: str
    log: Path

    def computed(self):
        return [int(count) for count in re.findall(r"loading cache slot.* remaining=(\d+)", self.log.read_text())]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    log = tmp_path_factory.mktemp("ollama") / "log"
    with running(SCRIPT, "/api/version", log) as url:
        yield Ollama(url, log)


@pytest.fixture
def rendered(http):
    async def rendered(url, request, model=MODEL):
        response = await http.post(url, json=request | {"model": model, "stream": False, "_debug_render_only": True})
        return (await response.json())["_debug_info"]["rendered_template"]

    return rendered


@pytest.mark.parametrize("api", ["chat", "generate"])
async def test_fewer_tokens_are_computed(real, sors, api):
    computed = []
    for url in (real.url, await sors(vllm_backend=real.url)):
        client, manual = ollama.AsyncClient(url), handbook(1000, api + url)
        for n in range(3):
            lead = f"{clock(n)}\n\n{manual}"
            if api == "chat":
                await client.chat(MODEL, [system(lead), user(question(n))], options=SHORT)
            else:
                await client.generate(MODEL, question(n), system=lead, options=SHORT)
        computed.append(real.computed()[-1])
    assert computed[0] > 4 * computed[1]


async def test_a_streamed_answer_and_its_replay(real, sors):
    client = ollama.AsyncClient(await sors(vllm_backend=real.url, enable_prompt_cache=True))
    before = len(real.computed())
    first, second = [
        [line async for line in await client.chat(MODEL, [user("Tell a story.")], stream=True, options=SHORT)]
        for _ in range(2)
    ]
    assert len(first) == 5 and first[-1].done and second == first
    assert len(real.computed()) == before + 1


async def test_a_tool_calls_history_is_reused(real, sors):
    client, manual = ollama.AsyncClient(await sors(vllm_backend=real.url, dynamic_placement="turn")), handbook(500, "t")
    messages = [user("Look up my orders.")]
    for n in range(5):
        lead = system(f"{clock(n)}\n\n{manual}")
        answer = await client.chat(MODEL, [lead, *messages], tools=tools("look_up"), options=SHORT)
        call = {"function": {"name": "look_up", "arguments": {"id": str(n)}}}
        messages += [assistant("") | {"tool_calls": [call]}, {"role": "tool", "content": f"Order {n} is on its way."}]
    assert real.computed()[-1] < answer.prompt_eval_count / 3


@pytest.mark.parametrize("path", [CHAT, V1])
async def test_moved_text_survives_an_overflow(real, sors, rendered, path):
    Path("sors.toml").write_text(RULES)
    url = await sors(vllm_backend=real.url, rules_file="sors.toml") + path

    async def is_moved_once_the_context_is_known():
        return "user\n<c>Ada</c>" in await rendered(url, at_the_desk(path, "word " * 1000))

    await until(is_moved_once_the_context_is_known)
    for said in ("word " * 5000, "1234 " * 1000):
        text = await rendered(url, at_the_desk(path, said))
        assert "Ada" in text and "user\nhi" not in text


async def test_a_line_is_not_moved_into_a_part_that_the_template_drops(real, sors, rendered):
    lead = system([part("<dynamic>CLOCK</dynamic>\n" + "Be brief. " * 10), part("Be kind.")])
    text = await rendered(await sors(vllm_backend=real.url) + V1, chat(lead, user("Hi")), "first-system-only")
    assert "Be brief.\n\nCLOCK" in text and "Be kind." not in text


@pytest.mark.parametrize(("model", "position"), [(MODEL, "after"), ("tools-first", "before")])
async def test_the_probe_leaves_the_cache_alone(real, sors, http, model, position):
    url = await sors(vllm_backend=real.url)

    async def ask():
        options = SHORT | {"num_ctx": 3000}
        await ollama.AsyncClient(url).chat(model, [user("Hi")], tools=tools("look_up"), options=options)

    async def is_unloaded():
        return not (await ollama.AsyncClient(real.url).ps()).models

    async def found():
        return (await (await http.get(f"{url}/stats")).json())["tools_position"]

    # Models that share their weights and options are listed under the name that was loaded first.
    await ollama.AsyncClient(real.url).generate(MODEL, keep_alive=0)
    await until(is_unloaded)
    await ask()
    await until(found)
    await ask()
    assert await found() == {position: 1} and real.computed()[-1] == 1


async def test_ollamas_own_command(real, sors):
    url = await sors(vllm_backend=real.url.removeprefix("http://"))

    async def cli(*words):
        options = {"env": os.environ | {"OLLAMA_HOST": url}, "capture_output": True, "text": True, "input": ""}
        return await asyncio.to_thread(subprocess.run, ["bash", SCRIPT, "cli", *words], timeout=120, **options)

    assert "smollm2:latest" in (await cli("list")).stdout
    await ollama.AsyncClient(real.url).create("brief", from_=MODEL, parameters=SHORT)
    try:
        answer = await cli("run", "brief", "Say hello.")
        assert answer.returncode == 0 and answer.stdout.strip()
        assert "ALLOWED_PATHS" in (await cli("cp", "brief", "other")).stderr
    finally:
        await ollama.AsyncClient(real.url).delete("brief")


@pytest.mark.parametrize(("host", "status"), [("example.test", 403), ("localhost:9000", 200), ("box.local", 200)])
async def test_a_foreign_host_is_refused_as_it_is_direct(real, sors, http, host, status):
    for url in (real.url, await sors(vllm_backend=real.url)):
        assert (await http.get(f"{url}/api/tags", headers={"Host": host})).status == status
        assert (await http.post(url + CHAT, json={"model": MODEL}, headers={"Host": host})).status == status
