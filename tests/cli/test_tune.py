import asyncio
import json
import signal
from pathlib import Path

from sors_proxy.demo.samples import agent_requests
from sors_proxy.rules_file import parse_rules, read_rules
from tests.prompts import MANUAL, Bench, chat, clock, handbook, ident, system, tools, user

AGENT = list(agent_requests("m"))


def log(requests):
    Path("log.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
    return "log.jsonl"


async def test_the_rules_that_are_written_apply_from_the_first_request(run):
    status, out, _ = await run("tune", log(AGENT), "--yes")
    assert status == 0 and "    > <branch_notes>" in out and "becomes part of the first user message" in out
    lead, first, _, last = Bench().send(AGENT[1])["messages"]
    assert lead == system(handbook(1500, "A")) and first["content"].startswith("<branch_notes>")
    assert last["content"].startswith(clock(1))


async def test_analyze_promises_what_tune_gives_under_the_same_name(run):
    (application,) = json.loads((await run("analyze", log(AGENT), "--json"))[1])["applications"]
    out = (await run("tune", log(AGENT), "--yes"))[1]
    assert f"With these rules: {application['times_less_prefill']['tune']:.2f}x" in out
    assert [rules.name for rules in read_rules(Path("sors.toml"))] == [application["name"]]


async def test_after_a_refusal_what_no_longer_pays_is_not_proposed(run):
    status, out, _ = await run("tune", log(AGENT[::3]), stdin=b"n\n" * 3)
    assert status == 0 and "Nothing that is left would pay" in out
    assert read_rules(Path("sors.toml")) == ()


async def test_another_cut_can_be_chosen(run):
    lead = "You are an agent.\n\n## Your project\nIt is ours.\n\n<name>\n{}\n</name>\n\n" + MANUAL
    requests = log(chat(system(lead.format(ident(n))), user("Hi"), tools=tools(*"abcdefgh")) for n in range(8))
    starts = set()
    for answers in (b"y\n", b"c\ny\n"):
        assert "c shows another" in (await run("tune", requests, "--output", f"{len(answers)}", stdin=answers))[1]
        starts.add(read_rules(Path(f"{len(answers)}"))[0].moves[0].anchors.start[:6])
    assert starts == {"<name>", "## You"}


async def test_run_again_it_keeps_what_is_there_and_asks_before_writing(run):
    own = 'format_version = 1\n# mine\n[[application]]\nname = "agent"\nmatch = "Handbook A"\n'
    clock_rule = '[[application.move]]\nfrom = "Current time:"\nto = "turn"  # reviewed\n'
    other = '\n# another\n[[application]]\nname = "b"\nmatch = "zzz"\n'
    Path("sors.toml").write_text(own + clock_rule + other)
    await run("tune", log(AGENT), stdin=b"y\nn\n")
    assert Path("sors.toml").read_text() == own + clock_rule + other
    await run("tune", log(AGENT), stdin=b"y\ny\n")
    text = Path("sors.toml").read_text()
    assert text.startswith(own) and clock_rule in text and text.endswith(other)
    assert {rule.anchors.start for rule in parse_rules(text)[0].moves} == {"Current time:", "<branch_notes>"}
    assert "stays as it is" in (await run("tune", log(AGENT), "--yes"))[1]


async def test_nothing_is_written_if_the_answers_run_out(run):
    status, _, error = await run("tune", log(AGENT), stdin=b"y\n")
    assert status == 1 and "nothing was written" in error and not Path("sors.toml").exists()


async def test_prompt_text_reaches_the_terminal_and_the_file_as_text(run):
    requests = [
        chat(system(f"{MANUAL}\n\nYour \x1b[2Jfacts:\n- \x1b]0;{ident(n)}\x07"), user("Hi"), tools=tools(*"abcdefgh"))
        for n in range(8)
    ]
    _, out, _ = await run("tune", log(requests), "--yes")
    assert r"\x1b]0;" in out and "\x1b" not in out + Path("sors.toml").read_text()


async def test_with_no_log_it_is_a_proxy_that_forwards_untouched(command, engine, http):
    process = await command("tune", "--backend", engine.url, serve=True)
    for request in AGENT:
        await http.post(process.url + "/v1/chat/completions", json=request)
    assert [received.json for received in engine.received] == AGENT
    while b"That is enough" not in await asyncio.wait_for(process.stderr.readline(), 20):
        pass
    process.send_signal(signal.SIGINT)
    out, _ = await asyncio.wait_for(process.communicate(b"y\ny\n"), 60)
    assert len(read_rules(Path("sors.toml"))[0].moves) == 2 and b"--log" not in out
