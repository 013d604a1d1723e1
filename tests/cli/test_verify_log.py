import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from sors_proxy.apis import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from sors_proxy.verify.cases import respaced
from tests.prompts import MANUAL, chat, clocked, ident, part, question, system, tools, user

RULES = """format_version = 1
[[application]]
name = "desk"
match = "You staff the desk."
[[application.move]]
from = "<customer>"
through = "</customer>"
to = "conversation"
"""
RAW_RULES = RULES.replace('to = "conversation"', 'in = "user"\nbefore = "Question:"')


def lead(n):
    return f"You staff the desk.\n\n<customer>\n{ident(n)}\n</customer>\n\n{MANUAL}"


REQUESTS = {
    CHAT: lambda n: chat(system(lead(n)), user(f"{question(n)} {n}")),
    MESSAGES: lambda n: chat(user(f"{question(n)} {n}"), system=[part(lead(n))], max_tokens=9000),
    RESPONSES: lambda n: {"model": "m", "instructions": lead(n), "input": f"{question(n)} {n}"},
    COMPLETIONS: lambda n: {"model": "m", "prompt": f"{lead(n)}\n\nQuestion: {question(n)}"},
}


def answer_of(path, text, arguments=None):
    """With a new id each time, as an engine's."""
    call, calls = {"id": ident(id(object())), "name": "refund"}, arguments is not None
    if path == MESSAGES.path:
        return {"content": [part(text), *[call | {"type": "tool_use", "input": json.loads(arguments or "0")}] * calls]}
    if path == RESPONSES.path:
        message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        return {"output": [message, *[call | {"type": "function_call", "arguments": arguments}] * calls]}
    message = {"content": text, "tool_calls": [{"function": call | {"arguments": arguments}}] * calls}
    return {"choices": [{"message": message} if path == CHAT.path else {"text": text}]}


def was_moved(body):
    return not re.search(rb"desk\.(\\n)+<customer>", body)


@pytest.fixture
def verify(run, engine):
    """`model` gets a request's bytes, and gives a text, a text and a call's arguments, or a response."""

    async def verify(requests, model, *words, api=CHAT, rules=None, **environment):
        async def answer(request):
            said = model(await request.read())
            if isinstance(said, web.Response):
                return said
            return web.json_response(answer_of(request.path, *([said] if isinstance(said, str) else said)))

        engine.answer = answer
        write(requests, api, rules or (RAW_RULES if api is COMPLETIONS else RULES))
        defaults = {"RULES_FILE": "sors.toml", "VLLM_BACKEND": engine.url, "TOOLS_POSITION": "after"}
        return await run("verify", "--log", "log.jsonl", *words, **defaults | environment)

    def write(requests, api, rules):
        Path("log.jsonl").write_text("".join(json.dumps({"url": api.path, "body": one}) + "\n" for one in requests))
        Path("sors.toml").write_text(rules)

    return verify


def desk(count, api=CHAT, **fields):
    return [REQUESTS[api](n) | fields for n in range(count)]


@pytest.mark.parametrize("api", REQUESTS, ids=lambda api: api.path)
async def test_a_rule_that_changes_answers_is_found_on_every_api(verify, engine, api):
    requests = desk(12, api, stream=True, temperature=0.9)
    status, out, _ = await verify(requests, lambda body: "No." if was_moved(body) else "Yes.", "--json", api=api)
    report = json.loads(out)
    row = report["differences"]["answer"]
    assert (status, row["requests"], row["laid_out"], row["control"]) == (0, 12, 12, 0)
    assert row["verdict"] == "more than white space" and row["low"] > 0.5
    assert [report["pairs"][0][version]["text"] for version in ("as_sent", "laid_out")] == ["Yes.", "No."]
    assert len({one.body for one in engine.received}) == len(engine.received) == 36
    sent = {(one.target, one.json["temperature"], one.json.get("stream")) for one in engine.received}
    assert sent == {(api.path, 0, None)}
    assert {one.json.get("max_tokens") or one.json["max_output_tokens"] for one in engine.received} == {256}


@pytest.mark.parametrize("api", [CHAT, MESSAGES, RESPONSES], ids=lambda api: api.path)
async def test_tool_calls_are_compared_by_their_values_alone(verify, api):
    def model(body):
        if not was_moved(body):
            return "One moment.", '{"order": 1, "sum": 5}'
        return "Right away.", '{"sum":500,"order":1}' if ident(3).encode() in body else '{"sum":5,"order":1}'

    report = json.loads((await verify(desk(5, api), model, "--json", api=api))[1])
    assert [report["differences"]["tool_call"][key] for key in ("requests", "laid_out", "control")] == [5, 1, 0]
    assert [(pair["request"], pair["laid_out"]["calls"]) for pair in report["pairs"]] == [
        (4, ['refund({"order": 1, "sum": 500})'])
    ]


async def test_the_control_tells_a_steady_model_from_one_that_any_change_upsets(verify):
    steady = (await verify(desk(130), lambda body: "Yes."))[1]
    assert "130 of the 130" in steady and re.search(r"text +100 +0 \(0%\) +0 \(0%\).*like white space", steady)
    jumpy = (await verify(desk(130), lambda body: ident(hash(body))))[1]
    assert re.search(r"text +100 +100 \(100%\) +100 \(100%\).*not enough evidence", jumpy)
    assert jumpy.count("white space changed it too") == 5 and "95 more differ" in jumpy


async def test_pairs_stand_side_by_side_where_they_part_and_control_codes_are_shown(verify):
    out = (await verify(desk(1), lambda body: "Well, " * 400 + ("no\x1b[2J." if was_moved(body) else "yes.")))[1]
    assert re.search(r"yes\. +\| .*no\\x1b\[2J\.", out) and "\x1b" not in out


async def test_the_sample_spans_the_log_and_holds_no_request_twice(verify, engine):
    out = (await verify(desk(60) * 2, lambda body: str(was_moved(body)), "--requests", 15, "--json"))[1]
    numbers = [pair["request"] for pair in json.loads(out)["pairs"]]
    assert len(numbers) == 15 and min(numbers) < 20 and 40 < max(numbers) <= 60 and len(engine.received) == 45


async def test_the_engine_is_given_no_tool_to_run_and_nothing_to_store(verify, engine):
    own = {"type": "function", "name": "refund"}
    requests = desk(3, RESPONSES, tools=[{"type": "mcp", "server_label": "shop"}, own, {"type": "web_search"}])
    requests[0] |= {"store": True, "background": True}
    requests[2] |= {"previous_response_id": "resp_1", "instructions": "<dynamic>Ana</dynamic>\n<static>Rules</static>"}
    rules = RULES.replace('to = "conversation"', 'to = "system"')
    out = (await verify(requests, lambda body: "Yes.", api=RESPONSES, rules=rules))[1]
    assert "1 continue a conversation that the engine holds" in out and len(engine.received) == 6
    assert all(
        (one.json["tools"], one.json["store"], "background" in one.json) == ([own], False, False)
        for one in engine.received
    )


async def test_a_budget_for_thinking_stays_below_the_limit(verify, engine):
    def model(body):
        request = json.loads(body)
        return "Yes." if request["thinking"]["budget_tokens"] < request["max_tokens"] else web.Response(status=400)

    requests = desk(2, MESSAGES, thinking={"type": "enabled", "budget_tokens": 4000})
    status, out, _ = await verify(requests, model, "--json", api=MESSAGES)
    assert status == 0 and json.loads(out)["left_out"]["refused"] == 0
    assert {one.json["max_tokens"] for one in engine.received} == {4256}


async def test_refused_and_empty_replies_are_no_evidence_but_a_refused_layout_is(verify):
    def model(body):
        if ident(0).encode() in body or (ident(1).encode() in body and was_moved(body)):
            return web.json_response({"error": {"message": "too long"}}, status=400)
        return "<think>Let me" if ident(2).encode() in body else "Yes."

    status, out, _ = await verify(desk(4), model)
    assert status == 0 and re.search(r"1 were refused as sent.*too long", out) and "1 got only empty replies" in out
    assert re.search(r"text +2 +1 \(50%\) +0 \(0%\)", out) and re.search(r"Yes\. +\| .*answered 400", out)
    status, _, error = await verify(desk(1), model)
    assert status == 1 and "refused every request" in error and "too long" in error


async def test_without_rules_it_checks_what_the_settings_do(verify, engine):
    log = [clocked(n) for n in range(6)]
    out = (await verify(log, lambda body: "Yes.", RULES_FILE="", ENABLE_AUTO_DETECT="false"))[1]
    assert "changes 0 of the 6" in out and not engine.received
    out = (await verify(log, lambda body: "Yes.", "--model", "other", RULES_FILE=""))[1]
    assert "changes 5 of the 6" in out and {one.json["model"] for one in engine.received} == {"other"}


@pytest.mark.parametrize(("prompt", "is_changed"), [("quillwort heliotrope", True), ("heliotrope quillwort", False)])
async def test_it_asks_where_the_template_prints_tools_as_the_proxy_does(verify, prompt, is_changed):
    def model(body):
        return web.json_response({"prompt": prompt}) if b"heliotrope" in body else "Yes."

    many = tools(*(f"action_{i}" for i in range(30)))
    log = [
        chat(system(f"<env>\ncwd: {ident(n)}\n</env>\n\n{MANUAL[:300]}."), user(f"{n}?"), tools=many) for n in range(6)
    ]
    out = (await verify(log, model, "--json", RULES_FILE="", TOOLS_POSITION="auto"))[1]
    assert bool(json.loads(out)["changed"]) == is_changed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Be kind. Be brief.\n\nSay why.", "Be kind. Be brief.\n\n\nSay why."),
        ("\n\nBe kind. Be brief.\n\n", "\n\nBe kind.  Be brief.\n\n"),
        ("请简短地回答", "请简短 地回答"),
    ],
)
def test_the_control_changes_white_space_inside_the_longest_text(text, expected):
    def request(words):
        return chat(user("Hi"), system=[part("a: b"), part(words, cache_control={"type": "ephemeral"})])

    assert json.loads(respaced(MESSAGES, json.dumps(request(text)).encode())) == request(expected)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--log", "missing.jsonl"), "missing.jsonl"),
        (("--log", "-"), "holds no request"),
        (("--log", "-"), "line 1 skipped"),
        (("--log", "-", "--questions", 5), "--questions does not go with --log"),
        (("--requests", 5), "--requests needs --log"),
    ],
)
async def test_bad_input_is_named(run, engine, words, cause):
    status, _, error = await run("verify", "--backend", engine.url, *words, stdin=b"not JSON\n")
    assert status and cause in error and "Traceback" not in error
