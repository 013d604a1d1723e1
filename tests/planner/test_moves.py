"""Templates that break a cache. Each is `before + slot + after`, and its slot must end up last, in one piece."""

import json
import textwrap
from datetime import datetime, timedelta

import pytest

from tests.prompts import MANUAL, NAMES, Bench, chat, clock, ident, part, question, stamp, system, text_of, user, words

INTRO = "You are the assistant of an outdoor shop."
CHINESE = (
    "## 退货规则\n\n" + "顾客可以在收货后三十天内退货，商品必须保持完好。运费由商店承担，退款将在五个工作日内到账。" * 6
)
JAPANESE = (
    "## 返品について\n\n"
    + "商品の到着から三十日以内であれば返品できます。送料は当店が負担します。返金は五営業日以内に行います。" * 6
)


def at(number, form):
    return (datetime(2026, 8, 29, 22, 58) + timedelta(hours=31 * number, seconds=67 * number)).strftime(form)


def memories(n, bullet="-"):
    return "\n".join(f"{bullet} {NAMES[(n + i) % 12]} bought item {ident(n + i, 5)}" for i in range(3))


SLOTS = {
    "clock paragraph": (f"{INTRO}\n\n", clock, "\n\n"),
    "clock line": (f"{INTRO}\n", clock, "\nBe friendly.\n\n"),
    "clock sentence": (f"{INTRO} ", lambda n: f"Today is {at(n, '%A, %B %d, %Y')}.", " Be friendly.\n\n"),
    "clock with a place": (f"{INTRO} ", lambda n: f"Right now it is {at(n, '%I:%M %p')} in Berlin.", "\n\n"),
    "clock under a title": ("# Shop assistant\n", lambda n: f"Date: {stamp(n)}", "\nBe friendly.\n\n"),
    "clock below its label": (f"{INTRO}\n\n", lambda n: f"Current time:\n{stamp(n)}", "\n\n"),
    "element in a numbered chapter": (
        f"## 1. Shop\n\n{'We sell tents to you. ' * 20}\n\n",
        lambda n: f"<cart>{ident(n)}</cart>",
        "\n\n",
    ),
    "data in a subsection": (f"# Shop\n\n{INTRO}\n\n", lambda n: f"## Basket\n- {ident(n)}", "\n\n"),
    "bold clock": (f"{INTRO}\n\n", lambda n: f"**Current date:** {at(n, '%d %b %Y')}", "\n\n"),
    "bracketed timestamp": ("", lambda n: f"[{stamp(n)}]", f"\n{INTRO}\n\n"),
    "clock inside the instructions element": (
        f"<instructions>\n{INTRO}\n",
        clock,
        "\nBe friendly.\n</instructions>\n\n",
    ),
    "clock element": (f"{INTRO}\n", lambda n: f"<current_datetime>{stamp(n)}</current_datetime>", "\n\n"),
    "knowledge cutoff beside the date": (
        f"{INTRO}\nKnowledge cutoff: 2024-06\n",
        lambda n: f"Current date: {at(n, '%Y-%m-%d')}",
        "\n\n",
    ),
    "request id": (f"{INTRO}\n", lambda n: f"X-Request-ID: {ident(n, 8)}-{ident(n + 50, 4)}-{ident(n + 99)}", "\n\n"),
    "key=value ids": ("", lambda n: f"trace_id={ident(n)}", f"\n\n{INTRO}\n\n"),
    "fields with a clock": (f"{INTRO}\n\n", lambda n: f"User: {NAMES[n % 12]}\nPlan: pro\n{clock(n)}", "\n\n"),
    "JSON with an id": (
        "",
        lambda n: json.dumps({"user": NAMES[n], "trace_id": ident(n)}, indent=2),
        f"\n\n{INTRO}\n\n",
    ),
    "clock bullet among rules": (f"{INTRO}\n\nRules:\n- Be brief.\n", lambda n: f"- {clock(n)}", "\n- Be kind.\n\n"),
    "clock section": (f"{INTRO}\n\n", lambda n: f"## Current Time\n{stamp(n)}", "\n\n"),
    "Finnish clock": (
        "",
        lambda n: f"Kellonaika: {stamp(n)}",
        "\n\nOlet kaupan avustaja ja vastaat aina lyhyesti.\n\n",
    ),
    "Dutch clock amid prose": ("Je bent een assistent. ", lambda n: f"Het is nu {stamp(n)}.", " Wees kort.\n\n"),
    "Hindi clock": ("", lambda n: f"वर्तमान समय {stamp(n)} है", "\n\n"),
    "memory with a note on how to read it": (
        f"{INTRO}\n\n",
        lambda n: f"<memory>\n{memories(n)}\n</memory>\n\nNote: these memories may be out of date.",
        "\n\n",
    ),
    "bulleted fields": (f"{INTRO}\n\n", lambda n: f"* {clock(n)}\n* Locale: en-GB", "\n\n"),
    "list with a lead-in": (f"{INTRO}\n\n", lambda n: f"What you remember about the user:\n{memories(n)}", "\n\n"),
    "star list behind a blank line": (f"{INTRO} ", lambda n: f"Here is what you know.\n\n{memories(n, '*')}", "\n\n"),
    "indented fields": (f"{INTRO}\n\n", lambda n: f"Caller:\n    name: {NAMES[n % 12]}\n    queue: {n}", "\n\n"),
    "table": (f"{INTRO}\n\n", lambda n: f"Stock:\n\n| Item | Left |\n|---|---|\n| tents | {n} |", "\n\n"),
    "element with a lead-in": (
        f"{INTRO}\n\n",
        lambda n: f"About the workspace:\n<env>\ncwd: /srv/{ident(n)}\n</env>",
        "\n\n",
    ),
    "run of elements": (f"{INTRO}\n", lambda n: f"<memory>{ident(n)}</memory>\n<memory>{ident(n + 7)}</memory>", "\n"),
    "one-line JSON with a label": (
        f"{INTRO}\n",
        lambda n: f"Game state: {json.dumps({'hp': n, 'room': ident(n)})}",
        "\n\n",
    ),
    "fenced YAML": (f"{INTRO}\n\n", lambda n: f"Cluster status:\n```yaml\npods: {n}\n\nnodes: 3\n```", "\n\n"),
    "section with a changing heading": (f"{INTRO}\n\n", lambda n: f"## Weather in {NAMES[n]}ville\nWind: calm", "\n\n"),
    "passages": (
        f"{INTRO}\n\n",
        lambda n: f"Retrieved context:\n\nParcel {ident(n)} left the depot.\n\nVan {n} is late.",
        "\n\n",
    ),
    "rule lines": ("", lambda n: f"Context information is below.\n-------\nParcel {ident(n)} left.\n-------", "\n"),
    "begin and end markers": (
        f"{INTRO}\n\n",
        lambda n: f"[BEGIN MEMORY]\nParcel {ident(n)}.\n\nLate.\n[END MEMORY]",
        "\n\n",
    ),
    "bracket tags": (f"{INTRO}\n\n", lambda n: f"[MEMORY]\nLikes item {ident(n)}.\n[/MEMORY]", "\n\n"),
    "German clock": (
        "Du bist ein Assistent. ",
        lambda n: f"Heute ist Montag, der {n + 1}. März 2026.",
        " Sei nett.\n\n",
    ),
    "French clock": ("Tu es un assistant.\n", lambda n: f"Date actuelle : {at(n, '%d/%m/%Y %Hh%M')}", "\n\n"),
    "Spanish clock": ("Eres un asistente. ", lambda n: f"Hoy es {n + 1} de marzo de 2026.", "\n\n"),
    "Russian clock": ("", lambda n: f"Текущее время: {at(n, '%d.%m.%Y %H:%M')}", "\n\n"),
    "Korean clock": ("", lambda n: f"현재 시간: {at(n, '%Y년 %m월 %d일 %H:%M')}", "\n\n"),
    "Chinese clock": (
        "你是一个客服助手。",
        lambda n: f"现在是{at(n, '%Y年%m月%d日 %H点%M分')}。",
        f"请礼貌回答。\n\n{CHINESE}\n\n",
    ),
    "Chinese list": (
        "你是一个客服助手。\n\n",
        lambda n: f"用户信息：\n- 编号：{ident(n)}\n- 等级：金卡",
        f"\n\n{CHINESE}\n\n",
    ),
    "Japanese clock": (
        "あなたは店員です。",
        lambda n: f"現在の日時は{at(n, '%Y年%m月%d日 %H時%M分')}です。",
        f"\n\n{JAPANESE}\n\n",
    ),
}
HEADINGS = {
    "markdown": lambda title: f"## {title}",
    "bold": lambda title: f"**{title}**",
    "capitals": str.upper,
    "underlined": lambda title: f"{title}\n{'-' * len(title)}",
    "banner": lambda title: f"=== {title} ===",
    "bracketed": lambda title: f"[{title}]",
    "plain": lambda title: title,
}


def assert_moved_last(make_slot, lay_out, count=8):
    bench = Bench()
    forwarded = [bench.system_text(lambda _, n=n: lay_out(make_slot(n)), 1) for n in range(count)]
    starts = set()
    for number in range(3, count):
        slot = make_slot(number)
        assert forwarded[number].endswith(slot), bench.outcome
        assert words(forwarded[number]) == words(lay_out(slot))
        starts.add(forwarded[number].removesuffix(slot))
    assert len(starts) == 1


@pytest.mark.parametrize("name", SLOTS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_slot_moves_behind_the_static_text(name, line_end):
    before, slot, after = SLOTS[name]
    assert_moved_last(
        lambda n: slot(n).replace("\n", line_end),
        lambda value: before.replace("\n", line_end) + value + (after + MANUAL).replace("\n", line_end),
    )


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%f+02:00", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%A, %d %B %Y", "%b. %d, %Y at %I:%M p.m. EST",
        "%a %b %d %H:%M:%S UTC %Y", "%s", "%Y%m%d_%H%M%S", "%B %dth, %Y", "%H:%M (Europe/Paris)",
    ],
)  # fmt: skip
@pytest.mark.parametrize("wording", ["Current date: {}", "Today is {}."])
def test_dates_in_any_spelling(form, wording):
    assert_moved_last(lambda n: wording.format(at(n, form)), lambda slot: f"{INTRO}\n{slot}\nBe friendly.\n\n{MANUAL}")


@pytest.mark.parametrize("style", HEADINGS)
def test_section_moves_under_any_style_of_heading(style):
    heading = HEADINGS[style]
    manual = "\n\n".join(heading(p[3:]) if p.startswith("## ") else p for p in MANUAL.split("\n\n"))
    assert_moved_last(
        lambda n: f"{heading('Session details')}\nSender: {ident(n)}", lambda slot: f"{INTRO}\n\n{slot}\n\n{manual}"
    )


@pytest.mark.parametrize("width", range(48, 100, 3))
def test_clock_in_hard_wrapped_prose(width):
    def text(n):
        opening = f"{INTRO} The current date and time is Monday, March 09, 2026, 10:{n:02}:00 AM. Answer in the language of the question."
        return "\n\n".join(textwrap.fill(p, width) for p in [opening, *MANUAL.split("\n\n")])

    forwarded = " ".join(Bench().system_text(text).split())
    assert forwarded.endswith("The current date and time is Monday, March 09, 2026, 10:05:00 AM.")
    assert forwarded.startswith(f"{INTRO} Answer in the language of the question. ##")


def test_prompt_indented_in_source_code():
    forwarded = Bench().system_text(lambda n: "\n" + textwrap.indent(f"{INTRO}\n{clock(n)}\n\n{MANUAL}\n", "        "))
    assert forwarded.endswith(clock(5))


def test_clock_in_a_prompt_of_one_paragraph():
    rules = " ".join(MANUAL.replace("## ", "").split())
    assert (
        Bench().system_text(lambda n: f"{INTRO} The time now is {stamp(n)}. {rules}")
        == f"{INTRO} {rules}\n\nThe time now is {stamp(5)}."
    )


@pytest.mark.parametrize(
    "messages",
    [
        lambda n: [{"role": "developer", "content": f"{clock(n)}\n\n{MANUAL}"}],
        lambda n: [system(INTRO), {"role": "developer", "content": f"{clock(n)}\n\n{MANUAL}"}],
        lambda n: [system([part(clock(n)), part(MANUAL)])],
        lambda n: [system([part(f"{INTRO} "), part(f"{clock(n)}\n"), part(MANUAL)])],
    ],
)
def test_the_parts_of_a_system_message_are_one_text(messages):
    *forwarded, _ = Bench().learn(lambda n: chat(*messages(n), user(question(n))))["messages"]
    assert [m["role"] for m in forwarded] == [m["role"] for m in messages(5)]
    assert all(text_of(m).strip() for m in forwarded)
    assert text_of(forwarded[-1]).rstrip().endswith(clock(5))
    glued = "\n".join(
        m["content"] if isinstance(m["content"], str) else "".join(p["text"] for p in m["content"]) for m in forwarded
    )
    assert words(glued) == words("\n".join(map(text_of, messages(5))))


def test_session_values_go_ahead_of_request_values():
    forwarded = Bench().system_text(lambda n: f"{clock(n)}\n\n<env>\ncwd: {ident(n // 4)}\n</env>\n\n{MANUAL}", 16)
    assert forwarded == f"{MANUAL}\n\n<env>\ncwd: {ident(3)}\n</env>\n\n{clock(15)}"


@pytest.mark.parametrize(
    "ending",
    [
        "The conversation so far:",
        "The user's message follows.",
        "End each reply with exactly this line:\n\nStay dry!",
        "<transcript>",
    ],
)
def test_slot_lands_ahead_of_an_ending_that_would_swallow_it(ending):
    assert Bench().system_text(lambda n: f"{clock(n)}\n\n{MANUAL}\n\n{ending}") == f"{MANUAL}\n\n{clock(5)}\n\n{ending}"


@pytest.mark.parametrize(
    "header",
    [
        clock,
        lambda n: f"Timestamp: {stamp(n)}\nUser: {NAMES[n]}",
        lambda n: f"<metadata>\nsent: {stamp(n)}\n</metadata>",
    ],
)
@pytest.mark.parametrize(
    "query",
    [
        question,
        lambda n: f"Question: {question(n)}\n\nAnswer:",
        lambda n: f"## Task\n\nList {n + 2} rules.",
        lambda n: f"My parcel {ident(n)} is late.\n\nWhat can I do?",
        lambda n: f"请用{n}句话总结。",
    ],
)
def test_user_header_moves_to_just_before_the_query(header, query):
    forwarded = Bench().learn(lambda n: chat(user(f"{header(n)}\n\n{MANUAL}\n\n{query(n)}")), 9)
    assert forwarded == chat(user(f"{MANUAL}\n\n{header(8)}\n\n{query(8)}"))


@pytest.mark.parametrize("block", ['<skill name="{0}">\n{1}\n</skill>', "## About {0}\n\n{1}", "{1}"])
def test_of_shuffled_static_blocks_only_closed_elements_go_longest_first(block):
    blocks = [
        block.format(name, f"Kit {name} holds " + "rope and " * size + "pegs.")
        for name, size in zip("wxyz", (8, 20, 12, 16), strict=True)
    ]
    orders = [(0, 1, 2, 3), (2, 0, 3, 1), (3, 2, 1, 0), (1, 3, 0, 2), (2, 1, 0, 3)]
    forwarded = Bench().system_text(lambda n: "\n\n".join([INTRO, *(blocks[i] for i in orders[n])]), 5)
    expected = sorted(blocks, key=len, reverse=True) if block.startswith("<") else [blocks[i] for i in orders[4]]
    assert forwarded == "\n\n".join([INTRO, *expected])


def test_a_far_pointer_alone_does_not_pin_a_clock():
    rules = f"{MANUAL}\n\nPrices are as described above, and so are the terms."
    assert Bench().system_text(lambda n: f"{clock(n)}\n\n{rules}") == f"{rules}\n\n{clock(5)}"


def test_text_goes_to_the_end_of_its_own_system_message():
    forwarded = Bench().learn(lambda n: chat(system(f"{clock(n)}\n\n{MANUAL}"), system(INTRO), user(question(n))))
    assert forwarded["messages"][:2] == [system(f"{MANUAL}\n\n{clock(5)}"), system(INTRO)]
