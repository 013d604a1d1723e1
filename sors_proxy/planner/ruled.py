"""Lays a prompt out by the operator's rules. They are obeyed as written, and need nothing that was learned."""

from collections.abc import Sequence
from functools import lru_cache

from sors_proxy.planner.learn.conversations import Memory, Rewritten
from sors_proxy.planner.learned import repeat, tagged_query_size
from sors_proxy.planner.moves.destinations import with_homes
from sors_proxy.planner.moves.mover import move, reorder
from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, MoveRule, only_place
from sors_proxy.planner.request import Request
from sors_proxy.planner.retrieval import order_documents
from sors_proxy.planner.safety.landing import end_of_system_text
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.documents import MOST_DOCUMENTS, split_documents
from sors_proxy.planner.text.edits import Edits, Move, Reorder
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import (
    BLANK_LINE,
    MESSAGE_BREAK,
    Part,
    Text,
    cuts_an_escape,
    escape,
    fingerprint,
)
from sors_proxy.planner.tool_order import steady_tools

_ENDING = 1500  # bytes of a message in which its closing words are looked for
_TELLING_ANCHOR = 12  # characters


def follow_rules(request: Request, applications: Sequence[ApplicationRules]) -> Memory | None:
    """Returns what the conversation must remember, or None if no rule fired."""
    rules = _matching(request, applications)
    if rules is None:
        return None
    request.plan.application = rules.name
    fired: set[str] = set()
    rewritten = _lay_out_user_messages(request, rules, fired)
    _lay_out_system(request, rules, fired)
    request.plan.rules = tuple([(rule.name, rule.name in fired) for rule in rules.rules])
    if not fired:
        return None
    last = request.last
    tools = steady_tools(request, last.tools) if request.tools.order else ()
    return Memory(request.thread, last.requests + 1, request.size, b"", rewritten=rewritten, tools=tools, restless=True)


def _matching(request: Request, applications: Sequence[ApplicationRules]) -> ApplicationRules | None:
    prompt = request.prompt
    admitted = [rules for rules in applications if rules.admits(prompt.model, request.tools.listed)]
    # A client that sends no system text is known by its first user message.
    texts = prompt.system or prompt.turn(0).texts[:1]
    spelled = (
        [text.plainly_spelled(any(rules.beyond_ascii for rules in admitted)) for text in texts] if admitted else ()
    )
    for rules in admitted:
        if any(rules.escaped_match in raw for raw in spelled):
            return rules
    # After a client's update, the text to match may be gone while its blocks are still there.
    for rules in admitted:
        listed = rules.rules
        telling = (rule.anchors for rule in listed if len(rule.anchors.start) >= _TELLING_ANCHOR)
        if listed and any(anchors.opens_in(raw) for anchors in telling for raw in spelled):
            request.plan.rules += tuple((rule.name, False) for rule in listed)
    return None


def _lay_out_system(request: Request, rules: ApplicationRules, fired: set[str]) -> None:
    prompt, found, base = request.prompt, [], 0
    listed = [rule for rule in rules.moves if rule.message == "system"]
    for text in prompt.system:
        text.respell(rules.beyond_ascii)
        _order_documents(request, text, [rule for rule in rules.documents if rule.message == "system"], fired)
        found += [(listed.index(rule), one) for rule, one in _locate(text, listed, base, fired, prompt.stored)]
        base += len(text.raw) + len(MESSAGE_BREAK)
    if found:
        moves = [one for _, one in sorted(found, key=lambda pair: pair[0])]
        placed = with_homes(prompt, moves, (), request.newest, tagged_query_size(request))
        if not rules.has_digits and len(listed) == len(rules.rules):
            request.plan.gaps = sorted((one.start, one.end) for one in moves)
        if move(prompt, prompt.system, placed, request.options.annotate):
            request.plan.outcome = Reason.REORDERED


def _lay_out_user_messages(request: Request, rules: ApplicationRules, fired: set[str]) -> tuple[Rewritten, ...]:
    """Every user message is laid out alike on every turn, so the history never changes."""
    prompt, rewritten = request.prompt, request.last.rewritten
    documents = [rule for rule in rules.documents if rule.message == "user"]
    newest = prompt.turn(request.newest)
    if documents and request.continued:
        repeat(request, rewritten)
        fired.update(rule.name for rule in documents)
    elif documents and newest.role == "user" and newest.texts:
        identity = newest.identity
        respelled = newest.texts[0].respell(rules.beyond_ascii)
        if reorders := _order_documents(request, newest.texts[0], documents, fired):
            rewritten = (Rewritten(request.newest, identity, Edits(reorders), respelled),)
    listed = [rule for rule in rules.moves if rule.message == "user"]
    for turn in map(prompt.turn, range(prompt.turn_count) if listed else ()):
        for text in turn.texts if turn.role == "user" and turn.identity else ():
            text.respell(rules.beyond_ascii)
            moves = [one for _, one in _locate(text, listed, 0, fired)]
            if moves and move(prompt, [text], moves, request.options.annotate):
                request.plan.outcome = Reason.REORDERED
    return rewritten


def _locate(
    text: Text, rules: Sequence[MoveRule], base: int, fired: set[str], stored: bool = False
) -> list[tuple[MoveRule, Move]]:
    """In the text as sent. Of two rules whose blocks overlap, the first fires."""
    raw, blocks = text.raw, list[tuple[MoveRule, int, int]]()
    for rule in rules:
        span = rule.anchors.locate(raw)
        if span is not None and not any(start < span[1] and span[0] < end for _, start, end in blocks):
            blocks.append((rule, *span))
    found, end_of_text = [], len(raw)
    if stored or any(rule.to is Destination.SYSTEM and not rule.before for rule, _, _ in blocks):
        end_of_text -= _closing_words(raw, max((end for _, _, end in blocks), default=len(raw)))
    for rule, start, end in blocks:
        landing = only_place(raw, escape(rule.before)) if rule.before else end_of_text
        if landing is not None and not any(a < landing < b for _, a, b in blocks):
            fired.add(rule.name)
            found += [(rule, Move(base + start, base + end, rule.to, base + landing))] if start < end else []
    return found


def _closing_words(raw: bytes, after: int) -> int:
    """How many bytes at the end announce what comes next, and must stay last."""
    start = after if len(raw) - after <= _ENDING else raw.rfind(BLANK_LINE, after, len(raw) - _ENDING // 3)
    if start < 0 or cuts_an_escape(raw, start):
        start = after
    return (
        _size_of_closing_words(raw[start:], raw.count(b"```", 0, start) % 2 == 1)
        if len(raw) - start < 4 * _ENDING
        else 0
    )


@lru_cache(maxsize=256)
def _size_of_closing_words(ending: bytes, in_fence: bool) -> int:
    opening, text = "```\n" * in_fence + "\n", Text([Part(ending)])
    landing = end_of_system_text(Outline(opening + text.chars), 0) - len(opening)
    return len(ending) - text.byte_offsets([landing])[landing] if landing >= 0 and text.chars.strip() else 0


def _order_documents(
    request: Request, text: Text, rules: Sequence[DocumentsRule], fired: set[str]
) -> tuple[Reorder, ...]:
    reorders = []
    for rule in rules:
        if (span := rule.anchors.locate(text.raw)) is None:
            continue
        listed = text.stretch(*span)
        spans = split_documents(listed.chars, rule.kind, rule.divider)
        if spans:
            fired.add(rule.name)
        if 2 <= len(spans) <= MOST_DOCUMENTS:
            scope = fingerprint(request.lesson.scope + rule.name.encode())
            if change := order_documents(request, scope, listed, span[0], spans, rule.kind == "paragraphs"):
                reorder([text], change, request.options.annotate)
                request.plan.outcome = Reason.REORDERED
                reorders.append(change)
    return tuple(reorders)
