"""The promises, over generated prompts and sequences of requests."""

import json
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sors_proxy.rules_file import parse_rules
from tests.prompts import (
    MANUAL,
    Bench,
    assistant,
    chat,
    history,
    ident,
    part,
    stamp,
    system,
    text_of,
    tools,
    user,
    words,
)

quick = settings(
    max_examples=120, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

# T and I stand for a changing time and id.
FRAGMENTS = [
    *MANUAL.split("\n\n")[:6], "Current time: @T", "The time is @T.", "Request ID: @I", "User: @I\nPlan: pro", "现在是@T。",
    "Notes:\n- @I\n- é😀 \\n", "<env>\n@I\n</env>", "<env>", "</env>", "## State\n@I", "```", "```\n@I\n```", "-----",
    "Context:", '{"id": "@I"}', "BEGIN DATA", "END DATA", "See above.", "Question: why @I?", "Answer:", "<doc>@I</doc>",
    "<doc>Tents are kept in the north wing.</doc>", "    indented", "| a | @I |", "Step 2: go",
]  # fmt: skip
TAGS = [
    "<static>",
    "</static>",
    "<dynamic> @T </dynamic>",
    "<static> Rules are rules. </static>",
    "<query> Why? </query>",
]
GAPS = st.sampled_from(["\n\n", "\n\n", "\n", " ", "\r\n\r\n", "\n\n\n  "])
OPTIONS = st.fixed_dictionaries(
    {"dynamic_placement": st.sampled_from(["system", "turn"]), "enable_document_reorder": st.booleans()}
)


def texts(fragments=FRAGMENTS):
    pieces = st.lists(
        st.tuples(st.sampled_from(fragments) | st.text("aé。.:<>\\\"' \n#-1", max_size=6), GAPS), min_size=1, max_size=9
    )
    return pieces.map(lambda pairs: "".join(text + gap for text, gap in pairs))


def contents(fragments=FRAGMENTS):
    return texts(fragments) | st.lists(texts(fragments), min_size=1, max_size=3)


def fill(content, n):
    if isinstance(content, list):
        return [part(fill(text, n)) for text in content]
    return content.replace("@T", stamp(n)).replace("@I", ident(n, 4 + n % 5))


def untagged(messages):
    return words(re.sub(r"</?(?:static|dynamic|query)>", " ", "\n".join(map(text_of, messages))))


@quick
@given(
    st.lists(contents(FRAGMENTS + TAGS), max_size=2), contents(FRAGMENTS + TAGS), OPTIONS, st.booleans(), st.booleans()
)
def test_nothing_is_lost_or_invented_and_text_keeps_its_role(lead, asked, options, grows, ascii_only):
    bench, earlier = Bench(**options), []
    for n in range(7):
        sent = chat(
            *(system(fill(c, n)) for c in lead),
            *earlier,
            user(fill(asked, n)),
            tools=tools(*("ab" if n % 2 else "ba")),
            z=1,
            a=2,
        )
        forwarded = json.loads(bench.raw(json.dumps(sent, ensure_ascii=ascii_only).encode()))
        assert bench.outcome != "unparsed"
        before, after = sent["messages"], forwarded["messages"]
        assert list(forwarded) == list(sent) and sorted(map(repr, forwarded["tools"])) == sorted(
            map(repr, sent["tools"])
        )
        assert [m["role"] for m in after] == [m["role"] for m in before]
        assert [m for m in after if m["role"] == "assistant"] == [m for m in before if m["role"] == "assistant"]
        assert untagged(after) == untagged(before)
        assert not untagged(after[: len(lead)]) - untagged(before[: len(lead)])
        if options["dynamic_placement"] == "system":
            assert [untagged([m]) for m in after[len(lead) :]] == [untagged([m]) for m in before[len(lead) :]]
        if grows:
            earlier += [before[-1], assistant(f"<static>{n}</static>")]


@quick
@given(contents(), contents(), OPTIONS)
def test_a_prompt_that_never_changes_is_forwarded_byte_for_byte(lead, asked, options):
    bench, body = Bench(**options), json.dumps(chat(system(fill(lead, 0)), user(fill(asked, 0)))).encode()
    assert all(bench.raw(body) == body for _ in range(5))


@quick
@given(st.sampled_from(FRAGMENTS), st.lists(st.integers(0, 5), min_size=8, max_size=20), st.booleans())
def test_history_stays_put_however_conversations_interleave(header, order, documents):
    bench, sent, forwarded = Bench(enable_document_reorder=documents), {}, {}
    for n, name in enumerate(order):
        messages = sent.setdefault(name, [])
        messages.append(user(fill(f"{header}\n\n{MANUAL}\n\nQuestion: why @I?", n)))
        now = bench.send(chat(*messages, tools=tools(*("abc" if n % 2 else "cba"))))
        before = forwarded.get(name, now)
        assert now["messages"][: len(before["messages"])] == before["messages"] and now["tools"] == before["tools"]
        forwarded[name] = now
        messages.append(assistant("ok"))


SPELLINGS = [
    json.dumps,
    lambda body: json.dumps(body, ensure_ascii=False, separators=(",", ":")),
    lambda body: json.dumps(body, ensure_ascii=False).translate({ord(c): f"\\u{ord(c):04x}" for c in "<>&"}),
    lambda body: json.dumps(body, indent=1).replace("/", "\\/"),
]
INTRO = "Zoë's <desk> & co/ltd."
RULES = [
    'move]]\nfrom = "<kündin>"\nthrough = "</kündin>"\nto = "turn"',  # it matches, and never fires
    'move]]\nfrom = "<env>"\nthrough = "</env>"\nto = "conversation"',
    'move]]\nfrom = "Current time"\nuntil = "\\n"\nto = "system"',
    'move]]\nin = "user"\nfrom = "<env>"\nthrough = "</env>"\nbefore = "Question:"',
    'documents]]\nafter = "Context:"\nparagraphs = true',
]


@quick
@given(
    st.lists(contents([*FRAGMENTS, *TAGS[2:], INTRO]), min_size=1, max_size=3),
    contents(FRAGMENTS + TAGS[2:]),
    st.sets(st.sampled_from(RULES)),
    OPTIONS,
)
def test_every_word_arrives_once_and_in_one_layout_however_the_json_is_spelled(lead, asked, rules, options):
    text = f'format_version = 1\n[[application]]\nname = "a"\nmatch = "{INTRO}"\n'
    parsed = parse_rules(text + "".join(f"[[application.{rule}\n" for rule in sorted(rules)))
    benches = [Bench(**options) for _ in SPELLINGS]
    for bench in benches:
        bench.rewriter.planner.rules = parsed
    for n in range(6):
        systems = [system(fill(content, n)) for content in (*lead, f"{INTRO}\n\n{MANUAL}")]
        sent = chat(*systems, *history(n % 3 + 1)[:-1], user(fill(asked, n)), tools=tools("é"))
        first, *others = [
            json.loads(bench.raw(spell(sent).encode())) for bench, spell in zip(benches, SPELLINGS, strict=True)
        ]
        assert untagged(first["messages"]) == untagged(sent["messages"])
        assert all(other == first for other in others)
