"""Ollama's own APIs, and what Sors does because the engine is Ollama. The answers are a real Ollama's."""

import asyncio
import json
from pathlib import Path

import ollama
import pytest
from aiohttp import web

from sors_proxy.server.http import engine_facts
from tests.conftest import DONE, event, exchange_raw, stream, until
from tests.planner.test_apis import captured
from tests.prompts import MANUAL, assistant, chat, clock, clocked, ident, part, system, tools, user

CHAT, GENERATE, V1 = "/api/chat", "/api/generate", "/v1/chat/completions"
ANSWERS = Path(__file__).parents[1] / "fixtures" / "ollama"
RULES = 'format_version = 1\n[[application]]\nname = "desk"\nmatch = "desk"\n[[application.move]]\nfrom = "<c>"\nthrough = "</c>"\nto = "conversation"\n'
DESK = "desk\n<c>Ada</c>\nBe brief."
TAGGED = f"<dynamic>{clock(0)}</dynamic>\n<static>{MANUAL}</static>"
HELLO = chat(user("Hi"))


@pytest.fixture(autouse=True)
def as_ollama(engine):
    engine.ollama = "0.24.0"
    answer_with(engine, "chat-warm")
    Path("sors.toml").write_text(RULES)


def answer_with(engine, name):
    is_stream = "stream" in name
    body = captured(ANSWERS / f"{name}.http")
    engine.replies(body=body, content_type="application/x-ndjson" if is_stream else "application/json")
    return body


@pytest.fixture
def forwarded(engine, http):
    async def forwarded(url, request):
        await (await http.post(url, json=request)).read()
        return [one.json for one in engine.received if b"_debug_render_only" not in one.body][-1]

    return forwarded


@pytest.fixture
def figures(http):
    async def figures(url):
        return await (await http.get(f"{url}/metrics/json")).json()

    return figures


@pytest.mark.parametrize(
    ("path", "make"),
    [
        (CHAT, lambda text: chat(system(text), user("Hi"), options={"seed": 1}, think=False, logprobs=True)),
        (GENERATE, lambda text: {"model": "m", "system": text, "prompt": "Hi", "context": []}),
        (GENERATE, lambda text: {"model": "m", "system": "", "prompt": f"{text}\n\nQuestion: Why?"}),
        (GENERATE, lambda text: {"model": "m", "raw": True, "prompt": f"<|im_start|>system\n{text}<|im_end|>"}),
    ],
)
async def test_tags_are_followed_and_a_clock_is_learned(sors, forwarded, path, make):
    url = await sors() + path
    learned = [await forwarded(url, make(f"{clock(n)}\n\n{MANUAL}")) for n in range(4)][-1]
    assert learned == make(f"{MANUAL}\n\n{clock(3)}")
    assert await forwarded(url, make(TAGGED)) == make(f"{MANUAL}\n\n{clock(0)}")


@pytest.mark.parametrize(
    "fields",
    [
        {"context": [1, 2]}, {"template": "{{ .Prompt }}"}, {"suffix": "end"}, {"options": {"num_keep": 9}},
        {"prompt": "What is [img] of?"}, {"Template": "{{ .Prompt }}"}, {"OPTIONS": {"num_keep": 9}},
    ],
)  # fmt: skip
async def test_nothing_moves_where_position_matters(sors, forwarded, fields):
    url = await sors() + GENERATE
    for n in range(4):
        request = {"model": "m", "system": f"{clock(n)}\n\n{MANUAL}", "prompt": "Hi", **fields}
        assert await forwarded(url, request) == request


async def test_each_line_of_a_stream_is_relayed_before_the_next_exists(sors, engine):
    first, *rest = captured(ANSWERS / "chat-stream.http").splitlines(keepends=True)
    gate = asyncio.Event()
    engine.answer = lambda request: stream(request, first, gate, *rest)
    lines = await ollama.AsyncClient(await sors(enable_prompt_cache=True)).chat("m", [user("Hi")], stream=True)
    assert (await anext(lines)).message.content == "Ref"
    gate.set()
    assert [line async for line in lines][-1].done


@pytest.mark.parametrize(
    ("name", "again"),
    [
        *((name, "hit") for name in ("chat-warm", "chat-stream", "chat-tool-call", "chat-tool-call-stream")),
        *((name, "hit") for name in ("generate-warm", "generate-stream")),
        *((name, "miss") for name in ("chat-no-done", "chat-stream-no-done", "error-mid-stream")),
        *((name, "miss") for name in ("load-only", "unload", "debug-render")),
    ],
)
async def test_only_a_finished_answer_is_replayed(sors, engine, http, figures, name, again):
    body, url = answer_with(engine, name), await sors(enable_prompt_cache=True)
    path, request = (GENERATE, {"model": "m", "prompt": "Hi"}) if "generate" in name else (CHAT, HELLO)
    first, second = [await http.post(url + path, json=request) for _ in range(2)]
    assert (second.headers["X-Sors-Cache"], await second.read()) == (again, body)
    assert second.content_type == first.content_type
    last, counted = json.loads(body.splitlines()[-1]), await figures(url)
    assert counted["tokens"]["prompt"] == last.get("prompt_eval_count", 0)
    assert counted["tokens"]["completion"] == last.get("eval_count", 0)
    assert {row["route"] for row in counted["by_route"]} == {path}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {}), (CHAT, {"messages": []}), (CHAT, {"messages": None}), (GENERATE, {"prompt": ""}),
        *((CHAT, HELLO | {"keep_alive": zero}) for zero in (0, 0.0, "0", "0s", "0m")),
    ],
)  # fmt: skip
async def test_a_request_that_loads_or_unloads_always_reaches_the_engine(sors, engine, http, path, fields):
    url = await sors(enable_prompt_cache=True) + path
    results = [(await http.post(url, json={"model": "m"} | fields)).headers["X-Sors-Cache"] for _ in range(2)]
    assert results == ["bypass"] * 2 and len(engine.received) == 2


async def test_reuse_is_the_engines_count_only_where_it_has_one(sors, engine, http, figures):
    answer_with(engine, "v1-responses-warm")
    url = await sors()
    await http.post(f"{url}/v1/responses", json={"model": "m", "input": "Hi"})
    old = await figures(url)
    assert (old["engine"], old["tokens"]["prompt"], old["tokens"]["reported"]) == ("ollama", 36, 0)

    engine.ollama = "0.33.3"
    answer = json.loads(captured(ANSWERS / "chat-warm.http")) | {"prompt_eval_cached_count": 30}
    engine.replies(text=json.dumps(answer))
    url = await sors()
    await http.post(url + CHAT, json=HELLO)
    assert [(await figures(url))["tokens"][name] for name in ("prompt", "reported", "cached")] == [36, 36, 30]


async def test_routes_that_change_ollama_are_closed_in_its_own_words(sors, engine, http):
    url = await sors(max_request_bytes=100)
    client = ollama.AsyncClient(url)
    for call in (client.pull("m"), client.push("m"), client.delete("m"), client.copy("m", "n"), client.create("m")):
        with pytest.raises(ollama.ResponseError, match=r"^This path .* set ALLOWED_PATHS=default,"):
            await call
    with pytest.raises(ollama.ResponseError, match=r"^The request body .* MAX_REQUEST_BYTES"):
        await client.chat("m", [user(MANUAL)])
    assert (await http.get(f"{url}/api/experimental/model-recommendations")).status == 403
    assert not engine.received
    for line in ("HEAD /", "GET /api/tags", "POST /api/show", "POST /api/embed", "POST /api/embeddings"):
        assert b" 200 " in await exchange_raw(url, f"{line} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())


def at_the_desk(path, said, **fields):
    messages = [user("hi"), assistant(said), user("bye")]
    if path == "/v1/messages":
        return chat(*messages, system=DESK, **fields)
    if path == "/v1/responses":
        return {"model": "m", "instructions": DESK, "input": messages, **fields}
    return chat(system(DESK), *messages, **fields)


def left_the_system_text(request):
    return any("Ada" in one["content"] for one in request.get("messages") or request["input"] if one["role"] == "user")


@pytest.mark.parametrize("path", [CHAT, V1, "/v1/messages", "/v1/responses"])
async def test_a_value_leaves_the_system_text_only_while_the_request_fits(sors, engine, forwarded, path):
    url, engine.context = await sors(rules_file="sors.toml") + path, 8192

    async def leaves(said):
        return left_the_system_text(await forwarded(url, at_the_desk(path, said)))

    assert not await leaves("word " * 2000)  # the context's size is not yet known
    await until(lambda: leaves("word " * 2000))
    assert not await leaves("word " * 9000) and not await leaves("12345" * 2000)


async def test_the_context_is_what_ollama_gave_and_not_what_was_asked_for(sors, engine, forwarded):
    url = await sors(rules_file="sors.toml")

    async def leaves(words, asked, path=CHAT):
        request = at_the_desk(path, "word " * words, options={"num_ctx": asked})
        return left_the_system_text(await forwarded(url + path, request))

    assert await leaves(1, 100_000)
    await until(lambda: leaves(1000, 100_000))
    assert not await leaves(5000, 100_000)
    assert not await leaves(1000, 100_000, V1)  # which ignores options, and so loads the model anew
    assert not await leaves(500, 512)


async def test_another_engine_loses_nothing(sors, engine, forwarded):
    engine.ollama = ""
    url = await sors(rules_file="sors.toml")
    assert left_the_system_text(await forwarded(url + V1, at_the_desk(V1, "word " * 50_000)))


@pytest.mark.parametrize("status", [401, 503])
async def test_an_engine_that_cannot_yet_say_may_be_ollama(sors, engine, forwarded, figures, status):
    engine.ollama, engine.about_status = "", status
    url, request = await sors(rules_file="sors.toml"), at_the_desk(V1, "word " * 5000)
    assert (await figures(url))["engine"] == "unknown"
    engine.about_status = 404

    async def leaves():
        return left_the_system_text(await forwarded(url + V1, request))

    assert not await leaves()
    await until(leaves)


async def test_a_line_stays_in_its_part(sors, forwarded):
    url, brief = await sors() + V1, "Be brief. " * 10
    request = await forwarded(url, chat(system([part(f"<dynamic>C</dynamic>\n{brief}"), part("Be kind.")]), user("Hi")))
    assert request["messages"][0]["content"] == [part(f"{brief.strip()}\n\nC"), part("Be kind.")]
    for n in range(4):
        request = await forwarded(url, chat(system([part(f"{clock(n)}\n\n{MANUAL}"), part("Be kind.")]), user("Hi")))
        first, second = request["messages"][0]["content"]
        assert clock(n) in first["text"] and second == part("Be kind.")


@pytest.fixture
def probes(engine):
    return lambda: [one.json for one in engine.received if b"heliotrope" in one.body]


async def test_the_probe_loads_the_model_as_the_request_did(sors, engine, http, probes):
    loading = {"options": {"num_ctx": 8192, "num_gpu": 0}, "keep_alive": "1h", "shift": False}
    url = await sors()
    await http.post(url + CHAT, json=clocked(0, tools=tools("a"), **loading))
    await until(probes)
    assert probes()[0].items() >= (loading | {"_debug_render_only": True}).items()


@pytest.mark.parametrize(
    ("version", "fields"), [("0.24.0", {"model": "gone"}), ("0.24.0", {"keep_alive": 0}), ("0.9.6", {})]
)
async def test_no_probe_loads_or_runs_a_model(sors, engine, http, figures, probes, version, fields):
    engine.ollama = version
    url = await sors()
    await http.post(url + CHAT, json=clocked(0, tools=tools("a")) | fields)
    await until(lambda: not any("EngineFacts" in task.get_coro().__qualname__ for task in asyncio.all_tasks()))
    assert not probes()


@pytest.mark.parametrize("version", ["0.24.0", ""], ids=["Ollama", "llama.cpp"])
async def test_a_probe_that_failed_is_tried_again(sors, engine, http, figures, probes, monkeypatch, version):
    async def answer(request):
        text = "quillwort heliotrope" if len(probes()) > 2 else None
        return web.json_response({"prompt": text, "_debug_info": {"rendered_template": text}})

    async def is_found():
        await http.post(url + V1, json=chat(user(ident(len(engine.received))), tools=tools("a")))
        return (await figures(url))["tools_position"] == {"before": 1}

    monkeypatch.setattr(engine_facts, "ASK_AGAIN_AFTER", 0)
    engine.ollama, engine.answer = version, answer
    url = await sors()
    await until(is_found)


async def test_a_recording_is_analyzed_tuned_and_verified(sors, engine, http, run):
    url = await sors(record_file="log.jsonl")
    for n in range(12):
        lead = f"You staff the desk of a shop.\n\n<customer>\n{ident(n)}\n</customer>\n\n{MANUAL}"
        await http.post(url + CHAT, json=chat(system(lead), user(f"{n}?"), options={"num_ctx": 8192}, keep_alive=0))
        await http.post(url + GENERATE, json={"model": "m", "system": f"{clock(n)}\n\n{MANUAL}", "prompt": f"{n}?"})
    await until(lambda: Path("log.jsonl").read_text().count("\n") == 24)
    report = json.loads((await run("analyze", "log.jsonl", "--json"))[1])
    assert report["requests"] == 24 and report["outcomes"]["reordered"] >= 10
    await run("tune", "log.jsonl", "--yes", "--output", "tuned.toml")
    assert "<customer>" in Path("tuned.toml").read_text()

    async def answer(request):
        name = "chat-tool-call" if request.path == CHAT else "generate-warm"
        return web.Response(body=captured(ANSWERS / f"{name}.http"))

    engine.answer = answer
    engine.received.clear()
    out = (await run("verify", "--backend", engine.url, "--log", "log.jsonl", "--json", RULES_FILE="tuned.toml"))[1]
    assert json.loads(out)["differences"]["tool_call"]["requests"] == 12
    assert {one.target for one in engine.received} == {CHAT, GENERATE}
    for sent in (one.json for one in engine.received):
        assert (sent["stream"], sent["options"]["num_predict"], sent.get("keep_alive")) == (False, 256, None)


@pytest.mark.parametrize("path", [CHAT, "/api/embed"])
@pytest.mark.parametrize(
    ("version", "listens_on", "origin", "expected"),
    [
        ("0.24.0", "127.0.0.1", "page.test", ("page.test", "page.test")),
        ("0.24.0", "0.0.0.0", "page.test", ("engine", "page.test")),
        ("", "127.0.0.1", "page.test", ("engine", "engine")),
        ("", "127.0.0.1", "other.test", ("engine", "other.test")),
    ],
)
async def test_the_engine_can_tell_web_pages_apart(sors, engine, http, path, version, listens_on, origin, expected):
    engine.ollama = version
    url = await sors(proxy_host=listens_on)  # only the setting: the fixture always listens on loopback
    await http.post(url + path, json=HELLO, headers={"Host": "page.test", "Origin": f"http://{origin}"})
    headers = engine.received[0].headers
    names = (headers["Host"], headers["Origin"].removeprefix("http://"))
    assert tuple(name.replace(engine.url.removeprefix("http://"), "engine") for name in names) == expected


@pytest.mark.parametrize(
    ("version", "model", "advice"), [("0.24.0", "m", "use Ollama 0.33.3"), ("", "newest", "start vLLM with")]
)
async def test_the_demo_picks_a_model_and_advises_for_the_engine(engine, run, version, model, advice):
    async def answer(request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "newest"}, {"id": "m"}]})
        if request.path == "/api/show":
            kind = "completion" if (await request.json())["model"] == "m" else "embedding"
            return web.json_response({"capabilities": [kind]})
        return await stream(request, event("Hi"), DONE)

    engine.ollama, engine.answer = version, answer
    status, out, _ = await run("demo", "--backend", engine.url)
    assert (status, engine.received[-1].json["model"]) == (0, model) and advice in out
