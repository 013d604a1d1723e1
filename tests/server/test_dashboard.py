import asyncio
import re
import shutil
import signal

import pytest

from sors_proxy.insight.advice import IN_WORDS
from sors_proxy.planner import Reason
from tests.prompts import clocked

CHAT = "/v1/chat/completions"
SOON = 30_000  # milliseconds


@pytest.fixture
async def visit(stack):
    from playwright.async_api import async_playwright

    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
    stack.push_async_callback(browser.close)
    errors, strays = [], []

    async def visit(url, **options):
        page = await browser.new_page(**options)
        page.on("request", lambda request: request.url.startswith(url) or strays.append(request.url))
        page.on("pageerror", errors.append)
        await page.goto(f"{url}/sors")
        return page

    yield visit
    assert errors == strays == []


async def shows(page, selector, text):
    from playwright.async_api import expect

    await expect(page.locator(selector)).to_contain_text(text, timeout=SOON)


def test_every_outcome_has_plain_words():
    assert IN_WORDS.keys() == set(Reason)


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
async def test_the_page_from_empty_to_two_applications(sors, http, visit, scheme, width):
    url, name = await sors(), '<img src=x onerror="document.title=1">' + "w" * 30
    page = await visit(url, color_scheme=scheme, viewport={"width": width, "height": 800})
    await shows(page, "#since-start", "Nothing yet")
    assert not re.search(r"undefined|NaN|null|false|\[object", await page.inner_text("body"))
    for number in range(5):
        for model in (name, "other"):
            await http.post(url + CHAT, json=clocked(number) | {"model": model})
    await shows(page, "#recent", "10 answers")
    await shows(page, "#recent", "the engine's count64.0%")
    await shows(page, "#applications", name)
    await shows(page, "#chart", "100%50%0%5 min ago")
    assert await page.locator("tbody tr").count() == 2 and await page.locator("img").count() == 0
    assert not re.search(r"Rules for|[a-z]_[a-z]|undefined|NaN", await page.inner_text("body"))
    assert await page.evaluate("document.documentElement.scrollWidth") <= width
    red = int(re.findall(r"\d+", await page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) is (scheme == "dark")


@pytest.mark.browser
async def test_a_refresh_keeps_what_is_selected(sors, http, visit):
    url = await sors()
    await http.post(url + CHAT, json=clocked(0))
    page = await visit(url)
    await shows(page, "#recent", "1 answer")
    await page.locator("tbody tr").select_text()
    selected = await page.evaluate("getSelection().toString()")
    await http.post(url + CHAT, json=clocked(1))
    await shows(page, "#recent", "2 answers")
    assert "chars" in selected and await page.evaluate("getSelection().toString()") == selected


@pytest.mark.browser
async def test_it_says_when_the_engine_or_sors_is_down_or_hung(command, engine, visit):
    process = await command(serve=True, VLLM_BACKEND=engine.url)
    page, healthy = await visit(process.url), engine.answer
    await shows(page, "#state", "Working")
    engine.answer = lambda request: asyncio.Event().wait()
    await shows(page, "#alerts", "The engine is down")
    engine.answer = healthy
    await shows(page, "#state", "Working")
    process.send_signal(signal.SIGSTOP)
    await shows(page, "#alerts", "Sors is not answering")
    assert await page.locator("main.stale").count() == 1
    process.send_signal(signal.SIGCONT)
    await shows(page, "#state", "Working")
    process.kill()
    await shows(page, "#alerts", "Sors is not answering")
