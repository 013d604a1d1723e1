"""Names what breaks an application's cache: the first thing that has changed, ahead of text that has not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from sors_proxy.insight.rendering import Rendered, Segment
from sors_proxy.planner import Reason
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.tune.traffic import Application, Parsed

Kind = Literal["system", "user", "tools", "history"]
Culprit = tuple[Kind, str, str, str] | None  # with what stays the same about it, its text, and its place

_LEAST_COST = 150  # characters a request, beyond the rounding to whole blocks
_SHOWN = 200  # characters


@dataclass
class Breaker:
    kind: Kind
    text: str
    place: str
    request: int  # the number of one that shows it
    requests: int = 0
    cost: int = 0  # known characters behind it, which were computed again
    remaining: int = 0  # of those, with Sors
    reasons: Counter[Reason] = field(default_factory=Counter)


def breakers_of(application: Application, rules: ApplicationRules | None) -> list[Breaker]:
    """The costliest first. Each kind of change is taken out in turn, and costs what that saves."""
    requests = application.requests
    sent = [request.rendered for request in requests]
    static = [_without_changes(application, request) for request in requests]
    first_tools = next((one for prompt in sent for one in prompt.segments if one.role == "tools"), None)
    steady = [
        prompt._replace(segments=[first_tools or s if s.role == "tools" else s for s in prompt.segments])
        for prompt in static
    ]
    costs = zip(*map(application.prefills, (sent, static, steady, application.forwarded(rules))), strict=True)

    found: dict[tuple[str, str], Breaker] = {}
    seen, rewritten = set[int](), _rewritten_histories(sent)
    for request, prompt, (direct, unchanged, same_tools, with_sors) in zip(requests, static, costs, strict=True):
        wastes: dict[Culprit, int] = {
            _first_change(application, request, seen): direct - unchanged - (request.rendered.size - prompt.size),
            ("tools", "", "(tools that change, or change places)", "tools"): unchanged - same_tools,
        } | next(rewritten)
        for culprit, cost in wastes.items():
            if culprit is not None and cost >= _LEAST_COST:
                kind, key, text, place = culprit
                breaker = found.setdefault((kind, key), Breaker(kind, text[:_SHOWN], place, request.held.number))
                breaker.requests += 1
                breaker.cost += cost
                breaker.remaining += max(0, cost - max(0, direct - with_sors))
                breaker.reasons[
                    Reason.TURN_WOULD_HELP if request.draft.plan.turn_would_help else request.draft.outcome
                ] += 1
    # What happened only once is an edit.
    return sorted((one for one in found.values() if one.requests > 1), key=lambda one: -one.cost)


def _changing_lines(application: Application, request: Parsed) -> Iterator[tuple[Kind, int, list[tuple[str, bool]]]]:
    """For the segments of its system text and of the message that opens its conversation."""
    segments = request.rendered.segments
    for texts, places in ((application.system, range(request.rendered.lead)), (application.user, [len(segments) - 1])):
        if len(texts.all) > 1 and (text := request.text(texts.message)):
            changing = texts.lines_that_change(text)
            for index in (index for index in places if segments[index].role == texts.message):
                yield texts.message, index, [(line, line in changing) for line in segments[index].text.split("\n")]


def _without_changes(application: Application, request: Parsed) -> Rendered:
    segments = list(request.rendered.segments)
    for kind, index, lines in _changing_lines(application, request):
        segments[index] = Segment(kind, "\n".join([line for line, changes in lines if line.strip() and not changes]))
    return request.rendered._replace(segments=segments)


def _first_change(application: Application, request: Parsed, seen: set[int]) -> Culprit:
    """The first run of changing lines that has not come before behind the same text; failing that, the first of all."""
    link, runs = 0, list[tuple[bool, Culprit]]()
    for kind, index, lines in _changing_lines(application, request):
        message = sum(one.role != "tools" for one in request.rendered.segments[: index + 1])
        ahead, filled = "", [(number, *line) for number, line in enumerate(lines, 1) if line[0].strip()]
        for changes, group in groupby(filled, key=lambda line: line[2]):
            run = list(group)
            link = hash((link, *(line for _, line, _ in run)))
            if changes:
                place = f"{kind} text (message {message}), line {run[0][0]}"
                runs.append((link in seen, (kind, ahead, run[0][1].strip(), place)))
            seen.add(link)
            ahead = run[-1][1]
    return min(runs, key=lambda run: run[0], default=(True, None))[1]


def _rewritten_histories(prompts: list[Rendered]) -> Iterator[dict[Culprit, int]]:
    """A history that only grows wastes nothing, however like other conversations its new messages are."""
    endings: dict[int, list[Segment]] = {}
    beginnings = set[int]()
    for prompt in prompts:
        messages = prompt.segments[prompt.lead :]
        answers = [at for at in range(2, len(messages)) if messages[at].role == "assistant" != messages[at - 1].role]
        # The conversation's last request ended ahead of its last answer.
        earlier = messages[: answers[-1]] if answers else []
        before = endings.get(hash(tuple(earlier[-2:])), []) if hash(tuple(earlier)) not in beginnings else []
        parting = next((at for at, (old, new) in enumerate(zip(before, earlier, strict=False)) if old != new), None)
        if parting is None:
            yield {}
        else:
            place = f"{earlier[parting].role} text (message {prompt.lead + parting + 1})"
            yield {("history", "", earlier[parting].text, place): Rendered("", earlier[parting + 1 :]).size}
        endings[hash(tuple(messages[-2:]))] = messages
        beginnings.add(hash(tuple(messages)))
