import json
import re

import pytest
from aiohttp import web

from sors_proxy.verify.tasks import Question
from sors_proxy.verify.verdicts import Pair, judge
from tests.conftest import free_port


def pairs(both=0, lost=0, won=0, neither=0):
    marks = [(True, True)] * both + [(True, False)] * lost + [(False, True)] * won + [(False, False)] * neither
    return [Pair(number, *mark) for number, mark in enumerate(marks)]


@pytest.mark.parametrize(
    ("sample", "verdict"),
    [
        (pairs(both=200), "safe"),
        (pairs(both=300, lost=15, won=15, neither=70), "safe"),
        (pairs(both=60), "not enough evidence"),
        (pairs(neither=500), "not enough evidence"),
        (pairs(both=80, lost=12, won=8), "not enough evidence"),
        (pairs(both=150, lost=40, won=10), "loses accuracy"),
        ([], "not enough evidence"),
    ],
)
def test_verdicts(sample, verdict):
    assert judge(sample).verdict == verdict


def test_questions_on_one_passage_count_for_less():
    apart = pairs(both=160, lost=20, won=20)
    assert judge([pair._replace(passage=pair.passage // 4) for pair in apart]).low < judge(apart).low - 0.03


def test_marking():
    question = Question("When?", ("the 1990s", "北京"))
    assert [question.is_answered_by(r) for r in ("In 1990s.", "在北京。", "11990s", "<think>1990s</think>No idea")] == [
        True,
        True,
        False,
        False,
    ]


async def test_verify_tells_a_harmful_move_from_a_harmless_one(run, engine):
    async def model(request):
        """It repeats its prompt, so it is always right, unless a clock has reached the user's message."""
        messages = engine.received[-1].json["messages"]
        confused = messages[-1]["role"] == "user" and "2026" in messages[-1]["content"]
        reply = "No idea." if confused else " ".join(message["content"] for message in messages)
        return web.json_response({"choices": [{"message": {"content": reply}}]})

    engine.answer = model
    status, out, _ = await run("verify", "--backend", engine.url, "--model", "m", "--questions", 100, "--json")
    moves = json.loads(out)["moves"]
    assert status == 0 and {result["questions"] for result in moves.values()} == {100}
    verdicts = {name: result["verdict"] for name, result in moves.items()}
    assert verdicts == {"default": "safe", "turn-chat": "loses accuracy", "turn-tools": "safe", "documents": "safe"}


async def test_verify_reads_squad_files_and_names_what_is_wrong_with_one(run, engine, tmp_path):
    paragraph = {"context": "The answer is 1. " * 5, "qas": [{"question": "What?", "answers": [{"text": "answer"}]}]}
    (tmp_path / "good").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}), encoding="utf-8-sig")
    (tmp_path / "bad").write_text('{"data": [{}]}')
    words = ("verify", "--backend", engine.url, "--model", "m", "--moves", "default", "--data")
    assert re.search(r"default settings +1 +100.0% +100.0%.*not enough evidence", (await run(*words, "good"))[1])
    status, _, error = await run(*words, "bad")
    assert status == 1 and "paragraphs" in error


@pytest.mark.parametrize("name", ["verify", "demo"])
async def test_an_unreachable_engine_gets_one_line(run, name):
    status, _, error = await run(name, "--backend", f"127.0.0.1:{free_port()}")
    assert status == 1 and error.count("\n") == 1 and "Cannot connect" in error


async def test_demo_shows_the_gain_and_keeps_its_dashboard_up(command, http):
    process = await command("demo", "--keep")
    out = (await process.stdout.readuntil(b"Ctrl-C")).decode()
    direct, proxied = map(float, re.search(r"reused \(modelled\) +([\d.]+)% +([\d.]+)%", out).groups())
    assert direct < 5 and proxied > 90 and "stand-in" in out
    assert "<title>Sors" in await (await http.get(re.search(r"review: (\S+)", out)[1])).text()
