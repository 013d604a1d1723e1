"""The review's API. The page that uses it has its own tests."""

import gc
import pickle
import tomllib
from pathlib import Path

import pytest

from sors_proxy import Settings, create_app
from sors_proxy.demo.samples import agent_requests
from sors_proxy.rules_file import read_rules
from sors_proxy.tune.held import HeldRequest, HeldRequests
from tests.prompts import MANUAL, chat, ident, system, tools, user

CHAT = "/v1/chat/completions"
TOKEN = {"Authorization": "Bearer t"}
AGENT = list(agent_requests("m"))
RULES = Path("sors.toml")


class Reviewer:
    def __init__(self, url, http, engine):
        self.url, self._http, self._engine = url, http, engine

    async def send(self, *requests, headers=None):
        """Returns the messages of the last one, as forwarded."""
        for request in requests:
            await (await self._http.post(self.url + CHAT, json=request, headers=headers)).read()
        return self._engine.received[-1].json["messages"]

    async def ask(self, method="GET", path="proposals", status=200, headers=TOKEN, **body):
        response = await self._http.request(method, f"{self.url}/sors/{path}", json=body or None, headers=headers)
        assert response.status == status, await response.text()
        return await response.json()

    async def cut(self, opening):
        cuts = (cut for proposal in (await self.ask())["proposals"] for cut in proposal["cuts"])
        return next(cut for cut in cuts if cut["opening"].startswith(opening))


@pytest.fixture
def start(sors, http, engine):
    async def start(requests=AGENT, **settings):
        reviewer = Reviewer(await sors(**{"review": "true", "admin_token": "t"} | settings), http, engine)
        await reviewer.send(*requests)
        return reviewer

    return start


def held_bodies():
    gc.collect()
    return [one.body for held in gc.get_objects() if type(held) is HeldRequests for one in held.all()]


async def test_an_accepted_rule_applies_to_the_next_request_and_after_a_restart_until_it_is_removed(start):
    reviewer = await start()
    cut = await reviewer.cut("<branch_notes>")
    await reviewer.ask("POST", f"proposals/{cut['id']}")
    for one in (reviewer, await start(AGENT[:1], review="false")):
        assert (await one.send(AGENT[0]))[1]["content"].startswith("<branch_notes>")
    await reviewer.ask("DELETE", f"rules/{cut['id']}")
    assert read_rules(RULES) == () and "<branch_notes>" in (await reviewer.send(AGENT[0]))[0]["content"]


async def test_rules_file_none_switches_the_default_file_off(start):
    reviewer = await start()
    await reviewer.ask("POST", f"proposals/{(await reviewer.cut('<branch_notes>'))['id']}")
    assert await (await start(AGENT[:1], rules_file="none")).send(AGENT[0]) == AGENT[0]["messages"]


async def test_what_a_person_has_written_meanwhile_is_kept(start):
    reviewer = await start()
    cut, own = (
        await reviewer.cut("<branch_notes>"),
        'format_version = 1\n# mine\n[[application]]\nname = "b"\nmatch = "zzz"\n',
    )
    RULES.write_text(own)
    await reviewer.ask("POST", f"proposals/{cut['id']}")
    assert RULES.read_text().startswith(own) and len(read_rules(RULES)) == 2


async def test_a_rule_that_cannot_be_written_does_not_apply_and_its_text_is_given(start):
    reviewer = await start(rules_file="missing/rules.toml")
    answer = await reviewer.ask("POST", f"proposals/{(await reviewer.cut('<branch_notes>'))['id']}", 409)
    assert 'from = "<branch_notes>"' in answer["toml"] and "cannot write" in answer["error"]["message"]
    assert "<branch_notes>" in (await reviewer.send(AGENT[0]))[0]["content"]


async def test_a_selection_becomes_a_rule_or_is_refused_with_the_cause(start):
    reviewer, text = await start(), AGENT[0]["messages"][0]["content"]
    await reviewer.ask()
    begin = text.index("<branch_notes>")
    inside_a_value = await reviewer.ask("POST", "selections", 400, request=1, start=len(text) - 4, end=len(text) - 2)
    assert "unchanging text" in inside_a_value["error"]["message"]
    await reviewer.ask("POST", "selections", 400, request=999, start=5, end=50)
    cut = await reviewer.ask("POST", "selections", request=1, start=begin, end=text.index("\n\nCurrent time"))
    await reviewer.ask("POST", f"proposals/{cut['id']}", to="conversation")
    assert (await reviewer.send(AGENT[3]))[1]["content"].startswith("<branch_notes>")


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer x"}, {"Authorization": "Bearer "}])
async def test_without_the_token_no_route_gives_a_prompt_or_changes_a_rule(start, http, headers):
    reviewer = await start()
    rule, cut = (await reviewer.cut("Current time"))["id"], (await reviewer.cut("<branch_notes>"))["id"]
    await reviewer.ask("POST", f"proposals/{rule}")
    before, body = RULES.read_text(), {"request": 1, "start": 0, "end": 99}
    paths = ["/", "/stats", "/metrics", "/metrics/json", "/health", *every_path_of_the_review()]
    for path in (path.replace("{id}", name) for path in paths for name in (rule, cut)):
        for method in ("GET", "POST", "PUT", "DELETE") if path.startswith("/sors/") else ("GET",):
            text = await (await http.request(method, reviewer.url + path, json=body, headers=headers)).text()
            assert not any(word in text for word in ("branch_notes", "Current time", "Handbook A", "warranty")), path
    assert RULES.read_text() == before and (await reviewer.ask())["dismissed"] == []


def every_path_of_the_review():
    app = create_app(Settings(review="true", admin_token="t"))
    paths = {resource.canonical for resource in app.router.resources() if resource.canonical.startswith("/sors/")}
    assert {"/sors/proposals/{id}", "/sors/rules/{id}"} < paths
    return sorted(paths)


@pytest.mark.parametrize("review", ["auto", "false"])
async def test_a_service_without_the_review_holds_no_prompt(start, review):
    marked = [chat(system(f"{MANUAL} {review} {n}"), user("Hi")) for n in range(3)]
    reviewer = await start(marked, review=review)
    assert "REVIEW=true" in (await reviewer.ask(status=404))["error"]["message"]
    assert not any(f" {review} ".encode() in body for body in held_bodies())
    await start(marked)
    assert any(f" {review} ".encode() in body for body in held_bodies())


async def test_a_command_that_has_no_terminal_has_no_review(command, engine, http):
    for environment, advice in (
        ({}, "REVIEW=true"),
        ({"REVIEW": "true", "PROXY_WORKERS": "2", "ENABLE_AUTO_DETECT": "off"}, "RECORD_FILE"),
    ):
        process = await command("--backend", engine.url, serve=True, ADMIN_TOKEN="t", **environment)
        assert advice in (await Reviewer(process.url, http, engine).ask(status=404))["error"]["message"]


async def test_no_key_is_held_and_no_request_that_has_opted_out(start):
    reviewer = await start(AGENT[:1])
    keys = {"Authorization": "Bearer secret-1", "X-Api-Key": "secret-2", "Cookie": "a=secret-3"}
    await reviewer.send(chat(system(f"{MANUAL} kept"), user("Hi")), headers=keys)
    await reviewer.send(chat(system(f"{MANUAL} secret-4"), user("Hi")), headers={"X-Sors-Reorder": "off"})
    held = b"".join(pickle.dumps(one.all()) for one in gc.get_objects() if type(one) is HeldRequests)
    assert b" kept" in held and b"secret" not in held


async def test_a_prompt_writes_nothing_but_strings_into_the_rules_file(start):
    label = 'Notes"""\\\'\'\'\r\x1b [[application]] # to = "turn":'
    requests = [
        chat(system(f"{MANUAL}\n\n{label}\n- {ident(n)}"), user("Hi"), tools=tools(*"abcdefgh"), model='m"\n[x]')
        for n in range(8)
    ]
    reviewer = await start(requests)
    await reviewer.ask("POST", f"proposals/{(await reviewer.cut('Notes'))['id']}", to="conversation")
    (application,) = tomllib.loads(RULES.read_text())["application"]
    (move,) = application["move"]
    assert all(type(value) is str for key, value in move.items() if key != "permissions_stay")
    assert application["name"].startswith('m"\n[x]') and move["to"] == "conversation"
    assert (await reviewer.send(requests[0]))[1]["content"].startswith(label)


def test_what_is_held_is_bounded_in_bytes_and_the_largest_application_gives_way():
    held = HeldRequests(1_000_000)
    for number in range(500):
        held.add("small" if number < 3 else "large", HeldRequest(number, CHAT, b"x" * 10_000))
    numbers = [one.number for one in held.all()]
    assert 90 < len(numbers) <= 100 and numbers[:3] == [0, 1, 2] and numbers[-1] == 499
