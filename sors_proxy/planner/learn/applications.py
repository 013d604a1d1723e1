"""Groups texts into applications, and keeps what is known of each."""

from collections import Counter, deque
from collections.abc import Iterator

import msgspec

from sors_proxy.planner.learn.alignment import Hashed, Sample, without_digits
from sors_proxy.planner.learn.ledger import UNDECIDED, Decision, Visit
from sors_proxy.planner.learn.tables import FairTable
from sors_proxy.planner.learn.templates import Template
from sors_proxy.planner.text.strings import fingerprint

_SAMPLES, _TEMPLATES, _VISITS = 8, 4, 64
_LINES_INDEXED, _LINES_LOOKED_UP = 4, 12
_END = 64  # bytes at either end of a text that hint at its application
_SHARING = 4  # applications under one key
_MOST_PATIENCE = 4096


class Finding(msgspec.Struct, array_like=True, gc=False):
    """What one text shows about one application."""

    application: bytes
    keys: tuple[bytes, ...] = ()  # by which to find it again
    sample: Sample | None = None
    parsed: bool = False
    template: Template | None = None
    visit: Visit | None = None
    decision: Decision | None = None


class Application:
    """A thread may read it while the event loop writes, so its collections are replaced or copied, never walked."""

    __slots__ = (
        "barren", "decision", "id", "known", "lasts", "matched", "patience", "reviews", "sampled", "samples",
        "templates", "unreviewed", "visits",
    )  # fmt: skip

    def __init__(self, name: bytes) -> None:
        self.id = name
        self.samples: tuple[Sample, ...] = ()  # its latest different texts that were aligned
        self.known: frozenset[bytes] = frozenset()
        self.templates: tuple[Template, ...] = ()  # newest first
        self.visits: deque[Visit] = deque(maxlen=_VISITS)
        self.decision = UNDECIDED
        self.lasts = False  # a conversation has gone on with the same text
        self.sampled = self.barren = self.matched = self.unreviewed = self.reviews = 0
        self.patience = 64  # texts that may fit a template before one is aligned again

    @property
    def is_worth_parsing(self) -> bool:
        """Ever more rarely, while parsing finds nothing that may move."""
        return self.barren < 3 or self.sampled % (1 << min(self.barren - 1, 10)) == 0

    @property
    def is_due_for_review(self) -> bool:
        return self.unreviewed >= (0 if self.reviews < 6 else 1 << min(self.reviews - 6, 10))

    def begin_aligning(self) -> None:
        """With `begin_review`, this only keeps the many requests in flight from all doing the same work."""
        if self.matched >= self.patience:
            self.matched, self.patience = 0, min(8 * self.patience, _MOST_PATIENCE)

    def begin_review(self) -> None:
        self.unreviewed = 0

    def has_seen(self, whole: bytes) -> bool:
        return any(sample.whole == whole for sample in self.samples)

    def learn(self, finding: Finding) -> None:
        if finding.sample is None:
            self.matched += 1
        elif not self.has_seen(finding.sample.whole):
            self.samples = (*self.samples[1 - _SAMPLES :], finding.sample)
            self.known = frozenset().union(*[sample.lines for sample in self.samples])
            self.sampled += 1
        if (template := finding.template) is not None:
            if {slot.key for slot in template.slots} - {slot.key for one in self.templates for slot in one.slots}:
                self.reviews = 2
            self.templates = (template, *[one for one in self.templates if one.id != template.id][: _TEMPLATES - 1])
        if finding.parsed:
            self.barren = 0 if template is not None and template.slots else self.barren + 1
        if finding.visit is not None:
            self.visits.append(finding.visit)
            self.unreviewed += 1
        if finding.decision is not None:
            is_settled = finding.decision == self.decision and not finding.decision.learning
            self.decision, self.unreviewed, self.reviews = finding.decision, 0, self.reviews + 1 + is_settled


class Applications:
    def __init__(self, most_fingerprints: int) -> None:
        self._table: FairTable[Application] = FairTable(most_fingerprints)
        self._index: FairTable[tuple[bytes, ...]] = FairTable(2 * most_fingerprints)
        self.get = self._table.get

    def find(self, key: bytes) -> Iterator[Application]:
        """Applications can share a line, or an end. The one that had it last comes first."""
        return filter(None, map(self.get, self._index.get(key, ())))

    def similar(self, scope: bytes, text: Hashed) -> Application | None:
        """The one that has sent half of this text before."""
        keys = (scope + line for line in text.longest(_LINES_LOOKED_UP))
        names = Counter(name for key in keys for name in self._index.get(key, ()))
        found = filter(None, (self.get(name) for name, _ in names.most_common(4)))
        share, best = max(((text.share_in(one.known), one) for one in found), key=lambda p: p[0], default=(0, None))
        return best if share >= 0.5 else None

    def learn(self, owner: bytes, finding: Finding) -> None:
        application = self._table.get(finding.application)
        if application is None:
            if finding.sample is None and finding.template is None:
                return
            application = Application(finding.application)
        application.learn(finding)
        # Most texts never come again, and must not push out those that do.
        share = (owner, bool(application.templates))
        if finding.sample or finding.template or application.matched % 16 == 0:
            self._table.put(share, application.id, application, len(application.known) + 1)
        for key in finding.keys:
            others = [name for name in self._index.get(key, ()) if name != application.id]
            self._index.put(share, key, (application.id, *others[: _SHARING - 1]))

    def figures(self) -> dict[str, int]:
        figures = Counter(static=0, dynamic=0, unknown=0, applications=0)
        for application in list(self._table.entries.values()):
            known = len(application.known)
            if not application.templates:
                figures["unknown"] += known
                continue
            static = len(application.known.intersection(*[sample.lines for sample in application.samples]))
            figures.update(static=static, dynamic=known - static, applications=1)
        return {"fingerprints": figures["static"] + figures["dynamic"] + figures["unknown"], **figures}


def end_keys(scope: bytes, raw: bytes) -> Iterator[bytes]:
    """Either end of a text is usually static, and leads to its application at once."""
    yield scope + fingerprint(raw[-_END:])
    yield scope + fingerprint(b"^" + without_digits(raw[:_END]))


def line_keys(scope: bytes, text: Hashed) -> list[bytes]:
    return [scope + line for line in text.longest(_LINES_INDEXED)]
