"""The promises, over generated prompts and sequences of requests."""

import json
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sors_proxy.apis import CHAT
from sors_proxy.planner.text.strings import Part, Text, unescape
from tests.prompts import (
    MANUAL,
    Bench,
    assistant,
    chat,
    clocked,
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


@quick
@given(texts())
def test_a_remembered_template_gives_the_layout_that_a_fresh_reading_would(template):
    remembering, parsing = Bench(), Bench()
    parsing.rewriter.planner.knowledge.finder._fit = lambda *_, **__: None  # noqa: SLF001
    for n in range(9):
        request = chat(system(f"{fill(template, n)}\n\n{MANUAL}"), user("Hi"))
        assert remembering.send(request) == parsing.send(request)


@quick
@given(
    texts(),
    st.lists(st.sampled_from(["Hi", 'Say "x"', "a\nb", "é/\\", "<static>a</static>", "Hi"]), min_size=40, max_size=40),
    OPTIONS,
)
def test_a_shortcut_gives_what_the_long_way_would(template, questions, options):
    short, long = Bench(**options), Bench(**options)
    for n, asked in enumerate(questions):
        text = f"{template}\n\n{MANUAL}".replace("@T", stamp(n // 2)).replace("@I", f"{n:06}")
        body = json.dumps(chat(system(text), user(asked), echo=n == 35)).encode()
        draft = long.rewriter.open(CHAT, body)
        forwarded = b"".join(long.rewriter.plan(draft))
        long.rewriter.learn(draft.lessons)
        assert (short.raw(body), short.outcome) == (forwarded, draft.outcome)


def test_a_known_body_is_not_parsed_unless_more_than_its_question_differs():
    bench = Bench()
    bench.learn(clocked, 30)
    assert bench.draft.parsed is None and bench.outcome == "reordered"
    body = json.dumps(clocked(30)).encode()
    smuggled = body.replace(b'?"}]}', b'?"}], "echo": true, "x": [{"y": "z"}]}')
    assert (bench.raw(smuggled), bench.outcome) == (smuggled, "layout_dependent")


@quick
@given(st.text('a\n"\\/é中😀\x01', max_size=12), st.integers(0, 12), st.booleans())
def test_offsets_in_escaped_text(text, ascii_until, escapes_slashes):
    spelled = json.dumps(text[:ascii_until])[1:-1] + json.dumps(text[ascii_until:], ensure_ascii=False)[1:-1]
    raw = (spelled.replace("/", "\\/") if escapes_slashes else spelled).encode()
    offsets = Text([Part(raw)]).byte_offsets(range(len(text) + 1))
    assert [unescape(raw[: offsets[i]]) for i in range(len(text) + 1)] == [text[:i] for i in range(len(text) + 1)]
