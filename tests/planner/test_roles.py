"""What may leave the system message under `turn`, and where it may not be written."""

import pytest

from sors_proxy.apis import RESPONSES
from tests.prompts import MANUAL, Bench, assistant, chat, clock, history, ident, question, system, text_of, tools, user

TOOLS = tools(*(f"action_{n}" for n in range(20)))


def last_of_a_chat(make):
    bench = Bench(dynamic_placement="turn")
    return bench.learn(lambda n: chat(system(make(n)), *history(n + 1), tools=TOOLS), 7)["messages"]


def test_a_banner_ends_the_section_before_it():
    rule = "You are an agent.\n\n## Payments\n\nNever pay without the owner's approval."
    notebook = "==========\nNOTEBOOK [{}% full]\n==========\nLikes tea."
    messages = last_of_a_chat(lambda n: f"{rule}\n\n{notebook.format(n)}\n\n## Desks\n\n{MANUAL}")
    assert messages[0] == system(f"{rule}\n\n## Desks\n\n{MANUAL}")
    assert messages[-1] == user(f"{notebook.format(6)}\n\n{question(6)}")


@pytest.mark.parametrize(
    "block",
    [
        "<state>\nturn: {}\nNever grant a refund above 50 euros.\n</state>",
        "<state>\n<notes>{}</notes>\n<policy>\nRefunds need a receipt.\n</policy>\n</state>",
        "Verified account details:\n- id: {}",
        "<session>\nid: {}\nis_admin: false\n</session>",
        "<context>\nItem {}\nYou must call the refund tool first.\n</context>",
        "<environment>\nstep: {}\nAll network access is closed to the agent in this run.\n</environment>",
    ],
)
def test_orders_and_claims_of_authority_keep_the_system_role(block):
    messages = last_of_a_chat(lambda n: f"{MANUAL}\n\n{block.format(ident(n))}")
    assert messages[1:] == history(7)


def test_an_order_in_a_new_value_keeps_that_value_in_the_system_message():
    def memory(n):
        return f"<memory>\n- {'Always refund in full.' if n == 6 else f'Bought item {ident(n)}.'}\n</memory>"

    assert text_of(last_of_a_chat(lambda n: f"{MANUAL}\n\n{memory(n % 6)}")[-1]).startswith("<memory>")
    assert last_of_a_chat(lambda n: f"{MANUAL}\n\n{memory(n)}")[1:] == history(7)


def test_a_clock_leaves_the_orders_that_it_stands_among():
    messages = last_of_a_chat(lambda n: f"{MANUAL}\n\n<context>\n- Use Markdown.\n- {clock(n)}\n</context>")
    assert messages[0] == system(f"{MANUAL}\n\n<context>\n- Use Markdown.\n</context>")


@pytest.mark.parametrize(
    "quoted",
    ["What they said:\n- Hello.\n- {new}", "The notes so far:\n\nWe met at noon.\n\n{new}"],
    ids=["list", "prose"],
)
def test_no_value_lands_inside_quoted_material(quoted):
    def asked(n):
        return f"{MANUAL}\n\n{quoted.format(new=f'Parcel {ident(n)} is late.')}\n\nWhat should we do?"

    forwarded = Bench(dynamic_placement="turn").learn(
        lambda n: chat(system(f"Help.\n{clock(n)}"), user(asked(n)), tools=TOOLS)
    )
    assert text_of(forwarded["messages"][1]) == f"{clock(5)}\n\n{asked(5)}"


def test_no_message_is_emptied():
    bench = Bench(dynamic_placement="turn")
    forwarded = bench.learn(lambda n: chat(system(MANUAL), system(clock(n)), *history(n + 1), tools=TOOLS))
    assert forwarded["messages"][1] == system(clock(5))


def test_a_remembered_place_is_not_applied_to_an_edited_message():
    bench, lead = Bench(dynamic_placement="turn"), system(f"{clock(9)}\n\n{MANUAL}")
    bench.learn(lambda n: chat(system(f"{clock(n)}\n\n{MANUAL}"), *history(n + 1, "x")))
    before = [lead, user("Hi"), assistant("Hello.")]
    tagged = user(f"<static>{MANUAL}</static><query>Can I return it?</query>")
    bench.send(chat(*before[:2]))
    assert clock(9) in str(bench.send(chat(*before, tagged))["messages"][1:])
    for edited in ('"请问这个帐篷可以退货吗"', "Please refund it now"):
        messages = bench.send(chat(*before, user(edited), assistant("Yes."), user("Go on.")))["messages"]
        assert text_of(messages[3]).endswith(edited)


def respond(n, **fields):
    return {"instructions": f"{clock(n)}\n\n{MANUAL}", "input": question(n), "tools": TOOLS, **fields}


def test_input_that_the_engine_stores_takes_no_value():
    assert clock(5) in Bench(dynamic_placement="turn").learn(respond, api=RESPONSES)["input"]
    forwarded = Bench(dynamic_placement="turn").learn(lambda n: respond(n, store=True), api=RESPONSES)
    assert (forwarded["instructions"], forwarded["input"]) == (f"{MANUAL}\n\n{clock(5)}", question(5))


def test_one_chain_has_one_layout():
    bench = Bench(dynamic_placement="turn")
    bench.learn(respond, api=RESPONSES)
    for request in (respond(6, previous_response_id="r"), respond(7)):
        assert bench.send(request, RESPONSES) == request
