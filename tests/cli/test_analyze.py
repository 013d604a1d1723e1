import gzip
import json
import re
from pathlib import Path

import pytest

from sors_proxy.cli import main
from sors_proxy.insight import logs
from tests.prompts import MANUAL, NAMES, assistant, chat, clock, clocked, history, ident, question, system, tools, user

REQUESTS = [clocked(n, MANUAL + '\n\nBrackets ]} and "quotes" \\ é') for n in range(20)]


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


@pytest.fixture
def analyze(tmp_path, capsys):
    def analyze(data, *words):
        (tmp_path / "log").write_bytes(data)
        status = main(["analyze", "log", *words])
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words else (status, out, err)

    return analyze


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + lines(REQUESTS).replace(b"\n", b"\r\n\r\n"),
        gzip.compress(lines(REQUESTS)),
        json.dumps(REQUESTS).encode(),
        gzip.compress(json.dumps(REQUESTS, indent=2, ensure_ascii=False).encode()),
        "\n".join(json.dumps(request, indent=2) for request in REQUESTS).encode(),
        lines({"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": body} for body in REQUESTS),
    ],
    ids=["windows", "gzip", "array", "gzipped pretty array", "pretty objects", "batch"],
)
def test_every_form_of_a_log_gives_the_same_report(analyze, data, monkeypatch):
    expected = analyze(lines(REQUESTS), "--json")
    monkeypatch.setattr(logs, "_READ", 101)
    # An application's id follows from its text as it is spelled in JSON.
    found, wanted = (re.sub(r"['#][0-9a-f]{6}'", "", repr(report)) for report in (analyze(data, "--json"), expected))
    assert found == wanted and expected["requests"] == 20


def test_version_1_recordings_open_whole(analyze):
    report = analyze((Path(__file__).parents[1] / "fixtures" / "recording-v1.jsonl").read_bytes(), "--json")
    assert (report["requests"], report["skipped"]) == (4, 0)


async def test_standard_input(run):
    status, out, _ = await run("analyze", "-", stdin=gzip.compress(lines(REQUESTS)))
    assert status == 0 and "20 requests" in out and "Estimated" in out


def test_the_report_ranks_breakers_and_explains_each(analyze):
    pinned = [
        chat(system(f"Customer: {ident(n)}\n\nGreet the customer above.\n\n{MANUAL * 2}"), user(question(n)))
        | {"model": "b"}
        for n in range(20)
    ]
    report = analyze(lines(REQUESTS + pinned), "--json")
    assert report["estimated_reuse"]["as_sent"] < 0.05 < 0.2 < report["estimated_reuse"]["sors"]
    first, second = report["breakers"]
    assert first["text"].startswith("Customer: ") and first["reason"] == "pinned_by_reference"
    assert (
        first["place"] == "system text (message 1), line 1"
        and first["estimated_chars_lost_with_sors"] == first["estimated_chars_lost"]
    )
    assert second["text"].startswith("Current time: ") and second["reason"] == "reordered"
    assert second["estimated_chars_lost_with_sors"] < 0.2 * second["estimated_chars_lost"]


def test_it_says_when_turn_would_help_and_when_tools_are_the_cause(analyze):
    report = analyze(
        lines(chat(system(f"{MANUAL}\n\n{clock(n)}"), *history(n + 1), tools=tools(*"abcdef")) for n in range(20)),
        "--json",
    )
    assert report["breakers"][0]["reason"] == "turn_would_help"
    assert report["estimated_reuse"]["tune"] > report["estimated_reuse"]["sors"] + 0.2
    report = analyze(lines(chat(*history(n + 1), tools=tools(*"abcdef", f"t{n}")) for n in range(20)), "--json")
    assert report["breakers"][0]["place"] == "tools"


def test_a_well_laid_out_log_has_no_breaker(analyze):
    assert "No cache breaker" in analyze(lines(chat(system(MANUAL), *history(n + 1)) for n in range(20)))[1]


def lookups(number):
    """Every conversation makes the same calls, and gets the same long results."""
    messages = [system(MANUAL), user(f"I am customer {ident(number)}.")]
    for step in range(4):
        yield chat(*messages)
        call = {"id": ident(10 * number + step), "type": "function", "function": {"name": "find", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": f"Result {step}. {MANUAL}"}
        messages += [assistant(None) | {"tool_calls": [call]}, result]


@pytest.mark.parametrize("every", [1, 2], ids=["step by step", "with steps left out"])
def test_a_history_that_only_grows_has_no_breaker(analyze, every):
    report = analyze(lines(request for n in range(8) for request in list(lookups(n))[::every]), "--json")
    assert report["breakers"] == [] and report["applications"][0]["to_be_had"] == 0


def test_a_history_that_is_edited_is_a_breaker(analyze):
    def request(n):
        return chat(system(MANUAL), user(f"Summary {ident(n)}"), assistant("Noted."), *history(n + 4)[2:])

    (breaker,) = analyze(lines(map(request, range(12))), "--json")["breakers"]
    assert breaker["text"].startswith("Summary") and "earlier messages" in breaker["what_you_could_change"]


def test_static_text_is_never_named(analyze):
    def request(n):
        optional = f"\n\nToday's offer: {MANUAL[:90].upper()}" * (n % 2)
        return chat(system(f"Be brief.\n\nBe kind.{optional}\n\n{MANUAL}\n\nYou serve {ident(n)}."), *history(3))

    for data in (
        map(request, range(12)),
        (chat(system(f"Hi. Yes. Ref {ident(n)}.\n{MANUAL}"), user("?")) for n in range(9)),
    ):
        named = [breaker["text"] for breaker in analyze(lines(data), "--json")["breakers"]]
        assert named and all(text.startswith(("You serve", "Today's offer", "Hi. Yes. Ref ")) for text in named)


def served(n):
    """What changes is last in the system text, is not on the allow list, and has tools behind it."""
    lead = system(f"{MANUAL}\n\nYou are serving {NAMES[n % 12]} {ident(n)} today.")
    return chat(lead, user(f"{question(n)} ({n})"), tools=tools(*"abcdefghij"))


def test_text_that_is_last_is_sent_to_tune_and_not_to_the_end(analyze):
    report = analyze(lines(map(served, range(20))), "--json")
    (application,), (breaker,) = report["applications"], report["breakers"]
    assert application["next_step"].startswith("Run sors tune") and application["to_be_had"] > 0.4
    assert "sors tune" in breaker["what_you_could_change"] and "at the end" not in breaker["what_you_could_change"]
    assert "DYNAMIC_PLACEMENT" not in json.dumps(report)


def test_a_message_that_changes_whole_promises_nothing(analyze):
    def request(n):
        return chat(system(MANUAL), system(f"Name: {ident(n)}"), user(question(n)), tools=tools(*"abcdefghij"))

    report = analyze(lines(map(request, range(20))), "--json")
    assert report["breakers"] and "sors tune" not in json.dumps(report)


def test_tools_ahead_of_the_system_text_are_not_lost(analyze, monkeypatch):
    monkeypatch.setenv("TOOLS_POSITION", "before")
    report = analyze(lines(map(served, range(20))), "--json")
    assert report["estimated_reuse"]["as_sent"] > 0.85 and report["applications"][0]["to_be_had"] < 0.02


def rules(tmp_path, monkeypatch, start, end):
    move = f'[[application.move]]\nfrom = "{start}"\nthrough = "{end}"\nto = "turn"'
    (tmp_path / "rules").write_text(f'format_version = 1\n[[application]]\nname = "desk"\nmatch = "{start}"\n{move}')
    monkeypatch.setenv("RULES_FILE", "rules")


def test_rules_are_reported_by_name_and_give_what_was_promised(analyze, tmp_path, monkeypatch):
    data = lines([*map(served, range(20)), *REQUESTS])
    promised = analyze(data, "--json")["applications"][0]["estimated_reuse"]["tune"]
    rules(tmp_path, monkeypatch, "You are serving", "today.")
    report = analyze(data, "--json")
    desk, other = report["applications"]
    assert (desk["name"], desk["requests"], other["requests"]) == ("desk", 20, 20)
    assert re.fullmatch(r"m #\w{6}", other["name"])
    assert desk["estimated_reuse"]["sors"] == pytest.approx(promised, abs=0.03)
    assert desk["next_step"].startswith("Nothing more to gain")


def test_a_setting_that_costs_more_than_going_direct_is_called_out(analyze, tmp_path, monkeypatch):
    rules(tmp_path, monkeypatch, "<manual>", "</manual>")
    data = lines(chat(system(f"Be brief.\n<manual>{MANUAL}</manual>"), *history(3, ident(n))) for n in range(12))
    (application,) = analyze(data, "--json")["applications"]
    assert application["costs_more_than_direct"] == ["sors"]
    assert "more prefill than going direct" in application["next_step"]
    assert "COSTS MORE" in analyze(data)[1]


def test_prompts_that_never_come_again_keep_the_report_short(analyze):
    report = analyze(lines(chat(system(ident(n, 64).replace("0", "x")), user("Hi")) for n in range(500)), "--json")
    assert len(report["applications"]) <= 13 and sum(one["requests"] for one in report["applications"]) == 500


def test_bad_lines_are_reported_by_number_and_skipped(analyze):
    report = analyze(
        lines(REQUESTS[:2]) + b'{"cut\n\n3\n{"a": 1}\n{"prompt": "\xff"}\n' + lines(REQUESTS[:1]), "--json"
    )
    assert report["requests"] == 3 and [skip["line"] for skip in report["skipped_lines"]] == [3, 5, 6, 7]
    cut = analyze(json.dumps(REQUESTS[:3], indent=1).encode()[:-50], "--json")
    assert (cut["requests"], cut["skipped_lines"]) == (2, [{"line": 28, "cause": "the file ends inside this request"}])


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "holds no request"), (lines(REQUESTS).decode().encode("utf-16"), "not UTF-8")],
    ids=["empty", "utf-16"],
)
def test_a_file_without_requests_is_an_error(analyze, data, cause):
    status, _, err = analyze(data)
    assert status == 1 and cause in err


def test_show_prints_before_and_after_and_no_escape_sequence(analyze):
    data = lines(clocked(n, MANUAL + " \x1b[2J") for n in range(6))
    before, after = analyze(data, "--show", "5")[1].split("As forwarded (reordered)")
    assert before.index(clock(4)) < before.index("Rules") and after.index(clock(4)) > after.index("Rules")
    assert "\x1b" not in before + after
    assert "holds 6" in analyze(data, "--show", "7")[2]
