import gzip
import json
from pathlib import Path

import pytest

from sors_proxy.cli import main
from sors_proxy.insight import logs
from tests.prompts import MANUAL, chat, clock, clocked, history, ident, question, system, tools, user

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
    assert analyze(data, "--json") == expected and expected["requests"] == 20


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
    assert report["estimated_reuse"]["turn"] > report["estimated_reuse"]["sors"] + 0.2
    report = analyze(lines(chat(*history(n + 1), tools=tools(*"abcdef", f"t{n}")) for n in range(20)), "--json")
    assert report["breakers"][0]["place"] == "tools"


def test_a_well_laid_out_log_has_no_breaker(analyze):
    assert "No cache breaker" in analyze(lines(chat(system(MANUAL), *history(n + 1)) for n in range(20)))[1]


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
