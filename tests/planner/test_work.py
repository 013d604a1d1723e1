"""Ten times the text is about ten times the work. Lines run and characters searched are counted, never time."""

import json
import random
import sys

import pytest

from sors_proxy.planner.safety.wording import Wording
from tests.prompts import Bench, chat, clock, ident, system, user

FRAGMENTS = [
    "退货规则顾客可以", "word ", "above ", "\n", "\n\n", "## ", "# Title @\n", "- item @\n", "Key: @\n", "<a>", "</a>\n",
    "<env>\n@\n</env>\n", "<memory>@</memory>\n", "```\n", "[BEGIN X]\n", "[END X]\n", "-----\n", "Context:\n", "{\n",
    "}\n", '"', ". ", "10:41 ", "<static>", "</static>", "| a |\n", "@", "Note: this data may be stale.\n",
]  # fmt: skip


def work_for(text, role, monkeypatch):
    work = 0

    def trace(frame, event, argument):
        nonlocal work
        work += 1
        return trace

    def counting(self, text, pattern_for=Wording._pattern_for):  # noqa: SLF001
        nonlocal work
        work += len(text) // 20
        return pattern_for(self, text)

    bench = Bench(dynamic_placement="turn", enable_document_reorder=True)
    texts = [f"{clock(n)}\n\n{text}\n\nWhy?".replace("@", ident(n)) for n in range(4)]
    bodies = [
        json.dumps(chat(*([system(one), user("Hi")] if role is system else [user(one)]))).encode() for one in texts
    ]
    with monkeypatch.context() as patch:
        patch.setattr(Wording, "_pattern_for", counting)
        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            for body in bodies:
                bench.raw(body)
        finally:
            sys.settrace(earlier)
    return work


@pytest.mark.parametrize("seed", range(40))
def test_work_grows_with_the_text(seed, monkeypatch):
    rng = random.Random(seed)
    piece = "".join(rng.choices(rng.sample(FRAGMENTS, rng.randint(1, 5)), k=8))
    lead, role = rng.choice(["", "## ", "Context:\n", "<context>\n"]), rng.choice([system, system, user])
    work_for(lead + piece, role, monkeypatch)  # patterns are compiled on first use
    small, large = (work_for(lead + piece * count, role, monkeypatch) for count in (40, 400))
    assert large < 13 * small
