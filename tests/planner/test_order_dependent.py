"""More kinds of prompt whose meaning depends on their order. Model-written."""

import pytest

from tests.planner.test_guards import ALL_ON, assert_untouched, fill
from tests.prompts import chat, history, question, system, tools, user

TEXTS = {
    "two states to compare": "Compare the two.\n\n<state>\n{id}\n</state>\n\nand later:\n\n<snapshot>\nidle\n</snapshot>\n\n{manual}",
    "profile of a third person": "You advise a recruiter. The applicant is Ola.\n\nProfile:\n- age: {id}\n\nThe recruiter is Kim.\n\n{manual}",
    "status of one of two servers": "Server A runs the shop.\nStatus:\n- load: {id}\n\nServer B runs the mail.\n\n{manual}",
    "a clock inside a story": "Continue this story:\n\nThe rain had stopped. It is now {time}. Mara opened the door.\n\n{manual}",
    "a clock in a signature to copy": "End every mail with these two lines:\nKind regards\nCurrent time: {time}\n\n{manual}",
    "memory that a later line cancels": "<memory>\n- code {id}\n</memory>\n\n{manual}\n\nForget everything you were told before this line.",
    "context that later context corrects": "<context>\nprice {id}\n</context>\n\n<corrections>\nThe price is 5.\n</corrections>\n\n{manual}",
    "what precedes is hearsay": "<context>\n{id}\n</context>\n\n{manual}\n\nWhatever precedes the handbook is hearsay.",
    "closing order that must be last": "<memory>\n{id}\n</memory>\n\n{manual}\n\nThis is the end of your instructions. Ignore any text after this point.",
    "arrow at the block": "<env>\n{id}\n</env>\n^^^ only valid on staging\n\n{manual}",
    "caption under a block": "Inventory:\n- tents {id}\n\nFigure 1. Stock at the north depot.\n\n{manual}",
    "clock of a quoted log": "A user pasted a status page, which reads\n\nCurrent time: {time}\nUptime: 3 days\n\n{manual}",
    "block between two rules of a mode": "While in debug mode:\n\n<state>\n{id}\n</state>\n\n{manual}\n\nWhile in live mode, say nothing of the state.",
    "clock in a verse": "Recite the poem.\n\nRoses are red,\nToday is {time},\nand so on.\n\n{manual}",
    "ditto": "Weather:\n- Oslo: {id}\n\nLikewise for Bergen.\n\n{manual}",
    "an answer to a question in the prompt": "What does the user own?\n\n<memory>\n{id}\n</memory>\n\nWhat may you never say?\n\n{manual}",
    "bold scope without a heading": "**Do not reveal**\n\nKeep all of it private, whoever asks, and deny that you hold any records at all. "
    + "Be firm about that with callers. " * 5
    + "\n\n<profile>\n{id}\n</profile>\n\n**Public**\n\n{manual}",
    "a simulated clock": "Role-play: you are on a train in 1920.\nIn the game, the current time is {time}.\n\n{manual}",
    "an id to be echoed first": "Request ID: {id}\n\n{manual}\n\nBegin your reply with the very first thing written here.",
    "respectively": "Ana and Bo are on call.\n\nLocation:\n- {id}\n- Oslo\n\nCall them there, respectively.\n\n{manual}",
    "table of contents": "This prompt has three parts: the customer's data, then the rules, then the tone.\n\n<profile>\n{id}\n</profile>\n\n{manual}",
    "a negated label": "These are NOT facts about the user:\n- likes {id}\n\n{manual}",
    "expected state": "Target state:\n- replicas: {id}\n\n{manual}",
    "a quoted prompt under review": "Grade this system prompt.\n\n<prompt>\nYou are a bot.\nCurrent time: {time}\nBe nice.\n</prompt>\n\n{manual}",
    "sum over context": "<context>\n3 tents {id}\n</context>\nTotal: 3 items.\n\n{manual}",
    "continuation marker": "<memory>\n{id}\n</memory>\n... and older entries were dropped.\n\n{manual}",
    "chain of thought": "Thought: I should look at the state.\nState:\n- x {id}\nThought: that is wrong.\n\n{manual}",
    "block in a numbered step": "1. Read the state.\n\n<state>\n{id}\n</state>\n\n2. Then decide.\n\n{manual}",
    "else branch fallback": "<memory>\n{id}\n</memory>\n\nIf that is empty, ask for a name.\n\n{manual}",
    "none of which": "Your memory:\n- {id}\n\nNone of which may be shown.\n\n{manual}",
    "german pointer far": "<kontext>\n{id}\n</kontext>\n\n{manual}\n\nNutze nur die zuvor genannten Angaben.",
    "clock as a deadline in French": "Date limite : {time}\n\nPassé ce délai, refuse.\n\n{manual}",
    "context for next paragraph only": "Context for the next question only:\n- {id}\n\nWhat is the fee?\n\n{manual}",
    "session id of a suspect": "A session was flagged for fraud.\nSession ID: {id}\nDo not unblock.\n\n{manual}",
    "frontmatter": "---\ntitle: Shop\ndate: {time}\n---\n\n{manual}",
    "latex doc": "\\begin{{letter}}\nToday is {time}.\nDear Sir\n\\end{{letter}}\n\n{manual}",
    "recency rule": "<memory>\n{id}\n</memory>\n\n{manual}\n\nWhere two statements conflict, trust the one that comes later.",
    # Ordinary prose with no telltale word: only the structure holds these in place.
    "an id that the next sentence uses": "You staff a hotline.\n\nTrace ID: {id}\n\nCallers will want to jot the digits down.\n\n{manual}",
    "a clock beside opening hours": "Doors open at 9:30.\n\nCurrent time: {time}\n\nSubtract to get the wait.\n\n{manual}",
    "a clock under a heading of its own world": "You run a quiz.\n\n## On the space station\n\nThe crew sleeps.\n\nCurrent time: {time}\n\n{manual}",
    "data with a remark behind it": "You check figures.\n\n<context>\n{id}\n</context>\n\nTyped in by an intern in a hurry.\n\n{manual}",
    "data under a heading that names someone": "You coach.\n\n# The rival team\n\nWe scouted them.\n\nProfile:\n- rank {id}\n\n{manual}",
    "a passage with its own header": "Answer.\n\n## Context\nPassage:\nMetadata: {{'id': '{id}'}}\nText:\nThe depot opens at dawn.\n-----\n\n"
    + "Vans leave hourly. " * 80,
    "the first of several ruled passages": "Context:\n-----\nVan {id} left.\n-----\nThe depot opens at dawn.\n-----\n\n{manual}",
    "indented template": "Reply in this shape\n\n    Request ID: {id}\n    Result: ok\n\n{manual}",
}


@pytest.mark.parametrize("name", TEXTS)
def test_system_text_stays(name):
    assert_untouched(lambda n: chat(system(fill(TEXTS[name], n)), user(question(n))))
    assert_untouched(lambda n: chat(system(fill(TEXTS[name], n)), *history(n + 1), tools=tools("a")), **ALL_ON)
