"""A request body in, the body to forward out. The proxy, `sors analyze` and `sors verify` all call this."""

import logging
import re
from contextlib import suppress
from fnmatch import translate
from pathlib import Path
from traceback import format_tb

import msgspec

from sors_proxy.apis import Api, ParsedBody
from sors_proxy.apis.reader import Reader
from sors_proxy.apis.wire import CannotSplice, Chunks, Edit, splice
from sors_proxy.planner import Lesson, Plan, Planner, Reason
from sors_proxy.planner.moves.tags import CLOSING_TAG, follow_tags
from sors_proxy.rules_file import read_rules
from sors_proxy.settings import Settings
from sors_proxy.shortcuts import Shortcuts

log = logging.getLogger("sors")

_LINE = 40
_MOST_LESSONS = 16  # of one batch of prompts
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError, CannotSplice)


class Draft:
    """One request on its way through the rewriter."""

    __slots__ = (
        "api", "body", "findings", "lessons", "model", "outcome", "parsed", "plan", "ready", "rules", "settled",
        "turn_would_help",
    )  # fmt: skip

    def __init__(self, api: Api, body: bytes) -> None:
        self.api, self.body = api, body
        self.parsed: ParsedBody | None = None
        self.model = ""
        self.ready: Chunks | None = None  # the body to forward, if a shortcut has spared the parsing and planning
        self.plan: Plan | None = None  # of its last prompt
        self.outcome = Reason.NO_GAIN
        self.settled = False  # it goes as it came
        self.turn_would_help = False
        self.findings: tuple[tuple[bytes, Reason], ...] = ()
        self.rules: tuple[tuple[str, bool], ...] = ()  # each rule that was tried, and whether it fired
        self.lessons: list[Lesson] = []  # to be learned once the engine has accepted the request

    @property
    def prompt_count(self) -> int:
        return len(self.parsed.prompts) if self.parsed else 0

    @property
    def planned_bytes(self) -> int:
        """The text that the planner may have to parse, with a line as so many bytes. History costs it nothing."""
        size = 0
        for prompt in self.parsed.prompts if self.parsed else ():
            newest = prompt.turn(prompt.turn_count - 1).texts if prompt.turn_count else ()
            size += sum(len(text.raw) + _LINE * text.raw.count(rb"\n") for text in (*prompt.system, *newest))
        return size

    def add(self, plan: Plan) -> None:
        if plan.outcome is Reason.REORDERED or self.outcome is Reason.NO_GAIN:
            self.outcome = plan.outcome
        self.plan = plan
        self.turn_would_help |= plan.turn_would_help
        self.findings += plan.findings
        self.rules += plan.rules
        if plan.lesson is not None and len(self.lessons) < _MOST_LESSONS:
            self.lessons.append(plan.lesson)

    def settle(self, outcome: Reason) -> None:
        self.outcome, self.settled, self.lessons = outcome, True, []

    def chunks(self) -> Chunks:
        """The body as it now stands."""
        if self.settled or self.parsed is None:
            return [self.body]
        edits: list[Edit] = []
        try:
            for prompt in self.parsed.prompts:
                edits += prompt.edits()
        except CannotSplice:
            self.settle(Reason.UNPARSED)
            return [self.body]
        return splice(self.body, edits) if edits else [self.body]


class Rewriter:
    def __init__(self, settings: Settings, explain: bool = False) -> None:
        self.planner = Planner(settings.planner_options(), explain)
        self.reader = Reader()
        names = "|".join(translate(name.replace("[", "[[]")) for name in settings.skip_models)
        self._skipped = re.compile(names, re.IGNORECASE) if names else None
        self._shortcuts = Shortcuts(self.planner)
        self._rules_file = settings.rules_file
        self.load_rules()

    def load_rules(self) -> None:
        """Raises ConfigurationError for a bad file, and then keeps the rules that it had."""
        if self._rules_file:
            self.planner.rules = read_rules(Path(self._rules_file))
            self._shortcuts.clear()

    @property
    def rule_names(self) -> list[str]:
        return [rule.name for application in self.planner.rules for rule in application.rules]

    def rewrite(self, api: Api, body: bytes) -> tuple[Draft, bytes]:
        """All in one, for a request that is taken to be accepted."""
        draft = self.open(api, body, caller=b"")
        forwarded = b"".join(self.plan(draft))
        self.learn(draft.lessons)
        return draft, forwarded

    def open(self, api: Api, body: bytes, opted_out: bool = False, caller: bytes | None = None) -> Draft:
        """Parse the body and follow its tags. Nothing is learned yet: a cached response may make planning needless.

        With the `caller`, a known body may be planned at once instead, without being parsed.
        """
        draft, options = Draft(api, body), self.planner.options
        try:
            if caller is not None and not opted_out and (taken := self._shortcuts.take(api, body, caller)):
                plan, draft.model, draft.ready = taken
                draft.add(plan)
                return draft
            draft.parsed = parsed = self.reader.parse(api, body)
            draft.model = model if isinstance(model := parsed.envelope.model, str) else ""
            if opted_out or (self._skipped and self._skipped.match(draft.model)):
                draft.settle(Reason.OPTED_OUT)
            elif options.tags and CLOSING_TAG.search(body):
                moved = {follow_tags(one, options.annotate, options.min_block_length) for one in draft.parsed.prompts}
                if moved - {None}:
                    draft.outcome = Reason.REORDERED if True in moved else Reason.TAGS_REMOVED
        except Exception as error:
            draft.settle(Reason.OPTED_OUT if opted_out else _blame(error))
        return draft

    def plan(self, draft: Draft, caller: bytes = b"") -> Chunks:
        """Changes nothing but the draft, so it may run in a thread."""
        if draft.settled or draft.parsed is None:
            return draft.ready or [draft.body]
        options = self.planner.options
        if not draft.parsed.prompts:
            draft.outcome = Reason.LAYOUT_DEPENDENT
        elif not options.auto_detect and draft.outcome is Reason.NO_GAIN:
            draft.outcome = Reason.DISABLED
        try:
            for prompt in (
                draft.parsed.prompts if options.auto_detect or options.into_turn or self.planner.rules else ()
            ):
                draft.add(self.planner.plan(prompt, caller))
            chunks = draft.chunks()
            if draft.plan is not None and draft.plan.gaps is not None and not draft.settled:
                with suppress(CannotSplice):
                    self._shortcuts.note(draft.api, draft.body, caller, draft.parsed, draft.plan)
            return chunks
        except Exception as error:  # a rewrite never fails a request
            draft.settle(_blame(error))
            return [draft.body]

    def learn(self, lessons: list[Lesson]) -> None:
        try:
            for lesson in lessons:
                self.planner.learn(lesson)
        except Exception as error:
            _blame(error)


def _blame(error: Exception) -> Reason:
    if isinstance(error, _UNREADABLE):
        return Reason.UNPARSED
    # Without its message, which could quote the prompt.
    log.error("planning failed with %s\n%s", type(error).__name__, "".join(format_tb(error.__traceback__)))
    return Reason.PLANNER_ERROR
