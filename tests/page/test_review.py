"""The review, as a person goes through it in a browser."""

import asyncio
import random
import re
import tomllib
from pathlib import Path

import pytest
from aiohttp import web

from tests.conftest import USAGE, free_port, until
from tests.page.conftest import CHAT, fits, shows
from tests.prompts import MANUAL, chat, handbook, ident, question, system, tools, user

pytestmark = pytest.mark.browser

TOKEN = "open-sesame"
MARKUP = '<img src=x onerror="document.title=1"></div><script>document.title=1</script>'


def desk(number, tag="customer", value="", opening=""):
    lead = f"{opening}You staff the desk of an outdoor shop, and answer its customers.\n\n<{tag}>\nCard {ident(number)}{value}\n</{tag}>"
    return chat(system(f"{lead}\n\n{MANUAL}"), user(question(number)), tools=tools(*"abcdef"))


@pytest.fixture
def send(http):
    async def send(url, requests):
        for request in requests:
            await (await http.post(url + CHAT, json=request)).read()

    return send


@pytest.fixture
def reviewing(sors, send, visit):
    """A page with the first proposal open."""

    async def reviewing(requests=None, options=None, **settings):
        url = await sors(review="true", admin_token=TOKEN, tools_position="after", **settings)
        await send(url, requests or map(desk, range(6)))
        page = await visit(url, TOKEN, **options or {})
        await page.get_by_role("link", name="Review").click()
        await shows(page, "#forwarded", "As it would go")
        return url, page

    return reviewing


async def press(page, name):
    await page.get_by_role("button", name=name).click()


def moves():
    return [move for one in tomllib.loads(Path("sors.toml").read_text()).get("application", ()) for move in one["move"]]


async def tile(page, kind):
    await shows(page, f"#review .tile.{kind}", "less prefill")
    return float((await page.inner_text(f"#review .tile.{kind} strong")).rstrip("×"))


async def select(page, first, last):
    """As a mouse would, from the start of one text to the end of another."""
    script = """([first, last]) => {
        const walker = document.createTreeWalker(document.querySelector("#sent"), NodeFilter.SHOW_TEXT), nodes = [];
        while (walker.nextNode()) nodes.push(walker.currentNode);
        const [a, b] = [first, last].map((words) => nodes.find((node) => node.data.includes(words)));
        getSelection().setBaseAndExtent(a, a.data.indexOf(first), b, b.data.indexOf(last) + last.length);
    }"""
    await page.evaluate(script, [first, last])


async def test_from_the_first_request_to_an_accepted_rule_and_through_a_restart(command, standin, send, visit):
    port = free_port()

    async def start():
        process = await command("--port", port, VLLM_BACKEND=standin, REVIEW="true")
        said = await asyncio.wait_for(process.stderr.readuntil(b"#token="), 60) + await process.stderr.readline()
        return process, *re.search(r"(http\S+)/sors/#token=(\S+)", said.decode()).groups()

    process, url, token = await start()
    page = await visit(url, token)
    await shows(page, "#applications", "Point your client at Sors")
    assert token not in page.url
    await send(url, [desk(0)])
    await shows(page, "#applications", "Too few different texts")
    await send(url, map(desk, range(1, 12)))
    await shows(page, "#applications", "modelled on 12 requests")
    await page.get_by_role("link", name="Review 1 proposal").click()
    await shows(page, "#sent del", f"<customer>\nCard {ident(11)}\n</customer>")
    await shows(page, "#forwarded .message:has(ins)", f"Userlands here<customer>\nCard {ident(11)}")
    await shows(page, "#role", "system text now, and becomes part of the first user message")
    offered = await tile(page, "offer")
    await press(page, "Accept")
    await shows(page, "#own-rules", "0 hits")
    assert [(move["from"], move["to"]) for move in moves()] == [("<customer>", "conversation")]
    await send(url, map(desk, range(12, 24)))
    await shows(page, "#own-rules", "12 hits · 0 misses")
    await shows(page, "#review .measured", "12 answers")
    assert await tile(page, "promised") == offered > 4
    assert await tile(page, "measured") == pytest.approx(offered, rel=0.15)

    process.terminate()
    await shows(page, "#alerts", "Sors is not answering")
    await process.wait()
    _, _, token = await start()
    await shows(page, "#access", "a new one at each start")
    await page.goto(f"{url}/sors/#token={token}")
    await shows(page, "#rules", "0 hits")
    await send(url, [desk(30)])
    await shows(page, "#rules", "1 hit ")


async def test_a_wrong_token_shows_counts_and_no_prompt(sors, send, visit):
    url = await sors(review="true", admin_token=TOKEN)
    await send(url, map(desk, range(6)))
    for token, words in (("", "Open the link that Sors printed"), ("wrong", "does not accept this token")):
        page = await visit(url, token)
        await shows(page, "#access", words)
        await shows(page, "#recent", "6 answers")
        assert not re.search("customer|Review 1", await page.content())
    await page.get_by_label("Token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await shows(page, "#applications", "Review 1 proposal")
    assert await page.context.cookies() == []


async def test_accepting_and_dismissing_can_be_undone(reviewing, send, engine):
    url, page = await reviewing()
    await press(page, "Accept")
    await shows(page, "#remarks", "Nothing is left to review")
    await press(page, "Undo")
    await shows(page, "#sent del", "Card")
    await send(url, [desk(9)])
    assert moves() == [] and "<customer>" in engine.received[-1].json["messages"][0]["content"]
    await press(page, "Dismiss")
    await shows(page, "#remarks", "Nothing that is left would pay")
    await press(page, "Undo")
    await shows(page, "#sent del", "Card")


async def test_the_saving_and_the_prompt_follow_the_readers_choices(reviewing):
    _, page = await reviewing()
    far = float((await page.inner_text("#saving strong")).rstrip("×"))
    await press(page, "Previous")
    await shows(page, "#sent del", ident(4))
    assert MANUAL[700:760] not in await page.inner_text("#sent")
    await page.locator("#sent .text .fold").click()
    await shows(page, "#sent", MANUAL[700:760])
    await page.get_by_label("End of the system text").check()
    await shows(page, "#forwarded .message:has(ins)", "Systemlands here")
    await shows(page, "#role", "It stays system text")
    await shows(page, "#saving", "less prefill")
    assert 1 < float((await page.inner_text("#saving strong")).rstrip("×")) < far
    await press(page, "Accept")
    await shows(page, "#own-rules", "End of the system text")


async def test_a_selection_becomes_a_rule_whatever_characters_and_messages_come_first(reviewing):
    def request(number):
        body = desk(number, opening="🏕️🎒 Willkommen!\r\n\r\n")
        body["messages"][0]["content"] = body["messages"][0]["content"].replace(
            "</customer>", "</customer>\n\nGreet them by name."
        )
        return body | {"messages": [system("🙂 Be kind."), *body["messages"]]}

    _, page = await reviewing(map(request, range(6)))
    await select(page, "Be kind", "Willkommen")
    await press(page, "selected characters")
    await shows(page, "#actions", "Select some words of one system message")
    await select(page, "<customer>", "by name.")
    await press(page, "selected characters")
    await shows(page, "#choices", "Your selection")
    await shows(page, "#forwarded ins", f"<customer>\nCard {ident(5)}\n</customer>\n\nGreet them by name.")
    await press(page, "Accept")
    await shows(page, "#own-rules", "<customer>")
    assert moves()[0]["through"].endswith("name.")


async def test_it_works_by_keyboard_alone(reviewing):
    _, page = await reviewing()

    async def tab_to(selector):
        for _ in range(40):
            await page.keyboard.press("Tab")
            if await page.locator(selector).evaluate("(node) => node === document.activeElement"):
                return
        pytest.fail(f"no Tab leads to {selector}")

    await tab_to("[role=textbox]")
    before = await page.inner_text("#sent")
    for key in ("x", "Delete", "Control+Home", "End", "ArrowRight", "ArrowDown", *["Shift+ArrowDown"] * 2, "Shift+End"):
        await page.keyboard.press(key)
    await shows(page, "#use-selection", "40 selected characters")
    assert await page.inner_text("#sent") == before
    await page.keyboard.press("Enter")
    await shows(page, "#choices", "Your selection")
    await shows(page, "#actions .primary:not([aria-disabled])", "Accept")
    await tab_to("#actions .primary")
    await page.keyboard.press("Enter")
    await shows(page, "#own-rules", "<customer>")
    await page.keyboard.press("Tab")
    assert await page.evaluate("document.activeElement.textContent") == "Undo"


async def test_markup_stays_text_on_a_narrow_dark_screen(reviewing, engine):
    message = {"content": MARKUP, "tool_calls": [{"function": {"name": MARKUP, "arguments": "{}"}}]}
    engine.answer = lambda request: asyncio.sleep(0, web.json_response({"choices": [{"message": message}]}))
    requests = [desk(n, value=f" {MARKUP}", opening=f"{MARKUP}{'w' * 90}\n\n") | {"model": MARKUP} for n in range(6)]
    _, page = await reviewing(requests, {"color_scheme": "dark", "viewport": {"width": 360, "height": 700}})
    await shows(page, "#sent", MARKUP)
    await press(page, "Compare answers")
    await shows(page, "#comparison", "6 of 6")
    await shows(page, "#comparison", f"{MARKUP}({{}})")
    assert await fits(page)
    await press(page, "Accept")
    await page.locator("#own-rules summary").click()
    assert await page.locator("body img, body script").count() == 0 and await page.title() == "Sors"
    assert await fits(page) and not re.search(r"undefined|NaN|null|false|\[object", await page.inner_text("body"))


async def test_a_doubt_stands_beside_the_words_that_it_is_about(reviewing):
    def request(number):
        body = desk(number, opening="🙂🙂🙂 ")
        body["messages"][0]["content"] += f"\n\nNever read out the card above.\n\n{handbook(900, 'B')}"
        return body

    _, page = await reviewing(map(request, range(6)))
    await shows(page, "#choices", "1 doubt")
    assert "above" in await page.inner_text("#sent .doubted")
    line = "(doubt) => [...doubt.parentNode.childNodes].slice(0, [...doubt.parentNode.childNodes].indexOf(doubt)).map((n) => n.textContent).join('')"
    assert (await page.locator("#sent .doubt").evaluate(line)).endswith("Never read out the card above.\n")


async def test_comparing_asks_for_a_key_shows_both_answers_and_can_be_cancelled(reviewing, engine):
    _, page = await reviewing()
    may_answer, waiting = asyncio.Event(), set()

    async def answer(request):
        if request.headers.get("Authorization") != "Bearer engine-key" and request.method == "POST":
            return web.Response(status=401)
        if request.method == "GET":
            return web.Response()
        waiting.add(task := asyncio.current_task())
        try:
            await may_answer.wait()
        finally:
            waiting.discard(task)
        is_moved = "<customer>" in (await request.json())["messages"][1]["content"]
        call = {"function": {"name": "refund", "arguments": '{"sum": 500}' if is_moved else '{"sum": 5}'}}
        return web.json_response({"choices": [{"message": {"tool_calls": [call]}}], "usage": USAGE})

    engine.answer = answer
    await press(page, "Compare answers")
    await page.get_by_label("The engine's API key").fill("engine-key")
    await page.keyboard.press("Enter")
    await until(lambda: waiting)
    await press(page, "Cancel")
    await shows(page, "#comparison", "Cancelled at 0 of 6")
    await until(lambda: not waiting)
    may_answer.set()
    engine.received.clear()
    await press(page, "Compare answers")
    await shows(page, "#comparison", "6 of 6")
    pair = await page.locator(".pair").first.inner_text()
    assert re.search(
        r'(?s)Different tool calls.*"sum": 5}.*64 of 100 tokens cached · first token in.*"sum": 500}', pair
    )
    sent = [one for one in engine.received if one.method == "POST"]
    assert [one.json["max_tokens"] for one in sent] == [1, 256] * 6 and len(
        {one.json["cache_salt"] for one in sent}
    ) == 2
    assert TOKEN not in repr(engine.received) and not Path("sors.toml").exists()


async def test_a_rule_that_has_stopped_matching_leads_to_its_replacement(reviewing, send):
    opening = f"{handbook(300, 'B')}\n\n"
    url, page = await reviewing(desk(n, opening=opening) for n in range(6))
    await press(page, "Accept")
    await shows(page, "#own-rules", "0 hits")
    await page.get_by_role("link", name="All applications").click()
    await send(url, (desk(n, tag="client", opening=opening) for n in range(10, 32)))
    await shows(page, "#rules", "22 misses")
    await page.get_by_role("link", name="Review its replacement").click()
    await shows(page, "#sent del", "<client>")


async def test_a_rule_that_cannot_be_written_is_shown_instead(reviewing):
    _, page = await reviewing(rules_file="none")
    await press(page, "Accept")
    await shows(page, "#notice", "The rule does not apply")
    await shows(page, "#notice pre", 'from = "<customer>"')


async def test_documents_are_shown_reordered(reviewing):
    documents = [f"<doc>\n{handbook(900, str(n))}\n</doc>" for n in range(6)]

    def request(number):
        listed = "\n".join(random.Random(number).sample(documents, 4))
        return chat(system(MANUAL), user(f"Sources:\n{listed}\n\nQuestion: {question(number)}"))

    _, page = await reviewing(map(request, range(20)))
    await shows(page, "#role", "ranking is lost")
    await shows(page, "#sent .message:has(del)", "Useras retrieved")
    for _ in range(20):
        if await page.locator("#forwarded ins").count():
            return
        label = await page.inner_text("#stepper span")
        await press(page, "Next")
        await until(lambda label=label: differs(page, label))
    pytest.fail("no request was reordered")


async def differs(page, label):
    return await page.inner_text("#stepper span") != label


async def test_the_review_needs_no_metrics(reviewing):
    _, page = await reviewing(enable_metrics=False)
    await press(page, "Accept")
    await shows(page, "#own-rules", "<customer>")
    assert await page.inner_text("#alerts") == ""


async def test_the_demo_ends_with_a_review_that_measures_what_is_accepted(command, visit):
    process = await command("demo", "--keep")
    out = (await process.stdout.readuntil(b"Ctrl-C")).decode()
    page = await visit(*re.search(r"(http\S+)/sors/#token=(\S+)", out).groups())
    await page.get_by_role("link", name="Review").first.click()
    await press(page, "Accept")
    await shows(page, "#review .measured", "24 answers")
    assert await tile(page, "measured") > 1.5 and not Path("sors.toml").exists()
