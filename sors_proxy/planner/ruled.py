"""Lays a prompt out by the operator's rules. They are obeyed as written, and need nothing that was learned."""

from collections.abc import Sequence

from sors_proxy.planner.moves.destinations import with_arrivals
from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, MoveRule, only_place
from sors_proxy.planner.request import Request
from sors_proxy.planner.safety.landing import end_of_text
from sors_proxy.planner.safety.roles import value_claims_authority
from sors_proxy.planner.text.documents import MOST_DOCUMENTS, split_documents
from sors_proxy.planner.text.edits import Layout, Move, Reorder
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import MESSAGE_BREAK, Text, fingerprint

_TELLING_ANCHOR = 12  # characters


def lay_out_by_rules(request: Request, listed: Sequence[ApplicationRules]) -> tuple[bool, tuple[int, Layout] | None]:
    """Returns whether a rule fired, and the layout of a user message that the conversation must remember."""
    if (rules := _matching(request, listed)) is None:
        return False, None
    fired: set[str] = set()
    user = _order_user_documents(request, [rule for rule in rules.documents if rule.message == "user"], fired)
    _move_in_user_messages(request, [rule for rule in rules.moves if rule.message == "user"], fired)
    _lay_out_system_text(request, rules, fired)
    request.plan.ruled_as = rules.name
    request.plan.rules = tuple([(rule.name, rule.name in fired) for rule in rules.rules])
    return bool(fired), user


def _matching(request: Request, listed: Sequence[ApplicationRules]) -> ApplicationRules | None:
    prompt = request.prompt
    admitted = [rules for rules in listed if rules.admits(prompt.model, request.tools)]
    # A client that sends no system text is known by its first user message.
    text = request.edits.read_all(prompt.system or prompt.turn(0).texts[:1]) if admitted else ""
    for rules in admitted:
        if rules.match in text:
            return rules
    # After a client's update, the text to match may be gone while its blocks are still there.
    for rules in admitted:
        if any(len(rule.anchors.start) >= _TELLING_ANCHOR and rule.anchors.start in text for rule in rules.rules):
            request.plan.rules += tuple((rule.name, False) for rule in rules.rules)
    return None


def _lay_out_system_text(request: Request, rules: ApplicationRules, fired: set[str]) -> None:
    prompt, base = request.prompt, 0
    listed = [rule for rule in rules.moves if rule.message == "system"]
    found: list[tuple[MoveRule, Move]] = []
    for text in prompt.system:
        _order_documents(request, text, [rule for rule in rules.documents if rule.message == "system"], fired)
        chars = request.edits.read(text)
        found += _locate(chars, listed, base, fired, prompt.stored)
        base += len(chars) + len(MESSAGE_BREAK)
    moves = [one for _, one in sorted(found, key=lambda pair: listed.index(pair[0]))]
    request.mover.move(prompt.system, with_arrivals(prompt, moves, (), request.newest, request.tagged_query_size()))


def _order_user_documents(request: Request, rules: list[DocumentsRule], fired: set[str]) -> tuple[int, Layout] | None:
    """Only a conversation's first message is reordered, and it keeps that order."""
    if rules and request.continued:
        request.repeat_user_layout(request.last.user)
        fired.update(rule.name for rule in rules)
        return request.last.user
    if not rules or (text := request.user_text) is None:
        return None
    as_sent = request.edits.identify([text])
    reorders = _order_documents(request, text, rules, fired)
    return (request.newest, Layout(as_sent, reorders)) if reorders else None


def _move_in_user_messages(request: Request, rules: list[MoveRule], fired: set[str]) -> None:
    """Every user message is laid out alike on every turn, so the history never changes."""
    for turn in map(request.prompt.turn, range(request.prompt.turn_count) if rules else ()):
        for text in turn.texts if turn.role == "user" else ():
            request.mover.move([text], [one for _, one in _locate(request.edits.read(text), rules, 0, fired)])


def _locate(
    text: str, rules: Sequence[MoveRule], base: int, fired: set[str], stored: bool = False
) -> list[tuple[MoveRule, Move]]:
    """In the text as sent. Of two rules whose blocks overlap, the first fires."""
    blocks: list[tuple[MoveRule, Destination, int, int]] = []
    for rule in rules:
        span = rule.anchors.locate(text)
        if span is not None and not any(start < span[1] and span[0] < end for _, _, start, end in blocks):
            stays = stored or (rule.permissions_stay and value_claims_authority(text[span[0] : span[1]]))
            blocks.append((rule, Destination.SYSTEM if stays else rule.to, *span))
    found, last = [], len(text)
    if any(to is Destination.SYSTEM and not rule.before for rule, to, _, _ in blocks):
        last = end_of_text(text, max(end for _, _, _, end in blocks))
    for rule, to, start, end in blocks:
        landing = only_place(text, rule.before) if rule.before else last
        if landing is not None and not any(a < landing < b for _, _, a, b in blocks):
            fired.add(rule.name)
            found += [(rule, Move(base + start, base + end, to, base + landing))] if start < end else []
    return found


def _order_documents(
    request: Request, text: Text, rules: Sequence[DocumentsRule], fired: set[str]
) -> tuple[Reorder, ...]:
    reorders = []
    for rule in rules:
        chars = request.edits.read(text)
        if (span := rule.anchors.locate(chars)) is None:
            continue
        spans = [(span[0] + a, span[0] + b) for a, b in split_documents(chars[slice(*span)], rule.kind, rule.divider)]
        if spans:
            fired.add(rule.name)
        if 2 <= len(spans) <= MOST_DOCUMENTS:
            scope = fingerprint(request.lesson.scope + rule.name.encode())
            if change := request.order_documents(scope, chars, spans, rule.kind == "paragraphs"):
                request.mover.reorder([text], change)
                reorders.append(change)
    return tuple(reorders)
