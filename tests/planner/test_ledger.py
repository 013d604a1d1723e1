"""A move is made only where it pays."""

import random

import pytest

from tests.prompts import (
    MANUAL,
    Bench,
    assistant,
    chat,
    clock,
    handbook,
    history,
    ident,
    prefill,
    question,
    stamp,
    system,
    tools,
    user,
)

TOOLS = tools(*(f"action_{n}" for n in range(30)))


def test_a_document_that_is_worth_more_than_the_rules_behind_it_stays():
    documents = [f"{ident(n)}\n\n{handbook(9000, str(n))}" for n in range(12)]
    requests = [
        chat(
            system(f"<document>\n{text}\n</document>\n\n{MANUAL[:400]}.\n\n<task>\n{question(task)}\n</task>"),
            user("Go."),
        )
        for task in range(3)
        for text in documents
    ]
    bench = Bench(dynamic_placement="turn")
    assert [bench.send(request) for request in requests] == requests


def test_retrieved_text_that_recurs_costs_no_more_under_turn():
    rng, pool = random.Random(1), [" ".join(handbook(900, f"doc {n}").split()) for n in range(6)]
    requests = []
    for name in range(12):
        for turns in (1, 2, 3):
            found = "\n\n".join(pool[rng.randrange(2) :][:3] + rng.sample(pool[4:], 1))
            requests.append(chat(system(f"Be brief.\n\n<context>\n{found}\n</context>"), *history(turns, f"c{name} ")))
    bench = Bench(dynamic_placement="turn")
    assert sum(prefill(map(bench.send, requests))) <= 1.05 * sum(prefill(requests))


def test_a_move_stops_when_it_has_stopped_paying():
    bench = Bench()
    bench.system_text(lambda n: f"You help Ana.\n\n{clock(n)}\n\n{MANUAL}")
    assert bench.outcome == "reordered"
    bench.system_text(lambda n: f"You help with case {ident(n)}.\n\n{clock(n + 10)}\n\n{MANUAL}", 400)
    assert bench.outcome != "reordered"


def test_slots_that_pay_only_together_move_together():
    text = Bench().system_text(lambda n: f"<env>\ncwd: {ident(n)}\n</env>\n\nBe brief.\n\n{clock(n)}\n\n{MANUAL}")
    assert text == f"Be brief.\n\n{MANUAL}\n\n<env>\ncwd: {ident(5)}\n</env>\n\n{clock(5)}"


@pytest.mark.parametrize(("position", "outcome"), [("before", "reordered"), ("after", "turn_would_help")])
def test_the_end_of_the_system_text_is_worth_more_behind_the_tools(position, outcome):
    bench = Bench(tools_position=position)
    bench.learn(
        lambda n: chat(system(f"<env>\ncwd: {ident(n)}\n</env>\n\n{MANUAL[:300]}."), user(f"{n}?"), tools=TOOLS)
    )
    assert bench.outcome == outcome


def test_under_turn_a_conversations_values_open_its_first_user_message():
    bench = Bench(dynamic_placement="turn")
    for name in range(5):
        env = f"<env>\ncwd: {ident(name)}\n</env>"
        for turns in (1, 2, 3):
            first, *later = history(turns, f"c{name} ")
            forwarded = bench.send(chat(system(f"{MANUAL}\n\n{env}"), first, *later, tools=TOOLS))
    assert forwarded["messages"] == [system(MANUAL), user(f"{env}\n\n{first['content']}"), *later]


@pytest.mark.parametrize("rule", ["", "Copy each code verbatim.\n\n"])
def test_under_turn_a_request_may_end_in_a_system_note(rule):
    bench, messages = Bench(dynamic_placement="turn"), []
    for n in range(5):
        messages += [user(question(n)), system(f"Budget: {900 - n}")]
        forwarded = bench.send(chat(system(f"{clock(n)}\n\n{rule}{MANUAL}"), *messages))
        messages.append(assistant(ident(n, 60)))
    assert forwarded["messages"][-2:] == [user(f"{clock(4)}\n\n{question(4)}"), system("Budget: 896")]


def test_a_time_that_jumps_about_is_no_clock():
    jumps = random.Random(1).sample(range(10**6), 20)
    for times, moved in ((range(20), True), (jumps, False)):
        bench = Bench()
        bench.system_text(lambda n, times=times: f"Aika: {stamp(times[n])}\n\n{MANUAL}", 20)
        assert (bench.outcome == "reordered") is moved
