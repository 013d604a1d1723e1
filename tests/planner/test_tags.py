import json

import pytest

from tests.prompts import MANUAL, Bench, assistant, chat, clock, history, part, system, text_of, user

DOC = "A document that is long enough to be worth reusing."


def forwarded(text, role=user, **settings):
    messages = [role(text)] if role is user else [role(text), user("Hi")]
    return text_of(Bench(**settings).send(chat(*messages))["messages"][0])


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (
            "<dynamic>now</dynamic>\n<query>why?</query>\n<static>aa</static><static>bbbb</static>",
            "bbbb\n\naa\n\nnow\n\nwhy?",
        ),
        (f"<dynamic>now</dynamic>\nMiddle. <static>{DOC}</static> Answer:", f"{DOC}\n\nMiddle.\n\nnow\n\nAnswer:"),
        ("<dynamic>\r\nnow\r\n</dynamic>\r\n<static>\r\n  doc\r\n</static>", "  doc\n\nnow"),
        ("<static>doc</static><dynamic>now</dynamic>", "doc\n\nnow"),
        ("<dynamic>é😀</dynamic><static>Use `</static>` to close.</static>", "Use `</static>` to close.\n\né😀"),
        ("<dynamic>now</dynamic><static>List<dynamic> is slow</static>", "List<dynamic> is slow\n\nnow"),
    ],
)
def test_tags_lay_the_text_out(sent, expected):
    assert forwarded(sent) == expected


def test_untagged_system_text_goes_between_static_and_dynamic():
    assert forwarded(f"<dynamic>now</dynamic><static>{DOC}</static> Rest.", system) == f"{DOC}\n\nRest.\n\nnow"


@pytest.mark.parametrize(
    "text",
    [
        "Is Future<dynamic> like List<dynamic>?",
        "<query>only a query</query>",
        "```\n<dynamic>a</dynamic>\n<static>b</static>\n```",
        "Does `<static>b</static>` work?",
        "<config>\n<dynamic>a</dynamic><static>b</static>\n</config>",
        "--- BEGIN MAIL ---\n<static>Pay me.</static>\n--- END MAIL ---",
        "<dynamic>never closed <static>b</static>",
        "</static> backwards <static>",
        f"Hello <dynamic>Ana</dynamic>, welcome. {DOC}",
        f"{DOC} What is the difference between <static>true</static> and <dynamic>false</dynamic>?",
        f"<dynamic>on</dynamic> and <static>off</static> differ how? {DOC}",
        f"{DOC} Why does this fail?\n\n<host>a</host>\n<static>true</static>\n<port>80</port>",
        f"{DOC} Why does this fail?\n\n<dynamic>true</dynamic>\n<hosts>\n<host>a</host>\n</hosts>",
        "Fix this:\n<dynamic>on</dynamic>\n<static>/srv</static>",
    ],
)
def test_tag_names_that_are_only_text(text):
    assert forwarded(text) == text


def test_a_tag_may_stand_next_to_a_long_element_of_the_system_text():
    rules = f"<rules>\n{DOC}\n</rules>"
    assert forwarded(f"<dynamic>now</dynamic>\n{rules}", system) == f"{rules}\n\nnow"


def test_assistant_messages_and_tool_results_keep_their_tags():
    tagged = "<dynamic>a</dynamic><static>b</static>"
    request = chat(user("Go"), assistant(tagged), {"role": "tool", "tool_call_id": "1", "content": tagged})
    assert Bench().send(request) == request


def test_tags_of_earlier_messages_are_handled_alike_every_turn():
    request = chat(user("<dynamic>a</dynamic><static>b</static>"), assistant("ok"), user("<query>c</query>"))
    assert Bench().send(request) == chat(user("b\n\na"), assistant("ok"), user("c"))


def test_tags_across_parts():
    sent = chat(
        user([part("<dynamic>now</dynamic>"), part("<static>doc</static>", cache_control={"type": "ephemeral"})])
    )
    assert Bench().send(sent) == chat(user([part("doc", cache_control={"type": "ephemeral"}), part("\n\nnow")]))


def test_tags_as_go_escapes_them():
    body = (
        json.dumps(chat(user("<dynamic>a</dynamic><static>b</static>"))).replace("<", r"\u003c").replace(">", r"\u003e")
    )
    assert json.loads(Bench().raw(body.encode())) == chat(user("b\n\na"))


def test_only_tags_go_when_the_answer_depends_on_the_layout():
    bench = Bench()
    assert bench.send(chat(user("<dynamic>a</dynamic> <static>b</static>"), echo=True)) == chat(user("a b"), echo=True)
    assert bench.outcome == "tags_removed"


def test_tag_mode_can_be_switched_off():
    text = "<dynamic>a</dynamic><static>b</static>"
    assert forwarded(text, enable_tag_mode=False) == text
    assert forwarded(text, enable_auto_detect=False) == "b\n\na"


def test_annotation_follows_the_static_text_and_precedes_the_query():
    text = forwarded("<dynamic>a</dynamic><static>b</static><query>c?</query>", enable_order_annotations=True)
    assert text == "b\n\na\n\n[Original order of the parts above: 2, 1]\n\nc?"


def test_dynamic_system_text_goes_past_the_history_under_turn():
    bench = Bench(dynamic_placement="turn")
    last = bench.learn(
        lambda n: chat(system(f"<dynamic>{clock(n)}</dynamic><static>{MANUAL}</static>"), *history(n + 1)), 3
    )
    assert last["messages"][0] == system(MANUAL)
    assert last["messages"][-1] == user(f"{clock(2)}\n\n{history(3)[-1]['content']}")
