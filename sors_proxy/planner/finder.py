"""Finds a text's application and its slots: by a template if one fits, else by alignment."""

from collections.abc import Callable, Sequence

import msgspec

from sors_proxy.planner.drafting import draft_template, tagged_template
from sors_proxy.planner.learn.alignment import Hashed, Sample, changing_lines, orders_of
from sors_proxy.planner.learn.applications import Application, Applications, Finding, end_keys, line_keys
from sors_proxy.planner.learn.ledger import Piece, pieces_of
from sors_proxy.planner.learn.templates import Template, accounts_for, locate
from sors_proxy.planner.moves.mover import reorder
from sors_proxy.planner.options import Options
from sors_proxy.planner.recheck import Rechecker
from sors_proxy.planner.safety.allow_list import may_hold_a_header
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.shuffles import LEAST_ORDERS, settle
from sors_proxy.planner.survey import Survey
from sors_proxy.planner.text.edits import Reorder
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.strings import Span, Text, fingerprint, is_too_large, joined

_DOUBTFUL = 2


class Subject(msgspec.Struct, gc=False):
    """A text to be read."""

    messages: Sequence[Text]
    text: Text  # they, joined
    whole: bytes
    scope: bytes
    is_system: bool
    elsewhere: Callable[[], str]  # the words of the prompt that may say how to treat it
    may_settle: bool = False  # its blocks may be given one order
    only_for_a_header: bool = False  # nothing else in it could move, or take a value
    names_its_application: bool = True  # it is the request's opening text
    is_of_use: bool = True  # it may repay parsing


class Reading(msgspec.Struct, gc=False):
    subject: Subject
    verdict: Reason  # what to report if nothing moves
    findings: list[Finding]  # the first is about its own application
    application: Application | None = None
    refusal: Reason | None = None  # of this request's content
    keeping_role: tuple[bytes, ...] = ()
    reorders: tuple[Reorder, ...] = ()  # already carried out
    template: Template | None = None
    gaps: Sequence[Span] = ()
    values: tuple[tuple[Piece, ...], ...] = ()  # for each gap
    names: tuple[bytes, ...] = ()  # and one fingerprint for each

    def fill(self, template: Template, gaps: Sequence[Span]) -> "Reading":
        raw = self.subject.text.raw
        self.template, self.gaps = template, gaps
        self.values = tuple([pieces_of(raw[start:end]) for start, end in gaps])
        self.names = tuple([v[0][0] if len(v) == 1 else fingerprint(b"".join([p[0] for p in v])) for v in self.values])
        return self


class Finder:
    """Reading changes nothing that is learned. It returns findings, to be learned if the engine takes the request."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.applications = Applications(options.max_fingerprints)
        self._rechecker = Rechecker(options.into_turn)

    def read(self, subject: Subject) -> Reading:
        raw = subject.text.raw
        for key in end_keys(subject.scope, raw):
            for application in self.applications.find(key):
                if reading := self._fit(application, subject):
                    return reading
                if application.has_seen(subject.whole):
                    return Reading(subject, Reason.NO_GAIN, [])
        if is_too_large(raw):
            return Reading(subject, Reason.TOO_LARGE, [])
        if subject.only_for_a_header and not may_hold_a_header(subject.text.chars):
            subject.is_of_use = False
            if not subject.names_its_application:
                return Reading(subject, Reason.NO_GAIN, [])
        return self._read_lines(subject)

    def read_tagged(self, subject: Subject, start: int) -> Reading:
        """The dynamic blocks that close the text from `start` are its one slot."""
        raw = subject.text.raw
        name = fingerprint(subject.scope + fingerprint(memoryview(raw)[:start]))
        application = self.applications.get(name)
        template = application.templates[0] if application else tagged_template(raw, start, subject.scope)
        finding, gaps = Finding(name, template=None if application else template), [(start, len(raw))]
        checked = self._rechecker.check(template, raw, gaps) if self.options.into_turn else (None, ())
        if checked is None:
            return Reading(subject, Reason.NO_GAIN, [])
        return Reading(subject, Reason.NO_GAIN, [finding], application, *checked).fill(template, gaps)

    def _hash(self, subject: Subject) -> Hashed:
        return Hashed(subject.text.chars, self.options.max_fingerprints // 4)

    def _read_lines(self, subject: Subject) -> Reading:
        """Overlap finds most applications. Opening words find those whose text is mostly new each time."""
        applications, scope = self.applications, subject.scope
        hashed = self._hash(subject)
        sample = Sample(subject.whole, hashed.kept)
        keys, by_opening = tuple(end_keys(scope, subject.text.raw)), fingerprint(scope + hashed.opening)
        alike, similar = applications.get(by_opening), applications.similar(scope, hashed)
        for application in filter(None, (similar, alike)):
            if reading := self._fit(application, subject):
                reading.findings[0].keys = keys
                return reading
        keys += tuple(line_keys(scope, hashed))
        if similar is not None:
            # Where texts that open alike have shown nothing to move, two that overlap are likely more of the same.
            barren = alike.barren if alike else 0
            subject.is_of_use &= barren < _DOUBTFUL or similar.sampled >= _DOUBTFUL + barren // 4
            reading = self._align(similar, subject, hashed, sample)
            if alike is not None and reading.findings[0].parsed and not (reading.template and reading.template.slots):
                reading.findings.append(Finding(alike.id, parsed=True))
            reading.findings[0].keys += keys
            return reading
        if alike is None:
            reading = Reading(subject, Reason.LEARNING, [Finding(by_opening, sample=sample)])
        else:
            reading = self._fit(alike, subject, loosely=True) or self._align(alike, subject, hashed, sample)
        if reading.template is not None and accounts_for(reading.template, reading.gaps, len(subject.text.raw)):
            reading.findings[0].keys += keys
        else:  # it may be the first text of an application of its own
            reading.findings.append(Finding(fingerprint(scope + subject.whole), keys, sample))
            reading.verdict = Reason.LEARNING
        return reading

    def _fit(self, application: Application, subject: Subject, loosely: bool = False) -> Reading | None:
        # Now and then a text is aligned again, since a template cannot show that a gap has stopped changing.
        if application.matched >= application.patience and not application.has_seen(subject.whole):
            return None
        return self._first_fit(application, subject, loosely)

    def _first_fit(self, application: Application, subject: Subject, loosely: bool = False) -> Reading | None:
        raw = subject.text.raw
        for template in application.templates:
            gaps = locate(template, raw)
            if gaps is None or not (loosely or accounts_for(template, gaps, len(raw))):
                continue
            if (checked := self._rechecker.check(template, raw, gaps)) is not None:
                return Reading(subject, Reason.NO_GAIN, [Finding(application.id)], application, *checked).fill(
                    template, gaps
                )
        return None

    def _align(self, application: Application, subject: Subject, hashed: Hashed, sample: Sample) -> Reading:
        options, finding = self.options, Finding(application.id, sample=sample)
        application.begin_aligning()
        earlier = [one for one in application.samples if one.whole != sample.whole]
        reading = Reading(subject, Reason.NO_GAIN, [finding], application)
        if len(earlier) + 1 < max(2, options.min_hits):
            reading.verdict = Reason.NO_GAIN if application.has_seen(sample.whole) else Reason.LEARNING
            return reading

        def outline_of(lines: Hashed) -> Outline:
            changing = changing_lines(lines, earlier, options.min_hits, options.stability_threshold)
            return Outline(subject.text.chars, changing)

        if subject.may_settle and len(earlier) >= 2 and len(orders := orders_of(hashed, earlier)) >= LEAST_ORDERS:
            settled = settle(subject.text, hashed, outline_of(hashed), orders, subject.elsewhere())
            if isinstance(settled, Reorder):
                reorder(subject.messages, settled, options.annotate)
                subject.text, reading.reorders = joined(subject.messages), (settled,)
                if fitted := self._fit(application, subject):
                    fitted.reorders = reading.reorders
                    return fitted
                hashed = self._hash(subject)
            else:
                reading.verdict = settled
        if subject.is_of_use and application.is_worth_parsing:
            finding.parsed = True
            context = None if subject.is_system else subject.elsewhere
            self._survey(subject, Survey(outline_of(hashed), context, options.reorder_documents), reading)
        # A value that has come often looks static, but its slot is still one.
        if (fitted := self._first_fit(application, subject)) and _keys(fitted.template) - _keys(reading.template):
            fitted.findings, fitted.reorders = [Finding(application.id, sample=sample)], reading.reorders
            return fitted
        return reading

    def _survey(self, subject: Subject, survey: Survey, reading: Reading) -> None:
        drafted = draft_template(
            subject.text,
            survey,
            subject.scope,
            self.options.min_block_length,
            subject.is_system,
            self.options.into_turn,
        )
        if drafted is None or (checked := self._rechecker.check(drafted[0], subject.text.raw, drafted[1])) is None:
            return
        template = drafted[0]
        reading.fill(*drafted)
        reading.refusal, reading.keeping_role = checked
        finding = reading.findings[0]
        finding.template = template
        # Two groups of texts that arrive at one template are one application.
        owner = next(self.applications.find(template.id), None)
        if owner is None or owner is reading.application:
            finding.keys = (template.id,)
        else:
            reading.application = owner
            reading.findings.insert(0, Finding(owner.id, template=template))


def _keys(template: Template | None) -> set[bytes]:
    return {slot.key for slot in template.slots} if template else set()
