import io
import json
import random
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from sors_proxy.cli import main
from sors_proxy.rules_file import read_rules
from sors_proxy.tune.anchors import block_in
from tests.planner.test_guards import SYSTEM_TEXTS, fill
from tests.planner.test_order_dependent import TEXTS
from tests.prompts import MANUAL, Bench, assistant, chat, handbook, history, ident, question, system, tools, user, words

TOOLS = tools(*(f"action_{n}" for n in range(20)))


def tuned(requests):
    """The rules that `sors tune --yes` writes, and what it says."""
    Path("log").write_text("".join(json.dumps(request) + "\n" for request in requests))
    Path("sors.toml").unlink(missing_ok=True)
    with redirect_stdout(io.StringIO()) as said:
        assert main(["tune", "log", "--yes"]) == 0
    return read_rules(Path("sors.toml")), said.getvalue()


def agent(make_text, count=8, turns=(1,)):
    return [
        chat(system(make_text(10 * n + t * (len(turns) > 1))), *history(t, f"c{n} "), tools=TOOLS)
        for n in range(count)
        for t in turns
    ]


def moves_for(template, turns=(1,)):
    rules, text = tuned(agent(lambda n: fill(template, n), turns=turns))[0], fill(template, 0)
    found = ((block_in(text, rule.anchors), rule.to) for one in rules for rule in one.moves)
    return [(text[slice(*span)], to) for span, to in found if span]


def summarised(n):
    return chat(system(MANUAL), user(f"Summary {ident(n)}"), assistant("Noted."), *history(n + 8)[2:])


@pytest.mark.parametrize(
    ("requests", "reason"),
    [
        ([chat(system(MANUAL), user(question(n))) for n in range(12)], "Nothing more to gain"),
        ([chat(system(MANUAL), *history(n + 1)) for n in range(5)], "Too few different texts"),
        ([summarised(n) for n in range(12)], "rewrites earlier messages"),
        ([chat(system(MANUAL), user("Hi"), tools=tools(f"t{n}") + TOOLS) for n in range(12)], "Its tools change"),
    ],
)
def test_it_says_why_it_proposes_nothing(requests, reason):
    rules, said = tuned(requests)
    assert rules == () and reason in said


def test_a_mixed_log_is_sorted_and_each_application_gets_its_own_rules():
    def request(n, label, listed):
        return chat(system(f"{MANUAL}\n\n<{label}>\n{ident(n)}\n</{label}>"), user(f"{n}?"), tools=listed)

    kinds = [("profile", TOOLS), ("cart", TOOLS[1:])]
    tuned([request(n, *kind) for n in range(8) for kind in kinds])
    for label, listed in kinds:
        assert Bench().send(request(9, label, listed))["messages"][1]["content"].startswith(f"<{label}>")


@pytest.mark.parametrize("opening", ["You are {id}.", "Current date and time: {time}"])
def test_a_match_is_no_stock_phrase_that_an_application_yet_unseen_could_have(opening):
    (rules,), _ = tuned(agent(lambda n: fill(opening + "\n\n{manual}\n\n<notes>\n{id}\n</notes>", n)))
    assert len(rules.match) >= 60 and rules.match in MANUAL


def test_a_match_holds_nothing_of_a_block():
    opening = "You answer the questions of our shoppers, briefly and in their own language."
    (rules,), _ = tuned(agent(lambda n: f"{opening}\n\n<customer>\nCard {ident(n)}\n</customer>\n\n{MANUAL}"))
    assert rules.match == opening


def test_no_value_of_a_user_is_written_into_an_anchor():
    template = "## Ticket\nYou help Ana Lind with ticket {id}.\n\nIt is now Monday, {time}.\n\nWorking directory: /home/ana/{id}\n\n{manual}"
    (rules,), _ = tuned(agent(lambda n: fill(template, n)))
    anchors = " ".join([rules.match, *(rule.anchors.start + rule.anchors.end for rule in rules.moves)])
    assert rules.moves and not any(word in anchors for word in ("Ana", "ana", "Monday", "2026", "/"))


def test_permissions_keep_their_role_and_instructions_enter_no_later_message():
    assert {to for _, to in moves_for("<sandbox>\nWritable: /{id}\n</sandbox>\n\n{manual}\n\n{manual}")} == {"system"}
    assert moves_for("{manual}\n\n<notes>\nAlways run {id}.\n</notes>", (1, 2, 3))[0][1] == "conversation"
    assert moves_for("{manual}\n\n<notes>\nBought {id}.\n</notes>", (1, 2, 3))[0][1] == "turn"


def test_permissions_that_the_client_appends_later_stay_system_text():
    (request, *_) = requests = agent(
        lambda n: f"{MANUAL}\n\n## Your project\nIt is called {ident(n)}.\n\nIt has {n} files."
    )
    assert tuned(requests)[0][0].moves[0].to == "conversation"
    request["messages"][0]["content"] += "\n\n## Permissions\nYou may not use the network without approval."
    lead, first = Bench().send(request)["messages"]
    assert "## Permissions" in lead["content"] and "network" not in first["content"]


@pytest.mark.parametrize(
    "block",
    [
        "Project files, as of now:\n```text\nmain.py\n{id}.py\n```",
        "--- Start of file: notes ---\n# Build\n\nRun {id}.\n\n```sh\nmake\n```\n--- End of file: notes ---",
        'Your account:\n{{\n  "plan": "pro",\n  "id": "{id}"\n}}',
        "## Your project\nIt is called {id}.",
        "## Your project\nIt is called {id}, and\nits owner has asked us\nto keep it in {id}.",
    ],
)
def test_a_block_is_proposed_whole(block):
    assert moves_for(f"You are an agent.\n\n{block}\n\n{{manual}}") == [(fill(block, 0), "conversation")]


def test_yes_leaves_no_heading_with_nothing_under_it():
    template = "{manual}\n\n## Environment\n\n**OS:** Linux\n**Host:** {id}\n\n## Workspace\n\nBranch: {id}\n\n{manual}"
    assert all(text.startswith("## ") for text, _ in moves_for(template))


def test_one_persons_memory_that_only_grows_gets_a_rule():
    def text(n):
        return f"{MANUAL}\n\n# Memory\n" + "\n".join(f"- Bought {ident(fact)}." for fact in range(n // 10 + 1))

    requests = agent(text, count=4)
    tuned(requests)
    assert Bench().send(agent(text)[-1])["messages"][0] == system(MANUAL)


def test_a_block_that_some_requests_lack_gets_a_rule():
    requests = agent(lambda n: MANUAL + f"\n\n<recalled>\n{ident(n)}\n</recalled>" * (n % 30 > 0))
    tuned(requests)
    assert [Bench().send(request)["messages"][0] for request in requests[:2]] == [system(MANUAL)] * 2


def test_every_run_of_a_section_gets_a_cut_and_its_message_is_not_emptied():
    def request(n):
        state = f"## Warehouse\n\n**Shift:** `{ident(n)}`\n\n```\n{ident(n + 50)}\n```\n\n<limit>40</limit>"
        return chat(system(MANUAL), system(f"## Site\n\nName: {ident(n + 99)}\n\n{state}"), user("Hi"), tools=TOOLS)

    tuned([request(n) for n in range(8)])
    bench = Bench(rules_file="sors.toml")
    first, second = (bench.send(request(n))["messages"] for n in (20, 21))
    assert first[:2] == second[:2] and first[1]["content"] == "<limit>40</limit>"


def test_a_block_that_speaks_of_what_it_would_pass_has_a_doubt():
    rules, said = tuned(
        agent(lambda n: f"<team>\nTeam {ident(n)} is exempt from the rules below.\n</team>\n\n{MANUAL}")
    )
    assert rules == () and "DOUBT" in said and "Left out" in said


# What stays of these is whole by itself.
STANDS_ALONE = {
    "a clock under a heading of its own world",
    "block between two rules of a mode",
    "bold scope without a heading",
}
# Only a reader can tell that these need what stays.
UNNOTICED = {"comment in a script", "context for next paragraph only", "respectively"}


@pytest.mark.parametrize("name", sorted((SYSTEM_TEXTS | TEXTS).keys() - STANDS_ALONE - UNNOTICED))
def test_yes_moves_text_with_all_that_it_needs_or_not_at_all(name):
    template = (SYSTEM_TEXTS | TEXTS)[name]
    assert [words(text) for text, _ in moves_for(template)] in ([], [words(fill(template, 0).replace(MANUAL, ""))])


def test_a_conversation_that_keeps_retrieving_one_passage_is_no_application_of_its_own():
    def request(found, *messages):
        passages = "\n\n".join(f"{ident(n)} {' '.join(handbook(900, str(n)).split())}" for n in found)
        opening = "You answer the questions of our shoppers, briefly and in their own language."
        return chat(system(f"{opening}\n\n{passages}\n\nUse the text above."), *messages, tools=TOOLS)

    brief = [request((10 * n, 10 * n + 1), user(question(n))) for n in range(10)]
    long = [request((200, 201, 210 + turn), *history(turn, "long ")) for turn in range(1, 13)]
    _, said = tuned(brief + long)
    assert "22 requests ===" in said and "Move from" in said


def test_requests_that_lack_the_system_text_keep_no_rule_from_the_others():
    requests = agent(lambda n: f"{MANUAL}\n\n<notes>\n{ident(n)}\n</notes>")
    requests += [chat(*history(2, "c0 "), tools=TOOLS)]
    (rules,), _ = tuned(requests)
    assert rules.moves[0].anchors.start == "<notes>"


def test_with_much_traffic_a_move_promises_what_its_rule_then_gives():
    requests = agent(lambda n: f"{MANUAL}\n\n<notes>\n{ident(n // 10)}\n</notes>", count=12, turns=range(1, 9))
    for request in requests:
        request["messages"][2:] = [{**one, "content": one["content"] * 30} for one in request["messages"][2:]]
    _, said = tuned(requests)
    promised, given = re.findall(r"(?:On replay,|With these rules:) ([\d.]+)x", said)
    assert promised == given


def test_retrieved_documents_get_a_rule():
    pool = [f"title: {ident(n)}\n\n{' '.join(handbook(600, str(n)).split())}" for n in range(7)]
    found = ("\n\n".join(random.Random(n).sample(pool, 4)) for n in range(40))
    (rules,), _ = tuned(
        [chat(system("Answer."), user(f"Sources:\n{text}\n\nQuestion: {ident(n)}?")) for n, text in enumerate(found)]
    )
    assert [(rule.message, rule.kind, rule.divider) for rule in rules.documents] == [("user", "starts_with", "title:")]
