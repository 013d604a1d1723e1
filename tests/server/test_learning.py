"""Who teaches the planner, and what it asks the engine."""

import asyncio
import threading

import pytest
from aiohttp import web

from sors_proxy.planner import Planner
from tests.conftest import until
from tests.prompts import MANUAL, chat, clocked, ident, system, tools, user

CHAT = "/v1/chat/completions"


@pytest.fixture
def outcome(http):
    async def outcome(url, request, key="a", header="Authorization"):
        return (await http.post(url + CHAT, json=request, headers={header: key})).headers["X-Sors-Outcome"]

    return outcome


@pytest.mark.parametrize("header", ["Authorization", "X-Api-Key", "Cookie"])
@pytest.mark.parametrize(("pooled", "expected"), [(False, "learning"), (True, "reordered")])
async def test_callers_teach_each_other_nothing_unless_pooled(sors, engine, outcome, header, pooled, expected):
    url = await sors(share_learning=pooled, tools_position="after")
    for n in range(3):
        await outcome(url, clocked(n, tools=tools(*"abc")), "a", header)
    assert await outcome(url, clocked(3, tools=tools(*"cba")), "b", header) == expected
    assert engine.received[-1].json["tools"] == tools(*("abc" if pooled else "cba"))


async def test_a_refused_request_teaches_nothing(sors, engine, outcome):
    url = await sors()
    engine.replies(status=401)
    assert [await outcome(url, clocked(n)) for n in range(4)] == ["learning"] * 4


async def test_one_caller_cannot_push_out_what_is_known_of_another(sors, outcome):
    url = await sors(max_block_history=120)
    for n in range(3):
        await outcome(url, clocked(n))
    for n in range(300):
        await outcome(url, clocked(n, "\n".join(ident(9 * (n // 3) + line, 60) for line in range(9))), "b")
    assert await outcome(url, clocked(3)) == "reordered"


@pytest.mark.parametrize("kind", ["llama.cpp", "vLLM", "neither"])
@pytest.mark.parametrize("position", ["before", "after"])
async def test_the_engine_is_asked_once_where_its_template_prints_tools(sors, engine, http, outcome, kind, position):
    chat_answer, rendered = engine.answer, []

    async def answer(request):
        body = engine.received[-1].json
        if request.path == {"llama.cpp": "/apply-template", "vLLM": "/tokenize"}.get(kind):
            parts = [str(body["tools"]), body["messages"][0]["content"]]
            rendered.append(" ".join(parts if position == "before" else parts[::-1]))
            return web.json_response({"tokens": [1]} if kind == "vLLM" else {"prompt": rendered[0]})
        if request.path == "/detokenize" and kind == "vLLM":
            return web.json_response({"prompt": rendered[0]})
        return await chat_answer(request) if request.path == CHAT else web.Response(status=404)

    def session(n):
        many = tools(*(f"action_{i}" for i in range(30)))
        return chat(system(f"<env>\ncwd: {ident(n)}\n</env>\n\n{MANUAL[:300]}."), user(f"{n}?"), tools=many)

    async def has_asked():
        return (await (await http.get(f"{url}/stats")).json())["tools_position"] or (
            kind == "neither" and len(engine.received) == 3
        )

    engine.answer, url = answer, await sors()
    await outcome(url, session(0), "Bearer k")
    await until(has_asked)
    last = [await outcome(url, session(n), "Bearer k") for n in range(1, 5)][-1]
    assert last == ("reordered" if position == "before" and kind != "neither" else "turn_would_help")
    asked = [one for one in engine.received if one.target != CHAT]
    assert len(asked) <= 3 and {one.headers["Authorization"] for one in asked} == {"Bearer k"}


@pytest.mark.parametrize(
    "large", [chat(system(MANUAL * 200), user("Hi")), {"prompt": [MANUAL] * 50}], ids=["text", "batch"]
)
async def test_small_requests_are_served_while_a_large_one_is_planned(sors, http, outcome, monkeypatch, large):
    began, release, plan = threading.Event(), threading.Event(), Planner.plan

    def held(self, prompt, edits, caller):
        if caller and not began.is_set():
            began.set()
            release.wait(10)
        return plan(self, prompt, edits, caller)

    monkeypatch.setattr(Planner, "plan", held)
    url = await sors()
    waiting = asyncio.ensure_future(http.post(url + (CHAT if "messages" in large else "/v1/completions"), json=large))
    await until(began.is_set)
    assert [await outcome(url, clocked(n)) for n in range(2)] == ["learning", "reordered"] and not waiting.done()
    release.set()
    assert (await waiting).status == 200


async def test_full_tables_are_reported_once_with_the_setting_to_raise(sors, http, outcome, caplog):
    url = await sors(max_block_history=100)
    assert (await (await http.get(f"{url}/stats")).json())["tables_full"] is None
    for n in range(240):
        await outcome(url, clocked(n, "\n".join(ident(9 * (n // 6) + line, 60) for line in range(9))))
    assert "MAX_BLOCK_HISTORY" in (await (await http.get(f"{url}/stats")).json())["tables_full"]["advice"]
    assert caplog.text.count("raise MAX_BLOCK_HISTORY") == 1
