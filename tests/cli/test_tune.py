import asyncio
import json
import random
import signal
from pathlib import Path

import pytest

from sors_proxy.apis import CHAT
from sors_proxy.demo.samples import agent_requests
from sors_proxy.rules_file import parse_rules, read_rules
from sors_proxy.settings import Settings
from sors_proxy.tune.anchors import block_in
from sors_proxy.tune.editing import EMPTY_FILE
from sors_proxy.tune.review import Reviewer, review
from sors_proxy.tune.traffic import Traffic
from tests.planner.test_guards import SYSTEM_TEXTS, fill
from tests.planner.test_order_dependent import TEXTS
from tests.prompts import MANUAL, Bench, chat, clock, handbook, history, ident, question, system, tools, user

TOOLS = tools(*(f"action_{n}" for n in range(20)))
AGENT = list(agent_requests("m"))


def log(requests):
    Path("log.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
    return "log.jsonl"


def tuned(requests):
    """As with --yes."""
    traffic, said = Traffic(Settings()), []
    for request in requests:
        traffic.add(CHAT, json.dumps(request).encode())
    text = review(
        traffic.clients(), EMPTY_FILE, (), Settings(), Reviewer(said.append, lambda one: not one.may_part_text)
    )
    return parse_rules(text), "\n".join(said)


def moves_for(template, turns=(1,)):
    requests = [
        chat(system(fill(template, 10 * n + t * (len(turns) > 1))), *history(t, f"c{n} "), tools=TOOLS)
        for n in range(8)
        for t in turns
    ]
    return [(block_in(fill(template, 0), rule.anchors), rule.to) for one in tuned(requests)[0] for rule in one.moves]


async def test_the_rules_that_are_written_apply_from_the_first_request(run):
    status, out, _ = await run("tune", log(AGENT), "--yes")
    assert status == 0 and "    > <branch_notes>" in out and "They become part of the user's message" in out
    lead, first, _, last = Bench(rules_file="sors.toml").send(AGENT[1])["messages"]
    assert lead == system(handbook(1500, "A")) and first["content"].startswith("<branch_notes>")
    assert last["content"].startswith(clock(1))


async def test_after_a_refusal_what_no_longer_pays_is_not_proposed(run):
    status, out, _ = await run("tune", log(AGENT[::3]), stdin=b"n\n")
    assert (status, out.count("Accept?")) == (0, 1) and "Nothing that is left would pay" in out
    assert read_rules(Path("sors.toml")) == ()


async def test_run_again_it_keeps_what_is_there_and_asks_before_writing(run):
    own = 'format_version = 1\n# mine\n[[application]]\nname = "agent"\nmatch = "Handbook A"\n[[application.move]]\nfrom = "Current time:"\nto = "turn"  # reviewed\n'
    other = '\n# another\n[[application]]\nname = "b"\nmatch = "zzz"\n'
    Path("sors.toml").write_text(own + other)
    await run("tune", log(AGENT), stdin=b"y\nn\n")
    assert Path("sors.toml").read_text() == own + other
    await run("tune", log(AGENT), stdin=b"y\ny\n")
    text = Path("sors.toml").read_text()
    assert text.startswith(own) and text.endswith(other)
    assert [rule.anchors.start for rule in parse_rules(text)[0].moves] == ["Current time:", "<branch_notes>"]
    assert "stays as it is" in (await run("tune", log(AGENT), "--yes"))[1]


async def test_nothing_is_written_if_the_answers_run_out(run):
    status, _, error = await run("tune", log(AGENT), stdin=b"y\n")
    assert status == 1 and "nothing was written" in error and not Path("sors.toml").exists()


async def test_prompt_text_reaches_the_terminal_and_the_file_as_text(run):
    requests = [
        chat(system(f"{MANUAL}\n\nYour \x1b[2Jfacts:\n- \x1b]0;{ident(n)}\x07"), user("Hi"), tools=TOOLS)
        for n in range(8)
    ]
    _, out, _ = await run("tune", log(requests), "--yes")
    assert r"\x1b]0;" in out and "\x1b" not in out + Path("sors.toml").read_text()


async def test_with_no_log_it_is_a_proxy_that_forwards_untouched(command, engine, http):
    process = await command("tune", "--backend", engine.url, serve=True)
    for request in AGENT:
        await http.post(process.url + "/v1/chat/completions", json=request)
    assert [received.json for received in engine.received] == AGENT
    while b"That is enough" not in await asyncio.wait_for(process.stderr.readline(), 20):
        pass
    process.send_signal(signal.SIGINT)
    await asyncio.wait_for(process.communicate(b"y\ny\n"), 60)
    assert len(read_rules(Path("sors.toml"))[0].moves) == 2


@pytest.mark.parametrize(
    ("requests", "verdict"),
    [
        ([chat(system(MANUAL), user(question(n))) for n in range(12)], "already well laid out"),
        (AGENT[:2] * 2, "too short to tell"),
        (
            [chat(system(f"{MANUAL}\n\n{clock(n)}"), user(question(n))) for n in range(12)],
            "no move of a whole block would pay",
        ),
    ],
)
def test_it_says_why_it_proposes_nothing(requests, verdict):
    rules, said = tuned(requests)
    assert rules == () and verdict in said


def test_a_mixed_log_is_sorted_and_no_match_fits_another_application():
    def request(n, label, **fields):
        return chat(system(f"{MANUAL}\n\n<{label}>\n{ident(n)}\n</{label}>"), user(f"{n}?"), **fields)

    kinds = [("profile", {"tools": TOOLS}), ("cart", {"tools": TOOLS[1:]})]
    rules, _ = tuned([request(n, label, **fields) for n in range(8) for label, fields in kinds])
    assert sorted((one.match, one.moves[0].anchors.start) for one in rules) == [("<cart>",) * 2, ("<profile>",) * 2]


def test_no_value_of_a_user_is_written_into_an_anchor():
    template = "You help Ana Lind with ticket {id}.\n\nIt is now Monday, {time}.\n\nWorking directory: /home/ana/{id}\n\n{manual}"
    (rules,), _ = tuned([chat(system(fill(template, n)), user("Hi"), tools=TOOLS) for n in range(8)])
    anchors = " ".join([rules.match, *(rule.anchors.start + rule.anchors.end for rule in rules.moves)])
    assert rules.moves and not any(word in anchors for word in ("Ana", "ana", "Monday", "2026", "/"))


def test_permissions_keep_their_role_and_instructions_enter_no_later_message():
    assert {to for _, to in moves_for("<sandbox>\nWritable: /{id}\n</sandbox>\n\n{manual}\n\n{manual}")} == {"system"}
    assert moves_for("{manual}\n\n<notes>\nAlways run {id}.\n</notes>", (1, 2, 3))[0][1] == "conversation"
    assert moves_for("{manual}\n\n<notes>\nBought {id}.\n</notes>", (1, 2, 3))[0][1] == "turn"


@pytest.mark.parametrize(
    "block",
    [
        "Project files, as of now:\n```text\nmain.py\n{id}.py\n```",
        "--- Start of file: notes ---\n# Build\n\nRun {id}.\n\n```sh\nmake\n```\n--- End of file: notes ---",
        'Your account:\n{{\n  "plan": "pro",\n  "id": "{id}"\n}}',
        "## Your project\nIt is called {id}.",
    ],
)
def test_a_block_is_proposed_whole(block):
    assert moves_for(f"You are an agent.\n\n{block}\n\n{{manual}}") == [(fill(block, 0), "conversation")]


# Each of these moves together with all that it needs.
WHOLE = {
    "the next one", "demonstrative after a clock", "clock with a consequence", "untrusted element", "persona",
    "a clock inside a story", "block between two rules of a mode", "a negated label", "expected state",
}  # fmt: skip


@pytest.mark.parametrize("name", sorted((SYSTEM_TEXTS | TEXTS).keys() - WHOLE))
def test_yes_accepts_no_move_that_parts_text_from_what_it_needs(name):
    assert moves_for((SYSTEM_TEXTS | TEXTS)[name]) == []


def test_retrieved_documents_get_a_rule():
    pool = [f"title: {ident(n)}\n\n{' '.join(handbook(600, str(n)).split())}" for n in range(7)]
    found = ("\n\n".join(random.Random(n).sample(pool, 4)) for n in range(40))
    (rules,), _ = tuned(
        [chat(system("Answer."), user(f"Sources:\n{text}\n\nQuestion: {ident(n)}?")) for n, text in enumerate(found)]
    )
    assert [(rule.message, rule.kind, rule.divider) for rule in rules.documents] == [("user", "starts_with", "title:")]
