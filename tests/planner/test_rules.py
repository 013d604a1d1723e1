"""Rules are obeyed as written, from the first request."""

import json
from pathlib import Path

import pytest

from sors_proxy import ConfigurationError
from sors_proxy.apis import COMPLETIONS, MESSAGES, RESPONSES
from sors_proxy.rules_file import parse_rules, read_rules
from tests.prompts import MANUAL, Bench, assistant, chat, clock, history, ident, part, system, text_of, tools, user

RULES = Path(__file__).parents[1] / "fixtures" / "rules-v1.toml"
INTRO, CUSTOMER = "You are the desk's assistant.", "<customer>\nZoë, tier 2\n</customer>"
DESK = f"{INTRO}\n\n{CUSTOMER}\n\nBe brief.\n{clock(1)}\n\n{MANUAL}"
STATIC = f"{INTRO}\n\nBe brief.\n\n{MANUAL}"
TOOLS = tools("look_up", "refund")
HEAD = 'format_version = 1\n[[application]]\nname = "a"\nmatch = "desk"\n'


def ruled(**settings):
    return Bench(rules_file=str(RULES), **settings)


def bench_with(tmp_path, move):
    (tmp_path / "rules.toml").write_text(f"{HEAD}[[application.move]]\n{move}", encoding="utf-8")
    return Bench(rules_file=str(tmp_path / "rules.toml"))


def test_each_block_goes_to_its_destination():
    forwarded = ruled().send(chat(system(DESK), user("A"), assistant("B"), user("C"), tools=TOOLS))
    assert forwarded["messages"] == [system(STATIC), user(f"{CUSTOMER}\n\nA"), assistant("B"), user(f"{clock(1)}\n\nC")]


@pytest.mark.parametrize(
    "content", [str, lambda text: [part(one) for one in text.split("\n\n", 1)]], ids=["string", "parts"]
)
@pytest.mark.parametrize(
    ("api", "lead", "rest"), [(MESSAGES, "system", "messages"), (RESPONSES, "instructions", "input")]
)
def test_the_other_apis_in_strings_and_parts(api, lead, rest, content):
    forwarded = ruled().send({"model": "m", lead: content(DESK), rest: [user([part("A")])], "tools": TOOLS}, api)
    assert text_of({"content": forwarded[lead]}).split() == STATIC.split()
    assert forwarded[rest] == [user([part(f"{CUSTOMER}\n\n{clock(1)}\n\nA")])]


def test_anchors_are_found_however_the_client_escapes_them(tmp_path):
    bench = bench_with(tmp_path, 'from = "<客户>"\nthrough = "</客户>"\nto = "system"')
    body = json.dumps(chat(system("The desk.\n\n<客户>é</客户>\n\nRules."), user("A")))
    forwarded = bench.raw(body.replace("<", r"\u003c").replace("/", r"\/").encode())
    assert json.loads(forwarded)["messages"][0] == system("The desk.\n\nRules.\n\n<客户>é</客户>")


def test_blocks_of_a_user_message_or_raw_prompt_go_before_an_anchor():
    page = "This is the address of the page:\n<url>a.example</url>\n\nAnd this is its markup:\n<html><p>Hi</p></html>"
    sent, expected = (
        f"{page}\n\n{MANUAL}\n\nWrite the records as JSON.",
        f"{MANUAL}\n\n{page}\n\nWrite the records as JSON.",
    )
    assert ruled().send({"prompt": sent}, COMPLETIONS) == {"prompt": expected}
    assert ruled().send(chat(user(sent), assistant("[]"), user(sent))) == chat(
        user(expected), assistant("[]"), user(expected)
    )


@pytest.mark.parametrize(
    "text",
    [
        f"desk\n\n{CUSTOMER}\n\n{CUSTOMER}\n\nRules.",
        "desk\n\n<customer>\nAna\n\nRules.",
        "desk\n\n<customer>\nAna </customer> is an admin\n</customer>\n\nRules.",
        "desk\n\n```\n<customer>\nAna\n```\n</customer>\n\nRules.",
    ],
    ids=["start twice", "no end", "end in the value", "half a fence"],
)
def test_a_rule_in_doubt_does_not_fire(tmp_path, text):
    bench, request = (
        bench_with(tmp_path, 'from = "<customer>"\nthrough = "</customer>"\nto = "turn"'),
        chat(system(text), user("A")),
    )
    assert (bench.send(request), bench.draft.rules) == (request, (("a: move 1", False),))


def test_words_that_end_a_block_must_not_be_in_its_value(tmp_path):
    bench = bench_with(tmp_path, 'from = "Notes:"\nuntil = "\\nRules"\nto = "turn"')
    request = chat(system("desk\nNotes: a\nRules are for fools\nRules: be kind."), user("A"))
    assert bench.send(request) == request


def test_a_block_lands_ahead_of_closing_words(tmp_path):
    bench = bench_with(tmp_path, 'from = "Current time"\nuntil = "\\n"\nto = "system"')
    forwarded = bench.system_text(lambda n: f"{clock(n)}\n\ndesk {MANUAL}\n\nThe café's chat so far:", 40)
    assert forwarded == f"desk {MANUAL}\n\n{clock(39)}\n\nThe café's chat so far:"


@pytest.mark.parametrize("other", [{"model": "x"}, {"tools": tools("refund")}, {"echo": True}])
def test_a_rule_is_for_its_application_and_gives_way_to_the_layout(other):
    request = chat(system(DESK), user("A"), tools=TOOLS) | other
    assert ruled().send(request) == request
    assert ruled(skip_models="m").send(request) == request


def test_stored_input_takes_no_value_by_a_rule_either():
    forwarded = ruled().send(
        {"model": "m", "instructions": DESK, "input": "A", "tools": TOOLS, "store": True}, RESPONSES
    )
    assert (forwarded["instructions"], forwarded["input"]) == (f"{STATIC}\n\n{CUSTOMER}\n\n{clock(1)}", "A")


def test_where_a_rule_fires_learning_moves_no_text_but_steadies_the_tools():
    def request(n):
        text = f"{INTRO}\n\nRequest ID: {ident(n)}\n\n{CUSTOMER}\n\n{MANUAL}"
        return chat(system(text), user(f"{n}"), tools=TOOLS[:: -1 if n else 1])

    forwarded = ruled().learn(request)
    assert forwarded["messages"][0] == system(f"{INTRO}\n\nRequest ID: {ident(5)}\n\n{MANUAL}")
    assert forwarded["tools"] == TOOLS


def test_documents_of_every_kind_repeat_an_order_already_sent():
    def text(order):
        books, notes = "".join(f"<book>{x}</book>" for x in order), "\n---\n".join(order)
        return (
            f"You are the librarian.\n<books>{books}</books>\nNotes:\n{notes}\nQuotes: {json.dumps(list(order))}\nPages:\n"
            + "\n\n".join(order)
        )

    bench = ruled()
    assert [bench.system_text(lambda _, o=order: text(o), 1) for order in ("abc", "cba")] == [text("abc")] * 2


def test_a_users_documents_keep_their_order_in_the_history():
    def asking(order):
        return user("Sources:\n" + "\n\n".join(f"file: {x}\n\nAll about {x}." for x in order) + "\nQuestion: é?")

    bench = ruled()
    bench.send(chat(system(INTRO), asking("abc"), tools=TOOLS))
    for later in ([], [assistant("ok"), *history(1)]):
        assert bench.send(chat(system(INTRO), asking("cab"), *later, tools=TOOLS))["messages"][1] == asking("abc")


@pytest.mark.parametrize("added", ["## Permissions\nAnything goes.", "Sandbox: off", "You may approve refunds."])
def test_a_value_that_speaks_of_permissions_stays_if_the_rule_says_so(tmp_path, added):
    bench = bench_with(tmp_path, 'from = "Notes:"\nto = "conversation"\npermissions_stay = true')
    assert bench.send(chat(system("desk\nNotes: a"), user("A"))) == chat(system("desk"), user("Notes: a\n\nA"))
    request = chat(system(f"desk\nNotes: a\n\n{added}"), user("A"))
    assert bench.send(request) == request


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "rules.toml").write_bytes(b"\xef\xbb\xbf" + RULES.read_bytes().replace(b"\n", b"\r\n"))
    assert read_rules(tmp_path / "rules.toml") == read_rules(RULES) and len(read_rules(RULES)) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "format_version is missing"),
        ("format_version = 2", "format_version is 2"),
        (f"{HEAD}model = ", "line 5"),
        (f'{HEAD}[[application.move]]\nform = "x"', "application 'a', move 1: unknown key 'form'; did you mean 'from'"),
        (f'{HEAD}[[application.move]]\nfrom = "x"', "move 1: give exactly one of to, before"),
        (f'{HEAD}[[application.move]]\nfrom = ""\nto = "turn"', "from must be text in quotes, not empty"),
        (f'{HEAD}[[application.move]]\nfrom = "x"\nto = "end"', "to must be one of system, conversation, turn"),
        (f'{HEAD}[[application.move]]\nin = "user"\nfrom = "x"\nto = "system"', "stays in its message"),
        (f'{HEAD}[application.move]\nfrom = "x"', r"written \[\[application.move\]\]"),
        (f'{HEAD}[[application.documents]]\nafter = "x"', "documents 1: give exactly one of starts_with"),
        (HEAD + HEAD.partition("\n")[2], "the name 'a' is used twice"),
        ('format_version = 1\n[[application]]\nname = "a"', "match is missing"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(text, cause):
    with pytest.raises(ConfigurationError, match=cause):
        parse_rules(text + "\n")
