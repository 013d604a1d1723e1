"""Material for test prompts, and a planner to send them through."""

import json
import re
from collections import Counter
from hashlib import sha256

from sors_proxy.apis import CHAT
from sors_proxy.demo.samples import clock, handbook, question
from sors_proxy.insight.rendering import render
from sors_proxy.planner.cost.prefix_cache import PrefixCache
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

__all__ = ["clock", "handbook", "question"]

MANUAL = handbook(1500, "A").partition("\n\n")[2]
NAMES = ["Ana", "Bo", "Chidi", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena"]


def ident(number, size=12):
    return sha256(b"%d" % number).hexdigest()[:size]


def stamp(number):
    return clock(number).removeprefix("Current time: ")


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def part(text, **more):
    return {"type": "text", "text": text, **more}


def chat(*messages, **fields):
    return {"model": "m", "messages": list(messages), **fields}


def clocked(number, manual=MANUAL, **fields):
    return chat(system(f"{clock(number)}\n\n{manual}"), user(question(number)), **fields)


def history(turns, topic=""):
    messages = []
    for turn in range(turns):
        messages += [user(f"{topic}{question(turn)}"), assistant(f"Answer {turn}{topic}: see the rules.")]
    return messages[:-1]


def tools(*names):
    schema = {"type": "object", "properties": {"why": {"type": "string"}, "id": {"type": "string"}}}
    return [
        {"type": "function", "function": {"name": n, "description": f"Does {n}.", "parameters": schema}} for n in names
    ]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content or ())


def prefill(requests):
    """Characters of each that a prefix cache has to compute."""
    cache = PrefixCache()
    return [cache.compute(render(json.dumps(request).encode()).pieces()) for request in requests]


def words(text):
    return Counter(re.findall(r"[!-~]+|\S", text))


class Bench:
    """Sends requests through one rewriter, as the proxy would."""

    def __init__(self, **settings):
        self.rewriter = Rewriter(Settings(**settings))
        self.outcome = self.draft = None

    def raw(self, body, api=CHAT):
        self.draft, forwarded = self.rewriter.rewrite(api, body)
        self.outcome = self.draft.outcome
        assert self.outcome != "planner_error"
        return forwarded

    def send(self, request, api=CHAT):
        return json.loads(self.raw(json.dumps(request).encode(), api))

    def learn(self, make, count=6, api=CHAT):
        """Returns the last request as forwarded."""
        return [self.send(make(number), api) for number in range(count)][-1]

    def system_text(self, make, count=6):
        return text_of(self.learn(lambda n: chat(system(make(n)), user(question(n))), count)["messages"][0])

    @property
    def figures(self):
        return self.rewriter.planner.knowledge.applications.figures()
