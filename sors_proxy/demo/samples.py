"""A made-up shop's handbook of any length, and questions about it."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

_GOODS = (
    "tents",
    "kettles",
    "bicycles",
    "lamps",
    "boots",
    "maps",
    "kayaks",
    "stoves",
    "jackets",
    "ropes",
    "skis",
    "radios",
)
_TOWNS = ("Aldmoor", "Brackwater", "Cinderby", "Dunhollow", "Eastmere", "Fernside", "Greyfold", "Highstead")
_RULES = (
    "Customers may return {goods} within {small} days of delivery, provided that the packaging is intact.",
    "Orders of {goods} worth more than {large} euros are shipped free of charge.",
    "The warranty on {goods} lasts {small} months and covers faults in material and workmanship.",
    "Repairs of {goods} usually take {small} working days, and a replacement is lent for longer ones.",
    "Members get a discount of {small} percent on {goods}, except during the winter sale.",
    "The warehouse keeps at least {large} {goods} in stock and restocks every week.",
)
_QUESTIONS = (
    "How long is the warranty on {goods}?",
    "Can I return {goods} after two weeks?",
    "When are {goods} shipped for free?",
    "How long does a repair of {goods} take?",
)


def handbook(size: int, edition: str) -> str:
    """At least `size` characters.

    Two editions differ from the first line on, so neither warms a cache for the other.
    """
    rng = random.Random(edition)
    text = f"Handbook {edition}. You are the assistant of an outdoor shop. Answer briefly, from these rules."
    while len(text) < size:
        goods = rng.choice(_GOODS)
        rules = (
            rule.format(goods=goods, small=rng.randint(5, 40), large=rng.randint(50, 900))
            for rule in rng.sample(_RULES, 4)
        )
        text += f"\n\n## Rules for {goods}\n\n{' '.join(rules)}"
    return text


def question(number: int) -> str:
    return _QUESTIONS[number % len(_QUESTIONS)].format(goods=_GOODS[number * 5 % len(_GOODS)])


def clock(number: int) -> str:
    return f"Current time: {datetime(2026, 3, 9, 8) + timedelta(seconds=37 * number):%Y-%m-%d %H:%M:%S}"


def agent_requests(model: str, day: int = 0) -> Iterator[dict[str, Any]]:
    """A shop agent with tools, whose client writes each branch's notes and a clock into the system text."""
    schema = {"type": "object", "properties": {"order": {"type": "string"}}}
    tools = [
        {
            "type": "function",
            "function": {"name": f"look_up_{goods}", "description": handbook(300, goods), "parameters": schema},
        }
        for goods in _GOODS
    ]
    for branch, town in enumerate(_TOWNS):
        days, start = branch + day + 2, 2400 * day + 3 * branch
        notes = f"The {town} branch.\nRecommend {_GOODS[branch]}. Never promise delivery in under {days} days."
        messages: list[dict[str, Any]] = []
        for turn in range(3):
            text = f"{handbook(1500, 'A')}\n\n<branch_notes>\n{notes}\n</branch_notes>\n\n{clock(start + turn)}"
            messages = [*messages, {"role": "user", "content": question(branch + 5 * turn)}]
            yield {"model": model, "messages": [{"role": "system", "content": text}, *messages], "tools": tools}
            messages = [*messages, {"role": "assistant", "content": handbook(300, f"{town} {turn}")}]
