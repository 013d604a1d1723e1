"""What an operator is told: the gain, each application, and the next step."""

import asyncio
import json
import re

import pytest

from sors_proxy import Settings, create_app
from sors_proxy.apis import API_BY_PATH
from sors_proxy.demo.probe import serving
from sors_proxy.demo.standin import create_standin
from sors_proxy.insight.rendering import render
from sors_proxy.planner.cost.prefix_cache import PrefixCache
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.runtime.app import PIPELINE
from tests.conftest import until
from tests.prompts import (
    MANUAL,
    assistant,
    chat,
    clock,
    clocked,
    handbook,
    history,
    ident,
    question,
    system,
    tools,
    user,
)
from tests.server.test_status import CHAT, get, samples

BUCKET = "sors_first_byte_seconds_bucket"


@pytest.fixture
async def standin(stack):
    return await stack.enter_async_context(serving(create_standin()))


@pytest.fixture
def send(http):
    async def send(url, requests):
        """Returns the figures."""
        for request in requests:
            await (await http.post(url + CHAT, json=request)).read()
        return await get(http, f"{url}/metrics/json")

    return send


def reuse_of(bodies):
    cache, prompts = PrefixCache(), list(map(render, bodies))
    return 1 - sum(cache.compute(one.pieces()) for one in prompts) / sum(one.size for one in prompts)


def conversations(count, turns):
    histories = [[] for _ in range(count)]
    for number in range(count * turns):
        messages = histories[number % count]
        messages.append(user(f"{question(number)} Order {number}."))
        yield chat(system(f"{clock(number // 5)}\n\n{MANUAL}"), *messages, tools=tools("a", "b"))
        messages.append(assistant(f"{ident(number, 64)} " * 3))


def served(number):
    lead = system(f"You are serving {ident(number)} today.\n\n{MANUAL.upper()}")
    return chat(lead, user(question(number)), tools=tools("secret_tool", "b"))


@pytest.mark.parametrize(("count", "turns"), [(1500, 1), (50, 30)])
async def test_a_sample_of_a_burst_is_within_five_points(sors, engine, http, send, count, turns):
    requests, url = list(conversations(count, turns)), await sors()
    await send(url, requests)
    true = {
        "as_sent": reuse_of(json.dumps(request).encode() for request in requests),
        "sors": reuse_of(received.body for received in engine.received),
    }

    async def covers_all():
        metrics = await samples(http, url)
        size = sum(len(text) for request in requests for _, text in render(json.dumps(request).encode()).segments)
        return metrics["sors_estimated_prompt_chars_total", "as_sent"] > 0.7 * size

    await until(covers_all)
    stats = await get(http, f"{url}/stats")
    assert {layout: stats["estimated_reuse"][layout] for layout in true} == pytest.approx(true, abs=0.05)


async def test_large_prompts_are_estimated(sors, standin, send):
    manual = handbook(400_000, "large")
    figures = await send(await sors(vllm_backend=standin, dry_run=True), (clocked(n, manual) for n in range(5)))
    assert figures["estimated_reuse"]["as_sent"] < 0.01 < 0.3 < figures["estimated_reuse"]["sors"]


async def test_the_gain_agrees_with_the_demo(command, http):
    process, out = await command("demo", "--keep"), ""
    while "Dashboard" not in out:
        line = await asyncio.wait_for(process.stdout.readline(), 60)
        assert line
        out += line.decode()
    printed = re.search(r"Prompt tokens reused.*?([\d.]+%) +([\d.]+%)", out).groups()
    stats = await get(http, re.search(r"(http\S+)/sors/", out)[1] + "/stats")
    gain = max(stats["applications"], key=lambda one: one["requests"])["gain"]
    # The row may lack the first request, which is known to belong to it only later.
    assert [100 * gain["without_sors"], 100 * gain["with_sors"]] == pytest.approx(
        [float(n[:-1]) for n in printed], abs=2.5
    )


async def test_each_application_has_a_row_and_a_step_but_no_text(sors, standin, send, http):
    url = await sors(vllm_backend=standin)
    figures = await send(url, (make(n) for n in range(20) for make in (served, clocked)))
    desk, shop = figures["applications"][:2]
    assert re.fullmatch(r"m #\w{6}", desk["name"]) and min(desk["requests"], shop["requests"]) >= 19
    assert "REVIEW=true" in desk["next_step"] and desk["gain"]["with_sors"] < 0.05 < 0.8 < shop["gain"]["with_sors"]
    assert not re.search("(?i)secret_tool|serving|warranty", json.dumps(figures))
    assert desk["id"] not in await (await http.get(f"{url}/metrics")).text()


async def test_rules_name_their_application(sors, standin, send, tmp_path):
    (tmp_path / "rules").write_text(
        'format_version = 1\n[[application]]\nname = "desk"\nmatch = "You are serving"\n'
        '[[application.move]]\nfrom = "You are serving"\nthrough = "today."\nto = "conversation"'
    )
    (desk,) = (await send(await sors(vllm_backend=standin, rules_file="rules"), map(served, range(20))))["applications"]
    assert desk["name"] == "desk" and not desk["needs_attention"] and desk["gain"]["with_sors"] > 0.85


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({}, "The review is off"),
        ({"review": "true", "admin_token": "t"}, "Open the review"),
        ({"skip_models": "m", "dry_run": True}, "If DRY_RUN were off: Sors leaves"),
        ({"dynamic_placement": "turn", "dry_run": True}, "Turn DRY_RUN off"),
        ({"skip_models": "m"}, "Sors leaves these alone"),
    ],
)
async def test_the_next_step_fits_the_settings(sors, standin, send, settings, step):
    requests = (chat(system(f"{MANUAL}\n\n{clock(n)}"), *history(n + 1), tools=tools(*"abcdef")) for n in range(40))
    application = (await send(await sors(vllm_backend=standin, **settings), requests))["applications"][0]
    assert application["next_step"].startswith(step)


@pytest.mark.parametrize(("version", "remedy"), [("", "--cache-ram"), ("0.33.3", "OLLAMA_KEEP_ALIVE")])
async def test_an_engine_that_reuses_little_is_not_taken_for_a_loss(sors, engine, send, version, remedy):
    engine.ollama = version
    engine.replies(text=json.dumps({"usage": {"prompt_tokens": 100, "details": {"cached_tokens": 10}}}))
    figures = await send(await sors(), (chat(system(MANUAL), user(question(n))) for n in range(20)))
    gain = figures["gain"]["since_start"]
    assert (gain["without_sors"], gain["with_sors"], gain["counted_by_engine"]) == (0.1, 0.1, "with_sors")
    assert re.match(f"The engine reuses 10%.*{remedy}", figures["applications"][0]["next_step"])


async def test_what_a_warm_engine_held_before_the_start_is_no_gain(sors, standin, send):
    cold, warm = [await send(await sors(vllm_backend=standin), map(clocked, range(20))) for _ in range(2)]
    assert warm["tokens"]["cached"] == warm["tokens"]["prompt"]
    gains = [figures["gain"]["since_start"]["times_less_prefill"] for figures in (cold, warm)]
    assert gains[1] == pytest.approx(gains[0], rel=0.05)


async def test_a_row_counts_from_its_last_change_of_rules(sors, standin, send, http):
    url, token = await sors(vllm_backend=standin, review="true", admin_token="t"), {"Authorization": "Bearer t"}
    await send(url, map(served, range(20)))
    (proposal, *_) = (await (await http.get(f"{url}/sors/proposals", headers=token)).json())["proposals"]
    await http.post(f"{url}/sors/proposals/{proposal['cuts'][0]['id']}", headers=token)
    assert (await send(url, []))["applications"][0]["gain"] is None
    gain = (await send(url, map(served, range(20, 32))))["applications"][0]["gain"]
    assert gain["answered"] == 12 and gain["times_less_prefill"] > 4


async def test_new_rules_read_the_same_after_an_accept_and_after_a_restart(sors, standin, send, http):
    """The engine is warm: it has had these very requests as they came."""
    url, token = await sors(vllm_backend=standin, review="true", admin_token="t"), {"Authorization": "Bearer t"}
    await send(url, map(served, range(20)))
    (proposal, *_) = (await (await http.get(f"{url}/sors/proposals", headers=token)).json())["proposals"]
    await http.post(f"{url}/sors/proposals/{proposal['cuts'][0]['id']}", headers=token)
    await send(url, [])
    reloaded, restarted = [
        (await send(one, map(served, range(20))))["applications"][0]["gain"]["times_less_prefill"]
        for one in (url, await sors(vllm_backend=standin))
    ]
    assert reloaded == pytest.approx(restarted, rel=0.05) and reloaded > 4


async def test_the_advice_goes_by_the_figure_beside_it(sors, engine, send, tmp_path):
    """The estimate and the engine's count see different losses under this rule."""
    (tmp_path / "sors.toml").write_text(
        'format_version = 1\n[[application]]\nname = "desk"\nmatch = "Rules for"\n'
        '[[application.move]]\nfrom = "<note>"\nthrough = "</note>"\nto = "turn"'
    )
    requests = [chat(system(f"{MANUAL}\n\n<note>{MANUAL[:150].upper()}</note>"), *history(n + 1)) for n in range(20)]
    engine.replies(text="{}")
    (estimated,) = (await send(await sors(), requests))["applications"]
    assert estimated["gain"]["times_less_prefill"] < 0.9 and "more prefill" in estimated["next_step"]
    engine.replies(text=json.dumps({"usage": {"prompt_tokens": 100, "details": {"cached_tokens": 80}}}))
    (counted,) = (await send(await sors(), requests))["applications"]
    assert (
        f"costs {1 / counted['gain']['times_less_prefill'] - 1:.0%} more"
        in counted["next_step"]
        != estimated["next_step"]
    )


async def test_without_the_engines_counts_both_sides_are_estimated(sors, engine, send):
    engine.replies(text="{}")
    gain = (await send(await sors(), map(clocked, range(20))))["gain"]["recent"]
    assert gain["counted_by_engine"] is None and gain["without_sors"] < 0.05 < 0.8 < gain["with_sors"]


async def test_requests_that_fail_improve_no_figure(sors, engine, send):
    url = await sors()
    before = await send(url, map(clocked, range(4)))
    engine.replies(status=503)
    after = await send(url, map(clocked, range(4, 20)))
    assert all(after[key] == before[key] for key in ("gain", "estimated_reuse", "applications"))
    assert after["last_minute"] == {"answered": 4, "failed": 16, "refused": 0, "abandoned": 0}


async def test_replays_count_for_their_model_and_not_as_reuse(sors, send):
    figures = await send(await sors(enable_prompt_cache=True), [clocked(0)] * 5)
    assert figures["models"] == {"m": 5} and figures["response_cache"]["results"] == {"hit": 4, "miss": 1}
    assert figures["gain"]["since_start"]["answered"] == 1 and figures["estimated_reuse"]["as_sent"] == 0


@pytest.mark.parametrize("seconds", [0.0003, 0.011, 0.26, 1.01, 11, 200])
async def test_the_median_is_exact_to_a_few_percent(stack, engine, http, seconds):
    app = create_app(Settings(vllm_backend=engine.url))
    url, exchange = await stack.enter_async_context(serving(app)), Exchange(API_BY_PATH[CHAT])
    exchange.status, exchange.first_byte = 200, seconds
    app[PIPELINE].meter.count(exchange)
    summary = (await get(http, f"{url}/metrics/json"))["first_byte_seconds"]["engine"]
    assert summary["p50"] == pytest.approx(seconds, rel=0.03)
    buckets = {key[1]: n for key, n in (await samples(http, url)).items() if key[0::2] == (BUCKET, "engine")}
    assert len(buckets) == 16 and all(n == (seconds <= float(bound)) for bound, n in buckets.items())
