"""The route behind Compare answers."""

import json

import pytest
from aiohttp import web

from sors_proxy.apis import CHAT, MESSAGES, OLLAMA_CHAT, RESPONSES
from tests.cli.test_verify_log import answer_of
from tests.conftest import USAGE
from tests.prompts import MANUAL, chat, ident, question, system, user

TOKEN = {"Authorization": "Bearer t"}


def lead(n):
    return f"You staff the desk of an outdoor shop, and answer its customers.\n\n<customer>\n{ident(n)}\n</customer>\n\n{MANUAL}"


REQUESTS = {
    CHAT: lambda n: chat(system(lead(n)), user(question(n))),
    MESSAGES: lambda n: chat(user(question(n)), system=lead(n), max_tokens=9000),
    RESPONSES: lambda n: {"model": "m", "instructions": lead(n), "input": question(n)},
    OLLAMA_CHAT: lambda n: chat(system(lead(n)), user(question(n))),
}


@pytest.fixture
def asker(sors, engine, http):
    async def model(request):
        """It says whether the customer has moved behind the manual."""
        body = await request.text()
        text = "moved" if body.find("<customer>") > body.find("Rules for") else "in place"
        if request.path == OLLAMA_CHAT.path:
            return web.json_response({"message": {"content": text}, "done_reason": "stop", "prompt_eval_count": 100})
        usage = USAGE if request.path == CHAT.path else {"input_tokens": 100, "output_tokens": 1}
        return web.json_response(answer_of(request.path, text) | {"usage": usage})

    async def start(api=CHAT, **fields):
        engine.answer, url = model, await sors(review="true", admin_token="t", tools_position="after")
        for number in range(6):
            await http.post(url + api.path, json=REQUESTS[api](number) | fields)
        (proposal, *_) = (await (await http.get(f"{url}/sors/proposals", headers=TOKEN)).json())["proposals"]
        engine.received.clear()

        async def ask(headers=TOKEN, **trial):
            path = f"{url}/sors/proposals/{proposal['cuts'][0]['id']}/answer?to=system"
            response = await http.post(path, json={"laid_out": False} | trial, headers=headers)
            return response.status, await response.json()

        return ask

    return start


@pytest.mark.parametrize("api", REQUESTS, ids=lambda api: api.path)
async def test_a_held_request_is_answered_as_it_came_and_as_it_would_go(asker, engine, api):
    ask = await asker(api)
    answers = [(await ask(laid_out=laid_out))[1] for laid_out in (False, True)]
    assert [(one["text"], one["prompt_tokens"]) for one in answers] == [("in place", 100), ("moved", 100)]
    assert all(one["first_token_seconds"] for one in answers)
    assert [(one.target, one.headers.get("Authorization")) for one in engine.received] == [(api.path, None)] * 4


async def test_a_whole_budget_of_thinking_is_not_taken_for_the_first_token(asker):
    ask = await asker(MESSAGES, thinking={"type": "enabled", "budget_tokens": 4000})
    assert (await ask())[1]["first_token_seconds"] is None


async def test_nothing_is_sent_without_the_token_or_with_a_key_that_fits_in_no_header(asker, engine):
    ask = await asker()
    assert (await ask(headers={}))[0] == 401
    status, answer = await ask(key="secret\r\nX-Other: 1")
    assert status == 500 and "secret" not in json.dumps(answer) and not engine.received


async def test_an_answer_in_another_form_is_named(asker, engine):
    ask = await asker()
    engine.replies(text="<html>")
    assert "did not answer in the form" in (await ask())[1]["error"]["message"]
