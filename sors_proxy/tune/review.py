"""The review of one client: which proposals are put to the operator, and in what words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, MoveRule
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import WALL, fingerprint
from sors_proxy.settings import Settings
from sors_proxy.tune.editing import add_rules
from sors_proxy.tune.proposals import Proposal, identify, proposals_for
from sors_proxy.tune.savings import Choice, Savings
from sors_proxy.tune.traffic import LEAST_TEXTS, Client

_PLACES = {
    Destination.SYSTEM: "the end of its own message",
    Destination.CONVERSATION: "the start of the first user message",
    Destination.TURN: "the newest user message or tool result",
}
_LEAST_REQUESTS = 8
_MOST_PROPOSALS = 12
_LINES_SHOWN, _WIDTH = 4, 108


@dataclass
class Reviewer:
    say: Callable[[str], None]
    accepts: Callable[[Proposal], bool]


def review(
    clients: Sequence[Client],
    rules_text: str,
    existing: Sequence[ApplicationRules],
    settings: Settings,
    reviewer: Reviewer,
) -> str:
    """Returns the text of the rules file with what was accepted."""
    names = {application.name for application in existing}
    small = [client for client in clients if client.count < LEAST_TEXTS]
    for number, client in enumerate((client for client in clients if client.count >= LEAST_TEXTS), 1):
        known = _rules_of(client, existing)
        name = known.name if known else _new_name(client, names)
        reviewer.say(f"\n=== {number}. {name}: {describe(client)} ===\n{_excerpt(client.texts[0][:300], 1, '    ')}")
        proposals = proposals_for(client, known)[:_MOST_PROPOSALS]
        base = known or (
            identify(client, [other for other in clients if other is not client], name) if proposals else None
        )
        if base is None or not proposals:
            reviewer.say(
                "No text of its own tells it from the other applications." if proposals else _why_nothing(client, known)
            )
        elif accepted := _review_client(client, base, proposals, Savings(client, base, settings), reviewer):
            rules_text = add_rules(rules_text, base, accepted)
            existing, names = [*existing, base], names | {name}
    if small:
        reviewer.say(f"\n{sum(client.count for client in small):,} other requests have too little in common to tell.")
    return rules_text


def describe(client: Client) -> str:
    tools = f", {len(client.tools)} tools" if client.tools else ""
    return (
        f"{client.count:,} requests, system text of {len(client.texts[0]) * client.has_system_text:,} characters{tools}"
    )


def has_seen_enough(client: Client) -> bool:
    return client.count >= _LEAST_REQUESTS and client.conversations >= LEAST_TEXTS


def _review_client(
    client: Client, base: ApplicationRules, proposals: list[Proposal], savings: Savings, reviewer: Reviewer
) -> list[tuple[str, MoveRule | DocumentsRule]]:
    refused: set[Proposal] = set()
    accepted: set[tuple[Proposal, Destination]] = set()
    choice = savings.best(proposals)
    while pending := next((entry for entry in choice if entry not in accepted), None):
        reviewer.say(_present(*pending, choice, savings))
        if reviewer.accepts(pending[0]):
            accepted.add(pending)
        else:
            refused.add(pending[0])
            choice = savings.best(proposals, refused)
    if dropped := {proposal for proposal, _ in accepted} - {proposal for proposal, _ in choice}:
        reviewer.say(
            f"\n{len(dropped)} that you accepted paid only together with one that is refused, and are left out."
        )
    if choice:
        gain, now = (savings.direct / savings.cost(one) for one in (choice, ()))
        reviewer.say(
            f"\nWith these rules: {gain:.2f}x less prefill than going direct. Without them, Sors gives {now:.2f}x."
        )
    else:
        reviewer.say(
            "\nNothing that is left would pay." if refused else _why_nothing(client, base if base.rules else None)
        )
    return [(_comment(proposal, to, choice, savings), proposal.rule("", to)) for proposal, to in choice]


def _present(proposal: Proposal, to: Destination, choice: Choice, savings: Savings) -> str:
    text, (start, end) = proposal.text, proposal.span
    ahead = text[:start].rpartition(WALL)[2]
    place = f"line {ahead.count(chr(10)) + 1} of the {proposal.message} text"
    action = (
        f"Move from {place} to {_PLACES[to]}:"
        if proposal.choices
        else f"Reorder the documents at {place}, to repeat an order already sent:"
    )
    doubts = [f"{'DOUBT' if doubt.parts_text else 'Note'}: {doubt.text}" for doubt in proposal.doubts]
    if proposal.instructs and to is not Destination.SYSTEM:
        doubts.append(
            "Note: It may hold instructions. They become part of the user's message, and go no farther than the first."
        )
    if not proposal.choices:
        doubts.append("Note: The retriever's ranking is lost.")
    before = "\n".join(ahead.rstrip()[-8 * _WIDTH :].split("\n")[-2:])
    after = "\n".join(text[end:].partition(WALL)[0].lstrip()[: 8 * _WIDTH].split("\n")[:2])
    return "\n".join([
        f"\n{action}",
        _excerpt(before or "(the start of the message)", 2, "      "),
        _excerpt(text[start:end], _LINES_SHOWN, "    > "),
        _excerpt(after or "(the end of the message)", 2, "      "),
        f"  {_comment(proposal, to, choice, savings)}",
        *(f"  {doubt}" for doubt in doubts),
    ])  # fmt: skip


def _comment(proposal: Proposal, to: Destination, choice: Choice, savings: Savings) -> str:
    others = tuple(entry for entry in choice if entry[0] is not proposal)
    gain, without = savings.direct / savings.cost(choice), savings.direct / savings.cost(others) if others else 1
    return f"On replay, {gain:.2f}x less prefill with it and {without:.2f}x without" + (
        ", given the other rules." if others else "."
    )


def _excerpt(text: str, count: int, margin: str) -> str:
    lines = [_shortened(line) for line in text.split("\n") if line.strip()]
    if len(lines) > 2 * count > 2:
        lines[count:-count] = [f"[... {len(lines) - 2 * count} more lines ...]"]
    return "\n".join(margin + line for line in (lines[:1] if count == 1 else lines))


def _shortened(line: str) -> str:
    if len(line) <= _WIDTH:
        return line
    head, tail = line[: _WIDTH // 2], line[7 - _WIDTH // 2 :]
    return f"{head.rsplit(' ', 1)[0]} [...] {tail.split(' ', 1)[-1]}"


def _why_nothing(client: Client, known: ApplicationRules | None) -> str:
    if not has_seen_enough(client) or len(client.texts) == LEAST_TEXTS - 1:
        return (
            "The log is too short to tell: record at least three conversations, from different users, projects or days."
        )
    if known:
        return "Its rules leave nothing more that would pay."
    if not client.has_system_text or len(client.texts) == 1:
        return "It is already well laid out: there is nothing to move."
    shared = commonprefix(client.texts)  # noqa: RUF071
    line = shared.rpartition(WALL)[2].count("\n") + 1
    return f"Its system text changes from line {line} on, but no move of a whole block would pay."


def _rules_of(client: Client, existing: Sequence[ApplicationRules]) -> ApplicationRules | None:
    admitted = (rules for rules in existing if rules.admits(client.model, client.tools))
    return next((rules for rules in admitted if rules.match in client.texts[0]), None)


def _new_name(client: Client, taken: set[str]) -> str:
    """It will be on the dashboard, so it holds no prompt text."""
    stem = f"{client.model[:40] or 'application'} {fingerprint(client.opening).hex()[:4]}"
    return next(
        name for number in range(len(taken) + 1) if (name := f"{stem} ({number + 1})" if number else stem) not in taken
    )
