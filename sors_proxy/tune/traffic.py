"""Sorts held requests into the planner's applications, and replays them under any rules against a prefix cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate, compress, count

from sors_proxy.apis import API_BY_PATH
from sors_proxy.apis.reader import Reader
from sors_proxy.insight.applications import name_of
from sors_proxy.insight.rendering import Rendered, render
from sors_proxy.planner import Planner, Reason
from sors_proxy.planner.cost.prefix_cache import PrefixCache
from sors_proxy.planner.find.alignment import HashedLines, Sample, changing_lines, opening_of
from sors_proxy.planner.memory.conversations import Thread
from sors_proxy.planner.moves.rules import ApplicationRules, Message
from sors_proxy.planner.moves.tools import identify_tools
from sors_proxy.planner.text.edits import Edits
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import Prompt, newest_input
from sors_proxy.planner.text.strings import is_too_large
from sors_proxy.rewriter import Draft, Rewriter
from sors_proxy.settings import Settings
from sors_proxy.tune.held import HeldRequest

_MOST_SAMPLES = 24
_FINGERPRINTS = 400_000
_EXCERPT_BYTES, _LEAST_EXCERPT = 800_000, 16
_FEW_CONVERSATIONS = 3


@dataclass(frozen=True)
class Setup:
    """All that decides how a Sors lays a request out, but for what it has learned."""

    settings: Settings
    rules: Sequence[ApplicationRules] = ()
    tools_first: dict[str, bool] = field(default_factory=dict)
    reader: Reader = field(default_factory=Reader)

    @classmethod
    def of(cls, settings: Settings, running: Rewriter) -> "Setup":
        return cls(settings, running.planner.rules, dict(running.planner.tools_first), running.reader)

    def rewriter(self) -> Rewriter:
        rewriter = Rewriter(replace(self.settings, rules_file="none"))
        rewriter.reader = self.reader
        rewriter.planner.rules, rewriter.planner.tools_first = self.rules, self.tools_first
        return rewriter


@dataclass(eq=False)
class Parsed:
    """A held request, with its tags followed."""

    held: HeldRequest
    prompt: Prompt
    tagged: Edits
    draft: Draft  # as the planner left it, under no rules

    @cached_property
    def rendered(self) -> Rendered:
        return render(self.held.body)

    @cached_property
    def lead(self) -> str:
        """Its system text or, with none, its first user message."""
        return self.tagged.read_all(self.prompt.system or self.prompt.turn(0).texts[:1])

    @property
    def thread(self) -> Thread:
        conversation = self.draft.plan.lesson and self.draft.plan.lesson.conversation
        return conversation.thread if conversation else Thread(b"%d" % self.held.number, requests=1)

    @property
    def opens(self) -> bool:
        return self.thread.requests == 1

    def is_matched_by(self, rules: ApplicationRules) -> bool:
        tools = self.prompt.tools if rules.tools else None
        return rules.match in self.lead and rules.admits(self.prompt.model, identify_tools(tools) if tools else ())

    def text(self, message: Message, opens: bool = False) -> str:
        """Of a user's messages, only the one that opens a conversation counts."""
        if message == "system":
            return self.lead if self.prompt.system else ""
        turn = self.prompt.turn(newest_input(self.prompt))
        return self.tagged.read(turn.texts[0]) if (opens or self.opens) and turn.role == "user" and turn.texts else ""


class Texts:
    """The different texts that an application has sent in one place. A line that all of them have is static."""

    def __init__(self, requests: Sequence[Parsed], message: Message) -> None:
        self.message = message
        self.sent_in = {request.text(message): request.held.number for request in requests}
        self.all = [text for text in self.sent_in if text and not is_too_large(text)]
        self.samples = self.all[:: len(self.all) // _MOST_SAMPLES + 1]  # from all over the traffic
        hashed = [Sample(b"", HashedLines(text).kept) for text in self.samples]
        self._outlines: dict[str, Outline] = {}
        self._changing = cache(lambda text: changing_lines(HashedLines(text), hashed, 1, 1.0))

    def lines_that_change(self, text: str) -> set[str]:
        return set(compress(text.split("\n"), self._changing(text)))

    def outline(self, text: str) -> Outline:
        if text not in self._outlines:
            self._outlines[text] = Outline(text, self._changing(text))
        return self._outlines[text]


@dataclass(eq=False)
class Application:
    name: str
    rules: ApplicationRules | None  # those of the rules file that match it
    planner: Planner  # whose options and knowledge of the engine hold for a replay
    requests: list[Parsed] = field(default_factory=list)

    @cached_property
    def system(self) -> Texts:
        return Texts(self.requests, "system")

    @cached_property
    def user(self) -> Texts:
        return Texts(self.requests, "user")

    @cached_property
    def leads(self) -> list[str]:
        """Some clients leave the system text out now and then, and no rule for it need match those requests."""
        requests = [request for request in self.requests if request.prompt.system] or self.requests
        return list(dict.fromkeys(request.lead for request in requests))

    @cached_property
    def static_lines(self) -> set[str]:
        return set.intersection(*(set(text.split("\n")) for text in self.leads))

    @property
    def conversations(self) -> int:
        return sum(request.opens for request in self.requests)

    @cached_property
    def direct(self) -> int:
        return sum(self.prefills([request.rendered for request in self.requests]))

    def cost(self, rules: ApplicationRules | None) -> int:
        return sum(self.prefills(self.forwarded(rules)))

    def prefills(self, prompts: Sequence[Rendered]) -> list[int]:
        """The characters of each that an engine has to compute, from an empty cache."""
        cache, tools_first = PrefixCache(), self.planner.prints_tools_first(self.requests[0].prompt.model)
        return [cache.compute(prompt.pieces(tools_first)) for prompt in prompts]

    def forwarded(self, rules: ApplicationRules | None) -> list[Rendered]:
        """By a Sors that has just started with these rules."""
        planner, prompts = Planner(self.planner.options), []
        planner.rules, planner.tools_first = [rules] if rules else [], self.planner.tools_first
        for request in self.requests:
            edits = request.tagged.copy()
            if lesson := planner.plan(request.prompt, edits).lesson:
                planner.knowledge.learn(lesson)
            prompts.append(request.rendered.edited(edits))
        return prompts

    def excerpt(self) -> "Application":
        """If there is much, only the latest requests, and of those that repeat a system text only the first few."""
        requests = self.requests
        if sum(len(request.held.body) for request in requests) > _EXCERPT_BYTES:
            steps = defaultdict[tuple[bytes, str], Iterator[int]](count)
            requests = [one for one in requests if next(steps[one.thread.id, one.lead]) < 2]
        sizes = accumulate(len(request.held.body) for request in reversed(requests))
        kept = max(_LEAST_EXCERPT, sum(size <= _EXCERPT_BYTES for size in sizes))
        return Application(self.name, self.rules, self.planner, requests[-kept:])


def applications_in(held: Sequence[HeldRequest], setup: Setup) -> list[Application]:
    """The busiest first. Callers are not told apart, since a rule holds for all of them."""
    grouping = replace(setup.settings, enable_auto_detect=True, max_block_history=_FINGERPRINTS)
    rewriter, planner = replace(setup, settings=grouping, rules=()).rewriter(), setup.rewriter().planner
    parsed = [request for one in held if (request := parse(rewriter, one))]
    found: dict[str, Application] = {}
    for request in parsed:
        own = next(filter(request.is_matched_by, setup.rules), None)
        # Only now, since it takes later requests to tell where an application's first ones belong.
        name = own.name if own else name_of(request.draft, rewriter.planner)
        found.setdefault(name, Application(name, own, planner)).requests.append(request)
    joined = _with_changing_tools_joined(_with_offshoots_joined(list(found.values())))
    return sorted(joined, key=lambda one: -len(one.requests))


def parse(rewriter: Rewriter, held: HeldRequest) -> Parsed | None:
    draft = rewriter.open(API_BY_PATH[held.url], held.body)
    tagged = draft.edits.copy()
    rewriter.plan(draft)
    rewriter.learn(draft.lessons)
    if draft.settled or draft.parsed is None or draft.prompt_count != 1 or draft.outcome is Reason.LAYOUT_DEPENDENT:
        return None
    request = Parsed(held, draft.parsed.prompts[0], tagged, draft)
    try:
        return request if request.prompt.turn_count and request.rendered else None
    except ValueError:  # the engine has taken what is no request
        return None


def _with_offshoots_joined(applications: list[Application]) -> list[Application]:
    """A conversation or two that keep retrieving one passage look like an application of their own."""

    def kind(one: Application) -> object:
        return one.rules, one.requests[0].prompt.scope, one.requests[0].prompt.tools, opening_of(one.leads[0])

    groups = {one: [one] for one in applications if one.conversations >= _FEW_CONVERSATIONS or one.rules}
    large = list(groups)
    for small in (one for one in applications if one not in large):
        parents = (one for one in large if kind(one) == kind(small) and one.static_lines <= small.static_lines)
        groups.setdefault(next(parents, small), []).append(small)
    return list(map(_as_one, groups.values()))


def _as_one(group: list[Application]) -> Application:
    requests = sorted((request for one in group for request in one.requests), key=lambda one: one.held.number)
    return Application(group[0].name, group[0].rules, group[0].planner, requests)


def _with_changing_tools_joined(applications: list[Application]) -> list[Application]:
    """A client that picks its tools anew for each conversation looks like many small applications."""
    alike = defaultdict[object, list[Application]](list)
    for one in applications:
        prompt = one.requests[0].prompt
        is_small = one.rules is None and prompt.tools and one.conversations < _FEW_CONVERSATIONS
        alike[(prompt.scope, opening_of(one.leads[0])) if is_small else one].append(one)
    joined: list[Application] = []
    for group in alike.values():
        picks_tools = len({one.requests[0].prompt.tools for one in group}) >= _FEW_CONVERSATIONS
        joined += [_as_one(group)] if picks_tools else group
    return joined
