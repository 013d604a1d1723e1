"""Picks requests of a log, each in three versions: as sent, as Sors lays it out, and with other white space."""

import random
import re
from collections import Counter
from typing import NamedTuple

from sors_proxy.apis import Api
from sors_proxy.apis.base import Envelope
from sors_proxy.insight.logs import Logged
from sors_proxy.planner.text.strings import fingerprint, unescape
from sors_proxy.rewriter import Draft
from sors_proxy.verify.resending import is_held_by_engine

# Where one more character means least, best first. Not at either end, which chat templates trim.
_GAPS = tuple(map(re.compile, (r"\S\r?\n\r?(\n)(?=\s*\S)", r"[.!?]( )(?=\S)", r"\S(\n)(?=\s*\S)", r"\S( )(?=\S)")))


class Case(NamedTuple):
    number: int  # among the log's requests, from 1
    api: Api
    conversation: bytes
    as_sent: bytes
    laid_out: bytes
    control: bytes


def respaced(api: Api, body: bytes) -> bytes:
    """The request with one more blank line, or space, in the longest of the texts that open it."""
    draft = Draft(api, body)
    draft.parsed = api.parse(body)
    for prompt in draft.parsed.prompts:
        texts = [*prompt.system, *(prompt.turn(0).texts if prompt.turn_count else ())]
        if texts:
            text = max(texts, key=lambda text: len(text.raw))
            part = unescape(max((part.raw for part in text.parts), key=len))  # a blank line between two is not sent
            gap = next(filter(None, (pattern.search(part) for pattern in _GAPS)), None)
            at, space = text.chars.index(part) + (gap.end() if gap else len(part) // 2), gap[1] if gap else " "
            draft.edits.rewrite(text, [(0, at), space, (at, len(text.chars))])
    return b"".join(draft.chunks())


class Sample:
    """An even draw from the different requests that Sors changes. It holds no more bodies than it will give."""

    def __init__(self, size: int, seed: int) -> None:
        self.outcomes = Counter[str]()
        self.changed = 0
        self.held_by_engine = 0
        self._size, self._random = size, random.Random(seed)
        self._seen: set[bytes] = set()
        self._drawn: list[Case] = []

    def offer(self, logged: Logged, draft: Draft, forwarded: bytes) -> None:
        self.outcomes[draft.outcome] += 1
        if forwarded == logged.body:
            return
        self.changed += 1
        envelope = draft.parsed.envelope if draft.parsed else Envelope()
        conversation = draft.lessons[0].conversation if draft.lessons else None
        if is_held_by_engine(envelope):
            self.held_by_engine += 1
        elif (key := fingerprint(logged.body)) not in self._seen:
            self._seen.add(key)
            place = len(self._drawn) if len(self._drawn) < self._size else self._random.randrange(len(self._seen))
            if place < self._size:
                case = Case(
                    self.outcomes.total(),
                    logged.api,
                    conversation.thread.id if conversation else key,
                    logged.body,
                    forwarded,
                    b"",
                )
                self._drawn[place : place + 1] = [case]

    def cases(self) -> list[Case]:
        in_order = sorted(self._drawn, key=lambda case: case.number)
        return [case._replace(control=respaced(case.api, case.as_sent)) for case in in_order]
