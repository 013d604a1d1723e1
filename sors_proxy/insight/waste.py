"""Measures the known text that an engine computes again because something ahead of it has changed."""

from collections.abc import Hashable
from itertools import compress
from math import inf
from typing import NamedTuple

from sors_proxy.insight.rendering import Rendered
from sors_proxy.insight.reuse import BLOCK, MESSAGE_OVERHEAD, Hashes, PrefixCache, RecentSet, Reuse
from sors_proxy.planner.learn.tables import Table

_TEXTS_COMPARED = 3  # a retrieved document comes back now and then; static text is in all of them
_MOST_PIECES = 20_000  # that are remembered of one text
_MOST_PLACES = 500
_WRAPPER = 150  # characters around the value in a further system message


class Waste(NamedTuple):
    kind: str  # what changed: system, tools, user, or history
    segment: int
    nearby: int  # known characters behind the change in the same text
    beyond: int  # and in the tools and messages that follow
    culprit: tuple[int, str] | None = None  # the piece that changed, at its offset; None if pieces moved or went
    is_whole_message: bool = False  # hardly any of its message stays the same, and no message may be emptied

    @property
    def size(self) -> int:
        return self.nearby + self.beyond


class _Place(NamedTuple):
    """A message of an application."""

    texts: dict[int, frozenset[int]]  # the pieces of its last different texts
    least_static: float = inf  # characters


def _pieces_of(text: str) -> list[str]:
    """Lines and sentences. One character lies between each two."""
    return text.replace(". ", ".\n").replace("。", "\n").split("\n")


class WasteFinder:
    """It keeps only hashes."""

    def __init__(self, blocks: int) -> None:
        self._messages = PrefixCache(blocks)  # as if nothing came ahead of them
        self._seen = RecentSet(blocks)  # tools, and each request's last message
        self._places: Table[_Place] = Table(_MOST_PLACES)

    def observe(self, application: Hashable, prompt: Rendered, sent: Reuse, hashes: Hashes) -> Waste | None:
        segments, lead = prompt.segments, prompt.lead
        history = self._messages.admit(Rendered(prompt.scope, segments[lead:]), hashes)
        if sent.segment == len(segments):
            return None
        role = segments[sent.segment].role
        if sent.segment < lead:
            waste = self._in_lead(application, prompt, sent, history.reused)
        elif lead + history.segment > sent.segment and any(one.role == "system" for one in segments[:lead]):
            waste = self._behind_a_known_text(application, prompt, sent, history.reused)
        elif sent.segment == len(segments) - 1:
            waste = self._in_text(application, prompt, sent.segment, sent.offset) if role == "user" else None
        else:
            waste = self._in_history(prompt, sent)
        self._seen.add((hash(tuple(segments[-2:])), hash(segments[-1])))
        return waste

    def _in_lead(self, application: Hashable, prompt: Rendered, sent: Reuse, history: int) -> Waste | None:
        found = []
        for index in range(sent.segment, prompt.lead):
            role, text = prompt.segments[index]
            offset = sent.offset if index == sent.segment else 0
            found.append(
                self._in_tools(index, text, offset)
                if role == "tools"
                else self._in_text(application, prompt, index, offset)
            )
        first, *later = found
        if first is None:
            return None
        beyond = history + sum(one.nearby + MESSAGE_OVERHEAD for one in later if one and one.nearby)
        return first._replace(kind=prompt.segments[sent.segment].role, beyond=beyond)

    def _behind_a_known_text(self, application: Hashable, prompt: Rendered, sent: Reuse, history: int) -> Waste | None:
        """The system text has come before, and so have the messages, but never together."""
        lead = prompt.segments[: prompt.lead]
        beyond = history + sum(len(text) + MESSAGE_OVERHEAD for _, text in lead) - sent.reused
        for index, (role, text) in enumerate(lead):
            found = self._in_text(application, prompt, index, len(text)) if role == "system" else None
            if found and found.culprit:
                return found._replace(kind=role, beyond=beyond)
        return None

    def _in_text(self, application: Hashable, prompt: Rendered, segment: int, offset: int) -> Waste | None:
        """None for the first text in its place, which is new rather than changed."""
        role, text = prompt.segments[segment]
        place = application, segment if role == "system" else role
        is_further = role == "system" and segment > 0 and prompt.segments[segment - 1].role == "system"
        (earlier, least), pieces, whole = self._places.get(place) or _Place({}), _pieces_of(text), hash(text)
        others = [known for other, known in earlier.items() if other != whole][-_TEXTS_COMPARED:]
        own = earlier.get(whole) or frozenset(map(hash, pieces[:_MOST_PIECES]))
        static = own.intersection(*others)
        known = [hash(piece) in static for piece in pieces]
        size = sum(map(len, compress(pieces, known)))
        texts = dict([*earlier.items()][-_TEXTS_COMPARED:]) | {whole: own}
        self._places.put(place, _Place(texts, least := min(least, size) if others else least))
        if not others:
            return None
        is_whole = not size or (is_further and least < _WRAPPER)
        return _behind(segment, pieces, known, offset)._replace(is_whole_message=is_whole)

    def _in_tools(self, segment: int, text: str, offset: int) -> Waste:
        if self._seen.see(hash(text)):
            return Waste("tools", segment, len(text) - offset, 0)
        tools = text.split("\n")
        return _behind(segment, tools, [self._seen.see(hash(tool)) for tool in tools], offset)

    def _in_history(self, prompt: Rendered, sent: Reuse) -> Waste | None:
        """A history that only grows wastes nothing, however like other conversations its new messages are."""
        segments, start = prompt.segments, sent.segment
        if segments[start].role == "assistant" and hash(tuple(segments[max(0, start - 2) : start])) in self._seen:
            return None
        answers = (i for i in range(len(segments) - 1, start + 1, -1) if segments[i].role == "assistant")
        end = next((i for i in answers if segments[i - 1].role != "assistant"), 0)
        # The conversation's last request ended ahead of its last answer.
        if not end or hash(segments[end - 1]) not in self._seen:
            return None
        text = segments[start].text
        beyond = sum(len(later.text) + MESSAGE_OVERHEAD for later in segments[start + 1 : end])
        return Waste("history", start, 0, beyond, (sent.offset, text[sent.offset : sent.offset + 2 * BLOCK]))


def _behind(segment: int, pieces: list[str], known: list[bool], offset: int) -> Waste:
    """Reuse ended in the block at `offset`."""
    at = nearby = 0
    culprit = earlier = None
    for piece, is_known in zip(pieces, known, strict=True):
        end = at + len(piece)
        if end > offset:
            if not is_known and culprit is None and at < offset + BLOCK:
                culprit, nearby = (at, piece), 0
            elif is_known and at >= offset:
                nearby += len(piece) + 1
        elif not is_known:
            earlier = at, piece  # a value that has come before, but never with what follows it now
        at = end + 1
    return Waste("user", segment, nearby, 0, culprit or earlier)
