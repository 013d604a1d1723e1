"""A made-up shop's handbook of any length, and questions about it."""

import random
from datetime import datetime, timedelta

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
