"""A request body in, the body to forward out. The proxy and every command call this."""

import logging
import re
from fnmatch import translate
from traceback import format_tb

import msgspec
import orjson

from sors_proxy.apis import Api, ParsedBody
from sors_proxy.apis.reader import Reader
from sors_proxy.apis.surrogates import hide_lone_surrogates, restore_lone_surrogates
from sors_proxy.apis.wire import CannotSplice, Chunks, splice, splices_of
from sors_proxy.planner import Lesson, Plan, Planner, Reason
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.planner.moves.tags import CLOSING_TAG, follow_tags
from sors_proxy.planner.text.edits import Edits
from sors_proxy.rules_file import read_rules
from sors_proxy.settings import Settings

log = logging.getLogger("sors")

_LINE = 40
_MOST_LESSONS = 16  # of one batch of prompts
_UNREADABLE = (msgspec.DecodeError, orjson.JSONDecodeError, UnicodeError, RecursionError, CannotSplice)


class Draft:
    """One request on its way through the rewriter."""

    __slots__ = (
        "api",
        "body",
        "edits",
        "lessons",
        "model",
        "outcome",
        "parsed",
        "plan",
        "readable",
        "rules",
        "settled",
    )

    def __init__(self, api: Api, body: bytes) -> None:
        self.api, self.body = api, body
        self.readable = body  # what was parsed
        self.parsed: ParsedBody | None = None
        self.model = ""
        self.edits = Edits()
        self.plan = Plan()  # of its last prompt
        self.outcome = Reason.NO_GAIN
        self.settled = False  # it goes as it came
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
        self.rules += plan.rules
        if plan.lesson is not None and len(self.lessons) < _MOST_LESSONS:
            self.lessons.append(plan.lesson)

    def settle(self, outcome: Reason) -> None:
        self.outcome, self.settled, self.lessons = outcome, True, []

    def chunks(self) -> Chunks:
        """The body with the edits so far. This is the one place where a request's text changes."""
        edits = self.edits
        if self.settled or self.parsed is None or not (edits.texts or edits.tools):
            return [self.body]
        try:
            splices = [one for text, parts in edits.texts.items() for one in splices_of(text, parts)]
            splices += [self.parsed.prompts[0].tools_splice(edits.tools)] if edits.tools else []
        except CannotSplice:
            self.settle(Reason.UNPARSED)
            return [self.body]
        chunks = splice(self.readable, splices)
        return chunks if self.readable is self.body else [restore_lone_surrogates(b"".join(chunks)), b""]


class Rewriter:
    def __init__(self, settings: Settings) -> None:
        self.planner = Planner(settings.planner_options())
        self.reader = Reader()
        names = "|".join(translate(name.replace("[", "[[]")) for name in settings.skip_models)
        self._skipped = re.compile(names, re.IGNORECASE) if names else None
        self._settings = settings
        self.load_rules()

    def load_rules(self) -> None:
        """Raises ConfigurationError for a bad file, and then keeps the rules that it had."""
        self.planner.rules = rules_of(self._settings)

    @property
    def rule_names(self) -> list[str]:
        return [rule.name for application in self.planner.rules for rule in application.rules]

    def rewrite(self, api: Api, body: bytes) -> tuple[Draft, bytes]:
        """All in one, for a request that is taken to be accepted."""
        draft = self.open(api, body)
        forwarded = b"".join(self.plan(draft))
        self.learn(draft.lessons)
        return draft, forwarded

    def open(self, api: Api, body: bytes, opted_out: bool = False) -> Draft:
        """Parse the body and follow its tags. Nothing is learned yet: a cached response may make planning needless."""
        draft, options = Draft(api, body), self.planner.options
        try:
            draft.parsed = parsed = _parse(self.reader, draft)
            draft.model = model if isinstance(model := parsed.envelope.model, str) else ""
            if opted_out or (self._skipped and self._skipped.match(draft.model)):
                draft.settle(Reason.OPTED_OUT)
            elif options.tags and CLOSING_TAG.search(body):
                moved = [
                    follow_tags(one, draft.edits, options.annotate, options.min_block_length) for one in parsed.prompts
                ]
                if draft.edits.tagged:
                    draft.outcome = Reason.REORDERED if any(moved) else Reason.TAGS_REMOVED
        except Exception as error:
            draft.settle(Reason.OPTED_OUT if opted_out else _blame(error))
        return draft

    def plan(self, draft: Draft, caller: bytes = b"") -> Chunks:
        """Changes nothing but the draft, so it may run in a thread."""
        if draft.settled or draft.parsed is None:
            return [draft.body]
        options = self.planner.options
        if not draft.parsed.prompts:
            draft.outcome = Reason.LAYOUT_DEPENDENT
        elif not options.auto_detect and draft.outcome is Reason.NO_GAIN:
            draft.outcome = Reason.DISABLED
        try:
            if options.auto_detect or options.into_turn or self.planner.rules:
                for prompt in draft.parsed.prompts:
                    draft.add(self.planner.plan(prompt, draft.edits, caller))
            return draft.chunks()
        except Exception as error:  # a rewrite never fails a request
            draft.settle(_blame(error))
            return [draft.body]

    def learn(self, lessons: list[Lesson]) -> None:
        try:
            for lesson in lessons:
                self.planner.knowledge.learn(lesson)
        except Exception as error:
            _blame(error)


def rules_of(settings: Settings) -> tuple[ApplicationRules, ...]:
    """The default file need not be there, nor one that the review is yet to write."""
    path, must_exist = settings.rules_path, bool(settings.rules_file) and settings.review != "true"
    return read_rules(path) if path is not None and (must_exist or path.exists()) else ()


def _parse(reader: Reader, draft: Draft) -> ParsedBody:
    try:
        return reader.parse(draft.api, draft.body)
    except msgspec.DecodeError:
        draft.readable = hide_lone_surrogates(draft.body)
        if draft.readable is draft.body:
            raise
        return reader.parse(draft.api, draft.readable)


def _blame(error: Exception) -> Reason:
    if isinstance(error, _UNREADABLE):
        return Reason.UNPARSED
    # Without its message, which could quote the prompt.
    log.error("planning failed with %s\n%s", type(error).__name__, "".join(format_tb(error.__traceback__)))
    return Reason.PLANNER_ERROR
