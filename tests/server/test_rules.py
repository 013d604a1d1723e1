"""Rules in a running proxy: counted, reported when they stop matching, and loaded again."""

import asyncio
import signal

import psutil
import pytest

from tests.conftest import until
from tests.prompts import MANUAL, chat, clock, system, user

CHAT = "/v1/chat/completions"
RULE = 'format_version = 1\n[[application]]\nname = "shop"\nmatch = "The shop."\n[[application.move]]\nfrom = "Current time:"\nuntil = "\\n"\nto = "{}"\n'
REQUEST = chat(system(f"The shop.\n\n{clock(0)}\n\n{MANUAL}"), user("Hi"))


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "sors.toml").write_text(RULE.format("turn"))
    return tmp_path / "sors.toml"


@pytest.mark.parametrize("update", [("Current time:", "Now:"), ("The shop.", "Our store.")], ids=["anchor", "match"])
async def test_a_rule_that_has_stopped_matching_is_reported(sors, http, rules, caplog, update):
    url = await sors(rules_file=str(rules))
    updated = chat(system(REQUEST["messages"][0]["content"].replace(*update)), user("Hi"))
    for request in [REQUEST] * 2 + [updated] * 25:
        await http.post(url + CHAT, json=request)
    stats = await (await http.get(f"{url}/stats")).json()
    assert stats["rules"] == {"shop: move 1": {"hits": 2, "misses": 25, "stopped": True}}
    assert caplog.text.count("'shop: move 1' has missed 20 requests") == 1


async def test_a_dry_run_tries_the_rules_and_changes_nothing(sors, engine, http, rules):
    url = await sors(rules_file=str(rules), dry_run=True)
    await http.post(url + CHAT, json=REQUEST)
    assert engine.received[0].json == REQUEST
    assert (await (await http.get(f"{url}/stats")).json())["dry_run_outcomes"] == {"reordered": 1}


async def test_a_bad_file_stops_the_start(run, rules):
    rules.write_text(RULE.format("nowhere"))
    status, _, error = await run("--port", 0, RULES_FILE=str(rules))
    assert status == 2 and "application 'shop', move 1: to must be one of" in error


@pytest.mark.parametrize("workers", [1, 2])
async def test_sighup_loads_the_rules_in_every_worker_and_keeps_them_if_the_file_is_bad(
    command, engine, http, rules, workers
):
    settings = {"RULES_FILE": str(rules), "PROXY_WORKERS": str(workers), "ENABLE_AUTO_DETECT": "off"}
    process = await command("--backend", engine.url, serve=True, **settings)

    async def all_are_up():
        return (await (await http.get(f"{process.url}/stats")).json())["workers"] == workers

    async def reload_and_ask(text, logged, times):
        rules.write_text(text)
        process.send_signal(signal.SIGHUP)
        for _ in range(times):
            while logged not in (await asyncio.wait_for(process.stderr.readline(), 20)).decode():
                pass
        engine.received.clear()
        await asyncio.gather(
            *(http.post(process.url + CHAT, json=REQUEST, headers={"Connection": "close"}) for _ in range(12))
        )
        return {received.json["messages"][1]["content"] for received in engine.received}

    await until(all_are_up)
    assert await reload_and_ask("not toml", "the old rules stay in force", 1) == {f"{clock(0)}\n\nHi"}
    assert await reload_and_ask(RULE.format("system"), "loaded", workers) == {"Hi"}


async def test_a_worker_is_replaced_with_the_old_rules_if_the_file_is_bad(command, engine, http, rules):
    settings = {"RULES_FILE": str(rules), "PROXY_WORKERS": "2", "ENABLE_AUTO_DETECT": "off"}
    process = await command("--backend", engine.url, serve=True, **settings)

    async def both_are_up():
        return (await (await http.get(f"{process.url}/stats", headers={"Connection": "close"})).json())["workers"] == 2

    await until(both_are_up)
    rules.write_text("not toml")
    for worker in psutil.Process(process.pid).children():
        worker.kill()
        while b"starting another" not in (line := await asyncio.wait_for(process.stderr.readline(), 20)):
            assert line, "Sors has ended"
    await http.post(process.url + CHAT, json=REQUEST)
    assert engine.received[-1].json["messages"][1]["content"] == f"{clock(0)}\n\nHi"
