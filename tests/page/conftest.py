"""A real browser. Every test also fails on an error in a script, a breach of the page's policy, or an outside request."""

import shutil

import pytest

from sors_proxy.demo.probe import serving
from sors_proxy.demo.standin import create_standin

CHAT = "/v1/chat/completions"
SOON = 30_000  # milliseconds


@pytest.fixture
async def standin(stack):
    return await stack.enter_async_context(serving(create_standin()))


@pytest.fixture
async def visit(stack):
    from playwright.async_api import async_playwright

    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
    stack.push_async_callback(browser.close)
    errors, strays = [], []

    async def visit(url, token="", **options):
        page = await browser.new_page(**options)
        page.on("request", lambda request: request.url.startswith(url) or strays.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        await page.goto(f"{url}/sors/#token={token}" if token else f"{url}/sors")
        return page

    yield visit
    assert errors == strays == []


async def shows(page, selector, text):
    from playwright.async_api import expect

    await expect(page.locator(selector)).to_contain_text(text, timeout=SOON, use_inner_text=False)
    await expect(page.locator(selector)).to_be_visible(timeout=SOON)


async def fits(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
