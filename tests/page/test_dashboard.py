import asyncio
import re
import signal

import pytest
from aiohttp import web

from sors_proxy.insight.advice import IN_WORDS
from sors_proxy.planner import Reason
from tests.page.conftest import CHAT, fits, shows
from tests.prompts import clocked


def test_every_outcome_has_plain_words():
    assert IN_WORDS.keys() == set(Reason)


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("light", 830), ("dark", 360)])
async def test_the_page_from_empty_to_two_applications(sors, http, visit, scheme, width):
    url, name = await sors(), '<img src=x onerror="document.title=1">' + "w" * 30
    page = await visit(url, color_scheme=scheme, viewport={"width": width, "height": 800})
    await shows(page, "#applications", f"{url}/v1")
    await shows(page, "#access", "REVIEW=true")
    assert not re.search(r"undefined|NaN|null|false|\[object", await page.inner_text("body"))
    for number in range(5):
        for model in (name, "other"):
            await http.post(url + CHAT, json=clocked(number) | {"model": model})
    await shows(page, "#recent", "10 answers")
    await shows(page, "#recent", "the engine's count64.0%")
    await shows(page, "#applications", name)
    await shows(page, "#chart", "100%50%0%5 min ago")
    assert (
        await page.locator(".application", has_text="4 requests").count() == 2
        and await page.locator("img").count() == 0
    )
    assert not re.search(r"Rules for|[a-z]_[a-z]|undefined|NaN", await page.inner_text("body"))
    assert await fits(page)
    red = int(re.findall(r"\d+", await page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) is (scheme == "dark")


@pytest.mark.browser
async def test_a_refresh_keeps_what_is_selected(sors, http, visit):
    url = await sors()
    await http.post(url + CHAT, json=clocked(0))
    page = await visit(url)
    await shows(page, "#recent", "1 answer")
    await page.locator(".application").select_text()
    selected = await page.evaluate("getSelection().toString()")
    await http.post(url + CHAT, json=clocked(1))
    await shows(page, "#recent", "2 answers")
    assert "chars" in selected and await page.evaluate("getSelection().toString()") == selected


@pytest.mark.browser
async def test_it_says_when_the_engine_or_sors_is_down_or_hung(command, engine, visit):
    process = await command(serve=True, VLLM_BACKEND=engine.url)
    page, healthy = await visit(process.url), engine.answer
    await shows(page, "#state", "Ready")
    engine.answer = lambda request: asyncio.Event().wait()
    await shows(page, "#alerts", "The engine is down")
    engine.answer = healthy
    await shows(page, "#state", "Ready")
    process.send_signal(signal.SIGSTOP)
    await shows(page, "#alerts", "Sors is not answering")
    assert await page.locator("#overview.stale").count() == 1
    process.send_signal(signal.SIGCONT)
    await shows(page, "#state", "Ready")
    process.kill()
    await shows(page, "#alerts", "Sors is not answering")


@pytest.mark.browser
async def test_only_an_answer_counts_as_working(sors, engine, http, visit):
    url, answer = await sors(), engine.answer
    page = await visit(url)
    await shows(page, "#state", "Ready")
    await http.post(url + CHAT, json=clocked(0))
    await shows(page, "#state", "Working")
    engine.answer = lambda request: answer(request) if request.method == "GET" else refuse()
    for number in range(3):
        await http.post(url + CHAT, json=clocked(number))
    await shows(page, "#state", "Requests are refused")
    await shows(page, "#alerts", "3 of 4 in the last minute got a 4xx")


async def refuse():
    return web.Response(status=401)


@pytest.mark.browser
async def test_a_healthy_engine_that_generates_nothing(sors, engine, http, visit, monkeypatch):
    monkeypatch.setattr("sors_proxy.server.routes.status._LONG_SILENCE", 0)
    url, answer = await sors(), engine.answer
    engine.answer = lambda request: answer(request) if request.method == "GET" else asyncio.Event().wait()
    waiting = asyncio.ensure_future(http.post(url + CHAT, json=clocked(0)))
    page = await visit(url)
    await shows(page, "#state", "The engine is silent")
    waiting.cancel()
    await shows(page, "#state", "Clients give up")


@pytest.mark.browser
async def test_a_dry_run_claims_no_gain(sors, standin, http, visit):
    url = await sors(vllm_backend=standin, dry_run=True)
    for number in range(12):
        await http.post(url + CHAT, json=clocked(number))
    page = await visit(url)
    await shows(page, "#applications", "Turn DRY_RUN off")
    await shows(page, "#recent", "Would give")
    text = await page.inner_text("#overview")
    assert text.count("less prefill") == text.count("Would give") == 3 and "was moved" not in text


@pytest.mark.browser
async def test_advice_fits_ollama_and_full_tables_are_named(sors, engine, http, visit):
    engine.ollama = "0.24.0"
    url = await sors()
    page = await visit(url)
    await shows(page, "#applications", f"OLLAMA_HOST={url}")
    await http.post(url + CHAT, json=clocked(0))
    await shows(page, "#since-start", "Ollama 0.33.3")
    assert "vLLM" not in await page.inner_text("body")

    async def with_full_tables(route):
        figures = await (await route.fetch()).json()
        await route.fulfill(json=figures | {"tables_full": {"applications_dropped": 3, "advice": "Raise the limit."}})

    await page.route("**/metrics/json", with_full_tables)
    await shows(page, "#alerts", "tables are full. Raise the limit.")
    await page.unroute_all(behavior="ignoreErrors")


async def test_only_the_pages_own_files_are_served_under_its_policy(sors, engine, http):
    url = await sors()
    page = await http.get(f"{url}/sors/")
    assert "default-src 'none'" in (policy := page.headers["Content-Security-Policy"]) and "unsafe" not in policy
    names = ("main.js", "style.css", "missing.js", "..%2Fstatus.py", "index.html")
    assert [(await http.get(f"{url}/sors/page/{name}")).status for name in names] == [200, 200, 404, 404, 404]
    assert not engine.received
