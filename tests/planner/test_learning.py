import json
import random
import tracemalloc

import msgspec
import pytest

from sors_proxy.apis import CHAT
from sors_proxy.planner import Lesson, Planner
from tests.prompts import MANUAL, Bench, chat, clock, clocked, handbook, history, ident, question, system, tools, user


def outcomes(bench, requests):
    return [(bench.send(request), bench.outcome)[1] for request in requests]


def test_a_plain_clock_moves_from_the_second_request_and_data_from_the_third():
    assert outcomes(Bench(), map(clocked, range(3))) == ["learning", "reordered", "reordered"]
    sessions = (chat(system(f"<env>\ncwd: {ident(n)}\n</env>\n\n{MANUAL}"), user("Hi?")) for n in range(4))
    assert outcomes(Bench(), sessions) == ["learning", "learning", "reordered", "reordered"]


@pytest.mark.parametrize("lines", [1, 3], ids=["steady length", "growing"])
def test_a_slot_moves_in_a_text_with_more_lines_than_are_remembered(lines):
    bench, manual = Bench(max_block_history=400), handbook(60_000, "long")
    for n in range(8):
        memory = "What you remember:\n" + "\n".join(
            f"- Order {ident(9 * n + i)} is open." for i in range(n % lines + 1)
        )
        sent = bench.send(chat(system(f"{memory}\n\n{manual}"), user("Hi?")))
    assert sent["messages"][0]["content"] == f"{manual}\n\n{memory}"
    assert bench.figures["fingerprints"] < 200


def test_one_edit_is_not_a_slot():
    texts = [f"<env>\nVersion: {version}\n</env>\n\n{MANUAL}" for version in "11112222"]
    assert "reordered" not in outcomes(Bench(), (chat(system(text), user("Hi?")) for text in texts))


def test_a_slot_stays_dynamic_while_its_value_repeats():
    bench = Bench()
    bench.learn(clocked)
    assert set(outcomes(bench, [clocked(5)] * 3000)) == {"reordered"}


def test_an_edited_prompt_is_relearned():
    bench = Bench()
    bench.learn(clocked, 40)
    edited = MANUAL.replace("Rules", "Terms", 1)
    assert outcomes(bench, (clocked(n, edited) for n in range(40, 44)))[1:] == ["reordered"] * 3


@pytest.mark.parametrize("shared", ["", "Never give legal or medical advice, and always be polite to customers.\n\n"])
def test_many_applications_learn_as_fast_as_one(shared):
    manuals = [handbook(1500, f"desk {app}").replace("## Rules", f"## Desk {app} rules") for app in range(12)]
    requests = [chat(system(f"{shared}{clock(n)}\n\n{manuals[n % 12]}"), user("Hi?")) for n in range(72)]
    assert set(outcomes(Bench(), requests)[36:]) == {"reordered"}


def test_new_applications_may_use_all_the_room_that_is_free():
    manuals = [handbook(1500, f"desk {app}").replace("## Rules", f"## Desk {app} rules") for app in range(12)]
    requests = (clocked(n, manuals[n % 12]) for n in range(48))
    assert set(outcomes(Bench(max_block_history=300), requests)[36:]) == {"reordered"}


@pytest.mark.parametrize("other", [{"model": "other"}, {"cache_salt": "s"}])
def test_models_and_salts_learn_apart(other):
    bench = Bench()
    bench.learn(clocked)
    bench.send(clocked(7) | other)
    assert bench.outcome == "learning"


@pytest.mark.parametrize(("threshold", "outcome"), [(0.5, "pinned_by_reference"), (0.9, "reordered")])
def test_stability_threshold(threshold, outcome):
    """A pointer counts where it is the author's. In a long text that keeps changing, it is data."""
    filler = "The shop is closed on public holidays, and parcels then take longer. " * 12
    section = f"\n\n{filler}Count the days from the date above. {filler}"
    bench, texts = Bench(stability_threshold=threshold), [section, "", section, section]
    bench.system_text(lambda n: f"{clock(n)}\n\n{MANUAL * 2}{texts[n]}\n\nBe brief.\n\nBe kind. {n // 3}", 4)
    assert bench.outcome == outcome


def test_min_hits_for_static():
    assert outcomes(Bench(min_hits_for_static=6), map(clocked, range(7))).index("reordered") == 5


@pytest.mark.parametrize(("length", "outcome"), [(50, "reordered"), (5000, "no_gain")])
def test_min_block_length(length, outcome):
    assert outcomes(Bench(min_block_length=length), map(clocked, range(6)))[-1] == outcome


def test_auto_detect_can_be_switched_off():
    assert set(outcomes(Bench(enable_auto_detect=False), map(clocked, range(6)))) == {"disabled"}


def test_skip_models():
    bench = Bench(skip_models="legal-*, other")
    body = json.dumps(chat(user("<dynamic>a</dynamic><static>b</static>")) | {"model": "legal-7b"}).encode()
    assert (bench.raw(body), bench.outcome) == (body, "opted_out")
    assert bench.learn(clocked) != clocked(5)


def test_annotation_keeps_the_prefix():
    forwarded = Bench(enable_order_annotations=True).system_text(lambda n: f"Hello there.\n\n{clock(n)}\n\n{MANUAL}")
    assert forwarded == f"Hello there.\n\n{MANUAL}\n\n{clock(5)}\n\n[Original order of the parts above: 1, 3, 2]"


def test_one_off_text_is_bounded_and_pushes_no_application_out():
    bench = Bench(max_block_history=200)
    bench.learn(clocked)
    for number in range(1000):
        bench.send(
            chat(system("\n\n".join(f"Note {ident(9 * number + i, 60)}." for i in range(5))), user(f"{number}?"))
        )
    assert bench.figures["fingerprints"] <= 200
    assert len(bench.rewriter.planner.knowledge.conversations) <= 1000
    assert outcomes(bench, [clocked(9)]) == ["reordered"]


@pytest.mark.parametrize("text", ["\n" * 300_000, "<a>" * 300_000, "word " * 3_500_000], ids=["lines", "tags", "bytes"])
def test_text_past_a_limit_goes_as_it_came(text):
    bench, body = Bench(), json.dumps(chat(system(text), user("Hi"))).encode()
    assert bench.raw(body) is body
    assert bench.outcome == "too_large"


def test_a_failing_planner_lets_the_original_through(monkeypatch, caplog):
    def fail(self, prompt, edits, caller):
        raise KeyError(MANUAL)

    monkeypatch.setattr(Planner, "plan", fail)
    body = json.dumps(chat(user("<dynamic>a</dynamic><static>b</static>"))).encode()
    draft, forwarded = Bench().rewriter.rewrite(CHAT, body)
    assert (draft.outcome, forwarded) == ("planner_error", body)
    assert "KeyError" in caplog.text and "Rules" not in caplog.text


DOCUMENTS = [f"Depot {ident(n)} opens at dawn and ships {'tents and ' * (9 + n)}maps." for n in range(6)]


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda ds: (
            "<documents>\n" + "".join(f'<document source="{d[6:10]}.md">{d}</document>\n' for d in ds) + "</documents>"
        ),
        lambda ds: "Context:\n\n" + "\n\n".join(ds),
        lambda ds: "Context: " + "\n\n".join(ds),
        lambda ds: (
            "Context information is below.\n-----\n" + "\n\n".join(f"file: {d[6:10]}.md\n\n{d}" for d in ds) + "\n-----"
        ),
    ],
)
@pytest.mark.parametrize("role", [user, system])
def test_documents_repeat_the_longest_run_already_sent(lay_out, role):
    def request(*order):
        text = lay_out([DOCUMENTS[i] for i in order])
        return chat(user(f"{text}\n\n{question(0)}")) if role is user else chat(system(text), user(question(0)))

    for setting, expected in ((True, (0, 1, 4, 3)), (False, (4, 1, 3, 0))):
        bench = Bench(enable_document_reorder=setting)
        for order in ((3, 4, 5), (0, 1, 2), (5, 2, 1)):
            bench.send(request(*order))
        assert bench.send(request(4, 1, 3, 0)) == request(*expected)


def test_reordered_documents_get_their_ranking_stated():
    bench = Bench(enable_document_reorder=True, enable_order_annotations=True)
    for order in ((3, 4), (0, 1), (2, 0, 1)):
        forwarded = bench.send(chat(user("".join(f"<doc>{DOCUMENTS[i]}</doc>\n" for i in order) + "\nWhere?")))
    assert forwarded["messages"][0]["content"].split()[-10:] == [
        "[Original",
        "ranking",
        "of",
        "the",
        "documents",
        "above:",
        "2,",
        "3,",
        "1]",
        "Where?",
    ]


def test_what_was_learned_under_other_settings_does_not_apply():
    turn, plain = Bench(dynamic_placement="turn"), Bench()
    for n in range(6):
        turn.send(chat(system(f"{clock(n)}\n\n{MANUAL}"), *history(n + 1)))
        plain.rewriter.learn(turn.draft.lessons)
    for n in (5, 6):
        assert plain.send(chat(system(f"{clock(n)}\n\n{MANUAL}"), *history(7)))["messages"][1:] == history(7)


def test_full_tables_keep_the_busiest_applications_and_some_of_the_others():
    manuals = [handbook(1500, f"desk {app}").replace("## Rules", f"## Desk {app} rules") for app in range(60)]
    bench, moved = Bench(max_block_history=400), []
    for n in range(1500):
        app = n // 20 % 3 if n % 20 == 0 else 3 + n % 57  # each of the first three comes about as rarely as any other
        for _ in range(4 if app < 3 else 1):
            bench.send(clocked(len(moved), manuals[app]))
            moved.append((app, bench.outcome == "reordered"))
    later = moved[len(moved) // 2 :]
    assert all(was_moved for app, was_moved in later if app < 3)
    assert sum(was_moved for app, was_moved in later if app >= 3) > 50
    assert bench.figures["fingerprints"] <= 400 and bench.rewriter.planner.knowledge.applications.dropped


def test_tables_are_bounded_in_bytes():
    bench, names = Bench(max_block_history=200), [f"action_{n}" for n in range(90)]
    bodies = [
        json.dumps(chat(user(f"{n}?"), tools=tools(*random.Random(n).sample(names, 60)))).encode() for n in range(600)
    ]
    tracemalloc.start()
    for body in bodies:
        bench.raw(body)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 200 * 4000


def test_replicas_that_share_lessons_learn_together():
    replicas, rng, seen = [Bench(), Bench()], random.Random(1), []
    for n in range(8):
        one, other = rng.sample(replicas, 2)
        seen += outcomes(one, [clocked(n)])
        other.rewriter.learn(msgspec.msgpack.decode(msgspec.msgpack.encode(one.draft.lessons), type=list[Lesson]))
    assert seen[1:] == ["reordered"] * 7


def test_two_applications_that_open_alike_and_overlap_are_each_learned():
    shared = "\n\n".join(f"Rule {ident(n, 64)}." for n in range(12))
    manuals = [f"# Desk {name}\n\n{shared}\n\n{own}" for name, own in (("A", "Be brief."), ("B", MANUAL))]
    bench = Bench()
    for n in range(12):
        assert bench.system_text(lambda _, n=n: f"{clock(n)}\n\n{manuals[n % 2]}", 1).endswith(clock(n)) or n < 6
