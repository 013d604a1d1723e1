"""The official SDKs, through Sors, to a real engine. Each test has its own handbook, so none warms another's cache."""

import json
import re
import subprocess
import sys

import anthropic
import openai
import pytest

from sors_proxy.apis import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.conftest import until
from tests.engine.conftest import ROOT
from tests.prompts import MANUAL, assistant, clock, handbook, ident, question, system, tools, user

pytestmark = [pytest.mark.engine, pytest.mark.timeout(1200)]  # the first may have to install the engine
OPTIONS = {"model": "smollm2", "max_tokens": 2}


async def usage_of(url, messages, stream=False):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client:
        if not stream:
            return (await client.chat.completions.create(messages=messages, **OPTIONS)).usage
        chunks = await client.chat.completions.create(
            messages=messages, stream=True, stream_options={"include_usage": True}, **OPTIONS
        )
        return [chunk async for chunk in chunks][-1].usage


def cached_share(usage):
    return usage.prompt_tokens_details.cached_tokens / usage.prompt_tokens


@pytest.mark.parametrize(
    ("mode", "template", "first_hit"),
    [
        ("direct", "{}\n\n{}\n\n{}", 1),
        ("tags", "<dynamic>{}</dynamic><static>{}</static><query>{}</query>", 1),
        ("auto", "{}\n\n{}\n\n{}", 2),
    ],
)
async def test_a_timestamp_ahead_of_a_long_document(llama, sors, mode, template, first_hit):
    url, document = llama if mode == "direct" else await sors(vllm_backend=llama), handbook(6400, mode)
    usages = [
        await usage_of(url, [user(template.format(clock(n), document, question(n)))], stream=n % 2)
        for n in range(first_hit + 2)
    ]
    assert usages[0].prompt_tokens > 1500
    assert all(cached_share(u) < 0.1 if mode == "direct" else cached_share(u) > 0.9 for u in usages[first_hit:])


@pytest.mark.parametrize("placement", ["system", "turn"])
async def test_ten_turns_with_a_clock(llama, sors, placement):
    url, manual = await sors(vllm_backend=llama, dynamic_placement=placement), handbook(1200, placement)
    messages, usages = [], []
    for turn in range(10):
        messages.append(user(question(turn)))
        usages.append(await usage_of(url, [system(f"{clock(turn)}\n\n{manual}"), *messages]))
        messages.append(assistant(f"The rules say so; your reference is {ident(turn, 24)}."))
    cached = [usage.prompt_tokens_details.cached_tokens for usage in usages]
    if placement == "system":  # the handbook, on every turn, and none of the history
        assert all(usages[0].prompt_tokens - 60 < count < usages[0].prompt_tokens for count in cached[3:])
    else:  # everything ahead of the user message that held the last clock
        assert all(
            usages[turn - 1].prompt_tokens - 60 < cached[turn] < usages[turn - 1].prompt_tokens for turn in range(3, 10)
        )


async def test_anthropic_sdk(llama, sors, http):
    url, manual = await sors(vllm_backend=llama), handbook(1800, "messages")

    def request(n):
        blocks = [{"type": "text", "text": f"{clock(n)}\n\n{manual}", "cache_control": {"type": "ephemeral"}}]
        return {"system": blocks, "messages": [user(question(n))], **OPTIONS}

    async with anthropic.AsyncAnthropic(base_url=url, api_key="key", max_retries=0) as client:
        usages = [(await client.messages.create(**request(n))).usage for n in range(4)]
        async with client.messages.stream(**request(4)) as stream:
            usages.append((await stream.get_final_message()).usage)
    assert all(usage.cache_read_input_tokens > 9 * usage.input_tokens for usage in usages[3:])
    tokens = (await (await http.get(f"{url}/metrics/json")).json())["tokens"]
    assert tokens["cached"] == sum(usage.cache_read_input_tokens for usage in usages)


async def test_responses_and_completions(llama, sors):
    url, manual = await sors(vllm_backend=llama), handbook(1800, "responses")
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client:

        def respond(n, **options):
            return client.responses.create(
                model="smollm2",
                instructions=f"{clock(n)}\n\n{manual}",
                input=question(n),
                max_output_tokens=2,
                **options,
            )

        usages = [(await respond(n)).usage for n in range(4)]
        usages.append([event async for event in await respond(4, stream=True)][-1].response.usage)
        assert all(usage.input_tokens_details.cached_tokens > 0.9 * usage.input_tokens for usage in usages[3:])
        for n in range(2):
            completion = await client.completions.create(
                prompt=f"<dynamic>{clock(n)}</dynamic><static>{manual}</static> Answer:", **OPTIONS
            )
        assert cached_share(completion.usage) > 0.9


async def test_streams_back_to_back_survive_the_engine_closing_its_connections(llama, sors):
    url = await sors(vllm_backend=llama)
    assert all([(await usage_of(url, [user("Hi")], stream=True)).prompt_tokens for _ in range(20)])


@pytest.mark.parametrize(("position", "outcome"), [("before", "reordered"), ("after", "turn_would_help")])
async def test_sors_finds_where_the_template_prints_tools(llama_with_tools, sors, http, position, outcome):
    """Moving a value to the end of a short system text pays only if the long tools are not behind it."""
    url, many = await sors(vllm_backend=llama_with_tools[position]), tools(*(f"action_{n}" for n in range(14)))

    async def send(n):
        messages = [system(f"<env>\ncwd: {ident(n)}\n</env>\n\n{MANUAL[:200]}."), user(f"{n}?")]
        async with http.post(url + CHAT.path, json={"messages": messages, "tools": many, **OPTIONS}) as response:
            return response.headers["X-Sors-Outcome"], (await response.json())["usage"]

    async def found():
        return (await (await http.get(f"{url}/stats")).json())["tools_position"]

    await send(0)
    await until(found)
    assert await found() == {position: 1}
    last_outcome, usage = [await send(n) for n in range(1, 5)][-1]
    share = usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]
    assert last_outcome == outcome and (share > 0.95 if position == "before" else share < 0.05)


def output_of(example, backend):
    words = [sys.executable, ROOT / "examples" / example, "--backend", backend]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_prompt_cache_example(llama):
    assert "All checks passed" in output_of("prompt_cache.py", llama)


def test_the_langchain_example_gains_from_its_rules(llama_with_tools):
    out = output_of("langchain_agent.py", llama_with_tools["after"])
    assert "with 2 rules" in out and float(re.search(r"([\d.]+) times fewer tokens", out)[1]) > 3


async def test_verify_compares_real_replies_to_a_log_of_all_four_apis(llama, run):
    def lead(n):
        return f"{clock(n)}\n\n{MANUAL[:400]}."

    makers = {
        CHAT: lambda n: {"messages": [system(lead(n)), user(question(n))], "stream": True},
        MESSAGES: lambda n: {"system": lead(n), "messages": [user(question(n))], "max_tokens": 900},
        RESPONSES: lambda n: {"instructions": lead(n), "input": question(n)},
        COMPLETIONS: lambda n: {"prompt": f"{lead(n)}\n\nQuestion: {question(n)}\nAnswer:"},
    }
    log = "\n".join(json.dumps({"url": api.path, "body": make(n)}) for api, make in makers.items() for n in range(2))
    words = ("--backend", llama, "--log", "-", "--max-tokens", 4, "--concurrency", 1, "--json")
    status, out, _ = await run("verify", *words, stdin=log.encode())
    report = json.loads(out)
    assert (status, report["sampled"], report["differences"]["answer"]["requests"]) == (0, 4, 4)


async def test_verify_runs_every_move_on_a_real_engine(llama, run):
    status, out, _ = await run(
        "verify", "--backend", llama, "--questions", 8, "--max-tokens", 4, "--concurrency", 1, "--json"
    )
    assert status == 0 and {(m["questions"], m["error"]) for m in json.loads(out)["moves"].values()} == {(8, None)}
