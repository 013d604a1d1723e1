"""Finds a text's application and its slots: by a template if one fits, else by alignment.

Reading changes nothing that is learned. It adds findings to the lesson, to be learned if the engine takes the request.
"""

from collections.abc import Sequence

from sors_proxy.planner.find.alignment import HashedLines, Sample, changing_lines, opening_of
from sors_proxy.planner.find.shuffles import shuffled_elements
from sors_proxy.planner.find.templates import Found, Template, Verdict, draft_template
from sors_proxy.planner.memory.applications import Application, Finding
from sors_proxy.planner.request import Request
from sors_proxy.planner.safety.order import order_of_elements_matters
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.safety.verdicts import Survey
from sors_proxy.planner.text.containers import Shape
from sors_proxy.planner.text.edits import Reorder
from sors_proxy.planner.text.outline import Outline
from sors_proxy.planner.text.prompt import Content
from sors_proxy.planner.text.strings import Span, Text, fingerprint, is_too_large, without_digits

_END = 64  # characters at either end of a text that hint at its application
_LINES_INDEXED = 4
_MANY = 16
_NEARLY_ALL = 0.85


class Reading:
    """Of the system text, or of a user's text. What it has found is in its last four attributes."""

    def __init__(self, request: Request, messages: Sequence[Text], fingerprint: bytes, scope: bytes) -> None:
        self.request, self.messages, self.fingerprint, self._scope = request, messages, fingerprint, scope
        self.text, self.is_system = request.edits.read_all(messages), messages is request.prompt.system
        self.is_tagged = False
        self.reorders: tuple[Reorder, ...] = ()  # that have been carried out
        self._applications = request.knowledge.applications
        self._may_parse, self._may_settle = True, False
        self.finding = Finding(b"")
        self.application: Application | None = None
        self.template: Template | None = None
        self.gaps: Sequence[Span] = ()

    def read(self, may_parse: bool = True, may_settle: bool = False) -> "Reading":
        """With `may_settle`, elements that the client shuffles are given one order."""
        self._may_parse, self._may_settle = may_parse, may_settle
        keys = self._end_keys()
        for key in keys:
            for application in self._applications.find(key):
                if self._fit(application):
                    return self
                if application.has_seen(self.fingerprint):
                    self._file_under(application)
                    return self
            # A family's template may fit too, but must not keep a text from an application of its own.
            if key is keys[0] and any(one.sampled == 1 for one in self._applications.find(key)):
                break
        if is_too_large(self.text):
            self.request.plan.note(Reason.TOO_LARGE)
        else:
            self._read_lines(keys)
        return self

    def read_tagged(self, dynamic: int) -> "Reading":
        """The dynamic blocks that close the text, with so many characters, are its one slot."""
        self.is_tagged, size = True, len(self.text)
        static = fingerprint(self.text[: size - dynamic])
        application = self._applications.get(self._scope + static)
        self._file_under(application or Application(self._scope + static, self._name(static), b""))
        if application is not None and application.templates:
            self.template, self.gaps = application.templates[0], [(size - dynamic, size)]
        else:
            span, verdict = (size - dynamic, size), Verdict(Content.DATA, may_move=True, may_leave=True)
            self._adopt(draft_template(self.text, [Found("", span, span, Shape.PROSE, size, verdict)], ()))
        return self

    def reorder(self, change: Reorder) -> None:
        self.request.mover.reorder(self.messages, change)
        self.text, self.reorders = self.request.edits.read_all(self.messages), (*self.reorders, change)

    def _end_keys(self) -> tuple[bytes, ...]:
        """Either end of a text is usually static, and leads to its application at once. The first key has its size."""
        end = self._scope + fingerprint(self.text[-_END:])
        beginning = self._scope + fingerprint(b"^" + without_digits(self.text[:_END]))
        return b"%b%d" % (end, len(self.text) // _END), end, beginning

    def _name(self, mark: bytes) -> bytes:
        return fingerprint(self.request.prompt.scope + self.request.tools.application + mark)

    def _file_under(self, application: Application) -> Finding:
        self.application, self.finding = application, Finding(application.id, application.name, application.family)
        self.request.lesson.findings.append(self.finding)
        return self.finding

    def _fit(self, application: Application, loosely: bool = False) -> bool:
        # Now and then a text is aligned again, since a template cannot show that a gap has stopped changing.
        if application.fits >= application.most_fits and not application.has_seen(self.fingerprint):
            return False
        if fits := self._take_a_template(application, loosely):
            self._file_under(application)
        return fits

    def _take_a_template(self, application: Application, loosely: bool = False) -> bool:
        for template in application.templates:
            gaps = template.locate(self.text)
            if gaps is not None and (loosely or template.accounts_for(gaps, len(self.text))):
                self.template, self.gaps = template, gaps
                return True
        return False

    def _read_lines(self, end_keys: tuple[bytes, ...]) -> None:
        applications, scope = self._applications, self._scope
        opening = opening_of(self.text)
        family = applications.get(family_id := scope + fingerprint(opening))
        # Texts that are ever new, and show nothing to move, are only now and then searched for an application.
        if family and family.is_scattered and family.openings > _MANY and family.openings % 4:
            if not self._may_parse:
                self._file_under(family)
                return
            if not any(template.slots for template in family.templates) and self._fit(family, loosely=True):
                return
        lines = HashedLines(self.text, self.request.options.max_fingerprints // 4)
        similar = applications.similar(scope, lines)
        longest = lines.longest(_LINES_INDEXED) or [b""]
        keys = (*end_keys, *(scope + line for line in longest))
        is_close = similar is not None and lines.share_in(similar.shared_lines) > _NEARLY_ALL
        if any(one is not None and self._fit(one) for one in (similar, None if is_close else family)):
            self.finding.keys = keys if self.application is similar else end_keys[1:]
            return
        if similar is not None:
            # Where many texts open alike, two that merely overlap may only have retrieved the same passage.
            self._may_parse &= is_close or family is None or family.openings < 3 or similar.sampled > 3
            self._align(similar, lines, similar.samples, keys)
            return

        # It is like no other text. It may be the first of an application, or one more of its family.
        new_id = scope + (self.fingerprint if applications.get(scope + longest[-1]) else longest[-1])
        new = Application(new_id, self._name(longest[-1] if family else opening), family_id)
        if family is None:
            self.request.lesson.findings.append(Finding(family_id, self._name(b"family" + opening)))
        elif not self._fit(family, loosely=True):
            first = next(applications.find(family_id), family)
            self._align(family, lines, family.samples or first.samples[:1], ())
        if self.template is not None and self.template.accounts_for(self.gaps, len(self.text)):
            self.finding.keys = end_keys[1:]
            return
        sample = Sample(self.fingerprint, lines.kept)
        self.request.lesson.findings.append(Finding(new.id, new.name, family_id, (*keys, family_id), sample))
        self.request.plan.application = self.request.plan.application or new.id
        self.request.plan.note(Reason.LEARNING)

    def _align(
        self, application: Application, lines: HashedLines, samples: Sequence[Sample], keys: tuple[bytes, ...]
    ) -> None:
        options, finding = self.request.options, self._file_under(application)
        finding.keys, finding.sample = keys, Sample(self.fingerprint, lines.kept)
        earlier = [one for one in samples if one.text != self.fingerprint]
        if len(earlier) + 1 < max(2, options.min_hits):
            self.request.plan.note(Reason.NO_GAIN if application.has_seen(self.fingerprint) else Reason.LEARNING)
            return
        if self._may_settle and self._settle(lines, earlier):
            if self._take_a_template(application):
                return
            lines = HashedLines(self.text, options.max_fingerprints // 4)
        finding.parsed = self._may_parse and application.is_worth_parsing
        # That half its lines are the application's says more than a template could.
        self._take_a_template(application, loosely=bool(application.family) and not finding.parsed)
        if finding.parsed:
            outline = Outline(self.text, changing_lines(lines, earlier, options.min_hits, options.stability_threshold))
            elsewhere = None if self.is_system else self.request.words_around_the_user_text
            survey = Survey(outline, elsewhere, options.reorder_documents)
            self._adopt(survey.template(options.min_block_length, options.into_turn))

    def _adopt(self, drafted: tuple[Template, list[Span]] | None) -> None:
        # A value that has come often looks static, but its slot is still one.
        if drafted is not None and not (self.template and self.template.keys - drafted[0].keys):
            self.template, self.gaps = drafted
        self.finding.template = self.template

    def _settle(self, lines: HashedLines, earlier: Sequence[Sample]) -> bool:
        """Gives one order, longest first, to elements that the client itself sends in ever different orders."""
        text, elements = self.text, shuffled_elements(self.text, lines, earlier)
        spans = [(one.start, one.end) for one in elements]
        ordered = sorted(spans, key=lambda span: (span[0] - span[1], text[span[0] : span[1]]))
        if ordered == spans:
            return False
        if reason := order_of_elements_matters(text, elements, self.request.user_words()):
            self.request.plan.note(reason)
            return False
        self.reorder(Reorder(tuple(ordered), "order of the parts"))
        return True
