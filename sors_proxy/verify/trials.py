"""Builds each question's request twice: as an application sends it, and as the real planner lays it out."""

import random
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson

from sors_proxy.apis import CHAT
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings
from sors_proxy.verify.resending import Request
from sors_proxy.verify.tasks import Passage, Question

Message = dict[str, Any]
# The requests that teach the planner, then the one that is asked.
Traffic = Callable[[list[Passage], int, Question], list[Request]]

_BRIEF = "Answer each question from the reference text, in a few words."
_LOOKUP = {
    "type": "function",
    "function": {
        "name": "lookup",
        "description": "Fetch the reference text.",
        "parameters": {"type": "object", "properties": {}},
    },
}


class Move(NamedTuple):
    name: str
    setting: str
    settings: Settings
    traffic: Traffic


class Trial(NamedTuple):
    passage: int
    question: Question
    as_sent: Request
    laid_out: Request


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _changing_text(number: int, tick: int) -> str:
    """A clock for half of the passages, an element for the rest. The same for all questions of one passage."""
    now = datetime(2026, 3, 9, 8) + timedelta(minutes=37 * number, seconds=41 * tick)
    if number % 2:
        return f"<session>\nTime: {now:%Y-%m-%d %H:%M:%S}\nChannel: web\n</session>"
    return f"The current date and time is {now:%A, %B %d, %Y, %H:%M:%S}."


def _chat(passages: list[Passage], number: int, question: Question) -> list[Request]:
    history = [
        _message("user", "Hello, I have a question about the text."),
        _message("assistant", "Of course. What would you like to know?"),
        _message("user", "Please keep your answers short."),
        _message("assistant", "I will."),
        _message("user", question.text),
    ]
    static = f"{_BRIEF}\n\n# Reference text\n\n{passages[number].text}"
    return [
        {"messages": [_message("system", f"{_changing_text(number, tick)}\n\n{static}"), *history[:length]]}
        for tick, length in enumerate((1, 1, 1, 3, 5))
    ]


def _tool_loop(passages: list[Passage], number: int, question: Question) -> list[Request]:
    call = {"id": "call00001", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    history = [
        _message("user", question.text),
        {"role": "assistant", "content": "I will look that up.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": passages[number].text},
    ]
    static = f"Fetch the reference text once with the lookup tool. {_BRIEF}"
    return [
        {
            "messages": [_message("system", f"{_changing_text(number, tick)}\n\n{static}"), *history[:length]],
            "tools": [_LOOKUP],
        }
        for tick, length in enumerate((1, 1, 1, 3))
    ]


def _documents(passages: list[Passage], number: int, question: Question) -> list[Request]:
    """The right passage is retrieved first. An earlier request had it second or third."""
    ranked = [passages[(number + offset) % len(passages)].text for offset in range(min(3, len(passages)))]
    earlier = ranked[1:]
    earlier.insert(random.Random(number).randint(1, 2), ranked[0])

    def request(documents: list[str], ask: str) -> Request:
        listed = "".join(f"<document>\n{text}\n</document>\n" for text in documents)
        return {
            "messages": [
                _message("system", _BRIEF),
                _message("user", f"<documents>\n{listed}</documents>\n\nQuestion: {ask}"),
            ]
        }

    return [
        request(["A first request shows where documents stand.", "It has two."], "Ready?"),
        request(earlier, "What are these about?"),
        request(ranked, question.text),
    ]


def moves() -> list[Move]:
    turn = Settings(dynamic_placement="turn")
    return [
        Move("default", "default settings", Settings(), _chat),
        Move("turn-chat", "DYNAMIC_PLACEMENT=turn, in a chat", turn, _chat),
        Move("turn-tools", "DYNAMIC_PLACEMENT=turn, in a tool loop", turn, _tool_loop),
        Move("documents", "ENABLE_DOCUMENT_REORDER=true", Settings(enable_document_reorder=True), _documents),
    ]


def trials(move: Move, passages: list[Passage]) -> Iterator[Trial]:
    """A question whose prompt the planner leaves alone is no evidence about the move, and is left out."""
    for number, passage in enumerate(passages):
        for question in passage.questions:
            rewriter = Rewriter(move.settings)
            traffic = move.traffic(passages, number, question)
            forwarded = [rewriter.rewrite(CHAT, orjson.dumps(request))[1] for request in traffic]
            if (laid_out := orjson.loads(forwarded[-1])) != traffic[-1]:
                yield Trial(number, question, traffic[-1], laid_out)
