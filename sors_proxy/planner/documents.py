"""Orders retrieved documents so that they repeat a run that the engine has already seen."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from sors_proxy.planner import wordings as w
from sors_proxy.planner.blocks import Block, Kind, field_label, parse
from sors_proxy.planner.candidates import is_sibling
from sors_proxy.planner.guards import asks_for_work, counts_siblings
from sors_proxy.planner.prompt import Layout, Span
from sors_proxy.planner.query import query_start
from sors_proxy.planner.reading import order_note
from sors_proxy.planner.reasons import Reason
from sors_proxy.planner.sentences import is_lead_in, spell_out
from sors_proxy.planner.shuffles import permute
from sors_proxy.planner.tables import Table, fingerprint

_MOST_DOCUMENTS = 64
_SEARCH_STEPS = 2000
_NUMBERED = re.compile(
    r"""\s*(?:<[^<>]*?(?:\b(?:id|index|idx|n|no|num|number|rank|ref|label)\s*=\s*["']?\D{0,10}\d{1,2}\b|\d>)"""
    r"""|(?:<[^<>]*>\s*)*(?:[#*]*\s*(?:\[\^?\w{0,10}\s?\d+\]|\(?\d{1,2}[.)]\s|\w+ ?#?(?:\d{1,2}|[A-H])\s*[:：\n])"""
    r"""|(?<=[dx]>)\d{1,2}<))"""
)


class DocumentOrders:
    """The runs of documents that have been sent, as a trie of fingerprints."""

    def __init__(self, capacity: int) -> None:
        self.on_sent: Callable[[bytes, list[bytes], list[bytes]], None] | None = None
        self._runs: Table[bool] = Table(capacity)
        self._pairs: Table[bool] = Table(capacity)

    def plan(self, text: str, scope: bytes, elsewhere: str, is_system: bool, annotate: bool) -> Layout | Reason | None:
        """`elsewhere` is the prompt's other text. Returns None if this one holds no documents."""
        blocks = parse(text)
        end = len(text) if is_system else query_start(text, blocks) or len(text)
        spans, delimited = _find(text, [block for block in blocks if block.start < end])
        if not 2 <= len(spans) <= _MOST_DOCUMENTS:
            return None
        outside = f"{text[: spans[0][0]]}\n{text[spans[-1][1] :]}\n{elsewhere}"
        if any(_NUMBERED.match(text, start, end) for start, end in spans) or counts_siblings(outside):
            return Reason.PINNED_BY_COUNT
        if asks_for_work(outside):
            return Reason.TEXT_UNDER_WORK
        retrieved = [fingerprint(text[start:end].encode()) for start, end in spans]
        by_name = dict(zip(retrieved, spans, strict=True))
        if len(by_name) < len(spans):
            return Reason.NO_GAIN
        # Bare paragraphs could be one document. They are not if the client itself has sent two of them both ways round.
        independent = delimited or self._pairs.get(scope) is not None
        run = self._longest_run(scope, by_name) if independent else []
        names = [*run, *(name for name in retrieved if name not in run)]
        self.record(scope, retrieved, names)
        if self.on_sent is not None:
            self.on_sent(scope, retrieved, names)
        ordered = [by_name[name] for name in names]
        note = order_note([span[0] for span in ordered], "ranking of the documents") if annotate else b""
        return permute(len(text), spans, ordered, note)

    def record(self, scope: bytes, retrieved: list[bytes], sent: list[bytes]) -> None:
        node = scope
        for name in sent:
            node = fingerprint(node + name)
            self._runs.put(node, True)
        if self._pairs.get(scope) is None:
            for index, one in enumerate(retrieved[:8]):
                for other in retrieved[index + 1 : 8]:
                    self._pairs.put(scope + one + other, True)
                    if self._pairs.get(scope + other + one):
                        self._pairs.put(scope, True)

    def _longest_run(self, scope: bytes, spans: dict[bytes, Span]) -> list[bytes]:
        best: tuple[int, list[bytes]] = (0, [])
        paths: list[tuple[bytes, int, list[bytes]]] = [(scope, 0, [])]
        steps = 0
        while paths and steps < _SEARCH_STEPS:
            node, size, run = paths.pop()
            if size > best[0]:
                best = (size, run)
            for name, (start, end) in reversed(spans.items()):
                steps += 1
                if name not in run and self._runs.get(child := fingerprint(node + name)):
                    paths.append((child, size + end - start, [*run, name]))
        return best[1]


def _find(text: str, blocks: list[Block], presented: bool = False, depth: int = 0) -> tuple[list[Span], bool]:
    """The first run of siblings that is presented as reference material, and whether each is an element."""
    for index, block in enumerate(blocks):
        label = text[max(blocks[index - 1].start, blocks[index - 1].end - 120) : blocks[index - 1].end] if index else ""
        labelled = bool(index) and (
            is_lead_in(label) or blocks[index - 1].kind is Kind.HEADING or w.FORWARD.within(label)
        )
        introduced = (presented and not index) or (labelled and _is_reference(label))
        if block.kind is Kind.ELEMENT and block.element is not None:
            name = block.element.name
            run = _take(blocks, index, partial(is_sibling, name=name))
            if len(run) > 1 and (_is_reference(name) or (presented and name.lower() in ("item", "entry", "text"))):
                return [(one.start, one.end) for one in run], True
            if depth < 2 and _is_reference(name):
                inner = parse(text, block.element.inner_start, block.element.inner_end)
                if (found := _find(text, inner, True, depth + 1))[0]:
                    return found
        elif block.kind is Kind.ENCLOSED and depth < 2 and (introduced or _is_reference(block.opening)):
            inner = parse(text, text.index("\n", block.start), text.rindex("\n", 0, block.end))
            return _find(text, inner, True, depth + 1)
        elif block.kind is Kind.PROSE and len(block.lines) > 1 and _is_label(text[slice(*block.lines[0])]):
            return _paragraphs(text, blocks, index, block.lines[1][0]), False
        elif block.lines and (field := field_label(block.opening)) and _is_reference(field) and not introduced:
            after_label = block.start + len(block.opening) - len(block.opening[len(field) + 1 :].lstrip())
            return _paragraphs(text, blocks, index, after_label), False
        elif block.lines and introduced:
            return _paragraphs(text, blocks, index, block.start), False
    return [], False


def _take(blocks: list[Block], index: int, belongs: Callable[[Block], bool]) -> list[Block]:
    end = next((i for i in range(index, min(len(blocks), index + _MOST_DOCUMENTS + 1)) if not belongs(blocks[i])), None)
    return blocks[index : end if end is not None else index + _MOST_DOCUMENTS + 1]


def _paragraphs(text: str, blocks: list[Block], index: int, start: int) -> list[Span]:
    """Paragraphs of prose, each with any title or source line above it."""
    spans: list[Span] = []
    opening: int | None = start
    for block in _take(blocks, index, lambda block: bool(block.lines) or block.kind is Kind.RULE):
        if block.kind is Kind.RULE:
            continue
        short = block.end - block.start < 120
        if short and (w.INSTRUCTS.opens(block.opening) or w.ASKS.opens(block.opening) or is_lead_in(block.opening)):
            break
        if spans and opening is None and not block.spaced and text[spans[-1][1] : block.start].isspace():
            spans[-1] = (spans[-1][0], block.end)
        elif block.kind is Kind.FIELDS and short:
            opening = block.start if opening is None else opening
        else:
            spans.append((block.start if opening is None else opening, block.end))
            opening = None
    speakers = [field_label(text[start : start + 60]) for start, _ in spans]
    is_dialogue = all(speakers) and all(one != other for one, other in pairwise(speakers))
    return [] if is_dialogue or any(w.DIALOGUE_LABEL.is_all_of(name or "") for name in speakers) else spans


def _is_label(line: str) -> bool:
    return len(line) < 120 and is_lead_in(line) and _is_reference(line)


def _is_reference(label: str) -> bool:
    label = spell_out(label)
    return w.REFERENCE.within(label) and not w.NARRATIVE.within(label)
