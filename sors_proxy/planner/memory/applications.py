"""Groups texts into applications, and keeps what is known of each.

Texts that share half their lines are one application. A retrieval prompt is mostly new each time, so the texts that
are like no other are also gathered by their opening words, in a family. Both are kept as an `Application`.
"""

from collections import Counter
from collections.abc import Iterator

import msgspec

from sors_proxy.planner.cost.ledger import UNDECIDED, Decision, Entry
from sors_proxy.planner.find.alignment import HashedLines, Sample
from sors_proxy.planner.find.templates import Template

_SAMPLES, _TEMPLATES, _ENTRIES = 8, 4, 48
_MOST_KEYS = 24  # of one application
_SHARING = 4  # applications under one key
_LINES_LOOKED_UP = 12
_MOST_FITS = 4096  # texts that may fit a template before one is aligned again
_PIECES_A_FINGERPRINT = 10  # take about as many bytes
_STANDS_ALONE = 8  # openings, after which an application is one whatever its family is like
_LEAST_REQUESTS = 4  # of an application whose loss is worth telling of


class Finding(msgspec.Struct, array_like=True, gc=False):
    """What one text shows about one application."""

    application: bytes
    name: bytes = b""
    family: bytes = b""
    keys: tuple[bytes, ...] = ()  # by which to find it again
    sample: Sample | None = None  # if the text was aligned
    parsed: bool = False
    template: Template | None = None
    misfit: bool = False  # a slot held something of another kind
    entry: Entry | None = None
    decision: Decision | None = None


class Application(msgspec.Struct, gc=False):
    """A thread may read it while the event loop writes, so its collections are replaced and never changed."""

    id: bytes
    name: bytes  # the same for every caller, and under any settings
    family: bytes  # the id of its family; nothing if it is one
    keys: tuple[bytes, ...] = ()
    last_used: int = 0
    weight: int = 0  # in fingerprints
    openings: int = 0  # requests that began a conversation, or changed its text

    samples: tuple[Sample, ...] = ()  # its latest different texts that were aligned
    shared_lines: frozenset[bytes] = frozenset()  # that all of those have
    line_count: int = 0
    sampled: int = 0
    joined: int = 0  # of a family: texts that were like an earlier one, and so are not its own

    templates: tuple[Template, ...] = ()
    fits: int = 0  # since a text was last aligned
    most_fits: int = 64
    parses_in_vain: int = 0

    entries: tuple[Entry, ...] = ()
    decision: Decision = UNDECIDED
    decisions: int = 0
    undecided: int = 0  # requests since the last decision
    has_conversations: bool = False  # one has gone on with the same text

    @property
    def is_worth_parsing(self) -> bool:
        """Ever more rarely, while no later text fits the templates that parsing makes."""
        return self.parses_in_vain < 3 or self.sampled % (1 << min(self.parses_in_vain, 10)) == 0

    @property
    def requests_until_a_decision(self) -> int:
        """The ledger is asked ever more rarely."""
        return (0 if self.decisions < 4 else 1 << min(self.decisions - 3, 10)) - self.undecided

    @property
    def wants_an_entry(self) -> bool:
        return self.requests_until_a_decision < _ENTRIES

    @property
    def is_scattered(self) -> bool:
        """Of a family: many of its texts have little but their opening in common."""
        return self.openings > max(2, self.joined // 2)

    def _weigh(self) -> int:
        pieces = len(self.entries[-1].pieces) * len(self.entries) if self.entries else 0
        pieces += sum([3 * len(template.stretches) for template in self.templates])
        return 1 + self.line_count + pieces // _PIECES_A_FINGERPRINT

    def has_seen(self, text: bytes) -> bool:
        return any(sample.text == text for sample in self.samples)

    def learn(self, finding: Finding) -> None:
        if finding.sample is None:
            self.fits += self.most_fits // 4 if finding.misfit else 1
            self.parses_in_vain -= self.parses_in_vain > 0 and self.fits % 4 == 0
        elif not self.has_seen(finding.sample.text):
            self._add_sample(finding.sample)
        if (template := finding.template) is not None:
            if template.keys - {key for one in self.templates for key in one.keys}:
                self.decisions = 2
            others = [one for one in self.templates if one.id != template.id]
            # A value that has come often looks static, but its slot is still one.
            self.templates = tuple(sorted([template, *others[: _TEMPLATES - 1]], key=lambda one: -len(one.slots)))
        self.parses_in_vain += finding.parsed
        if finding.entry is not None:
            if finding.entry.history.before and not any(entry.history.before for entry in self.entries):
                self.decisions = 2  # the first sign of a value that changes inside a conversation
            self.entries = (*self.entries[1 - _ENTRIES :], finding.entry)
        self.undecided += 1
        if finding.decision is not None:
            is_settled = finding.decision == self.decision and not finding.decision.learning
            self.decision, self.undecided, self.decisions = finding.decision, 0, self.decisions + 1 + is_settled
        if finding.sample or finding.entry or template or not self.weight:
            self.weight = self._weigh()

    def _add_sample(self, sample: Sample) -> None:
        if self.fits >= self.most_fits:
            self.fits, self.most_fits = 0, min(8 * self.most_fits, _MOST_FITS)
        self.samples = (*self.samples[1 - _SAMPLES :], sample)
        self.sampled += 1
        earlier = [one.lines for one in self.samples[:-1]]
        self.shared_lines = frozenset(sample.lines).intersection(*earlier)
        self.line_count = len(set(sample.lines).union(*earlier))


class Applications:
    def __init__(self, most_fingerprints: int) -> None:
        self._capacity, self._load, self._clock = most_fingerprints, 0, 0
        self._all: dict[bytes, Application] = {}
        self._index: dict[bytes, tuple[bytes, ...]] = {}
        # An application that was dropped keeps its count, so that a busy one gets its place back.
        self._requests = Counter[bytes]()
        self.dropped = 0  # applications that were in use, for lack of room
        self.get = self._all.get

    def find(self, key: bytes) -> Iterator[Application]:
        """Applications can share a line, or an end. The one that had it last comes first."""
        return filter(None, map(self.get, self._index.get(key, ())))

    def similar(self, scope: bytes, text: HashedLines) -> Application | None:
        """The one whose texts all have half of this one."""
        names = Counter(name for line in text.longest(_LINES_LOOKED_UP) for name in self._index.get(scope + line, ()))
        found = filter(None, map(self.get, sorted(names, key=names.__getitem__)[-4:]))
        shares = ((text.share_in(one.shared_lines), one) for one in found if one.family)
        share, best = max(shares, key=lambda pair: pair[0], default=(0, None))
        return best if share >= 0.5 else None

    def name_of(self, key: bytes) -> bytes:
        """Where most texts that open alike have little else in common, they are all one application."""
        if (application := self.get(key)) is None:
            return b""
        family = self.get(application.family)
        return (
            family.name if family and family.is_scattered and application.openings < _STANDS_ALONE else application.name
        )

    def learn(self, finding: Finding) -> None:
        application, family = self.get(finding.application), self.get(finding.family)
        if family is not None and application is not None:
            family.joined += 1
        if application is None:
            application = self._all[finding.application] = Application(
                finding.application, finding.name, finding.family
            )
        self._load -= application.weight
        application.learn(finding)
        application.openings += 1
        self._load += application.weight
        if finding.keys:
            self._file(application, finding.keys)
        self.use(application)
        if self._load > self._capacity:
            self._make_room()

    def use(self, application: Application) -> None:
        application.last_used = self._clock = self._clock + 1
        self._requests[application.id] += 1
        if self._clock % (10 * self._capacity) == 0 or len(self._requests) > 4 * self._capacity:
            self._requests = Counter({key: count // 2 for key, count in self._requests.items() if count > 1})

    def figures(self) -> dict[str, int]:
        figures = Counter(static=0, dynamic=0, unknown=0, applications=0)
        for one in list(self._all.values()):
            if one.templates:
                static = len(one.shared_lines)
                figures.update(static=static, dynamic=one.line_count - static, applications=1)
            else:
                figures["unknown"] += one.line_count
        return {"fingerprints": figures["static"] + figures["dynamic"] + figures["unknown"], **figures}

    def _file(self, application: Application, keys: tuple[bytes, ...]) -> None:
        wanted = tuple(dict.fromkeys((*keys, *application.keys)))
        self._unfile(application, wanted[_MOST_KEYS:])
        application.keys = wanted[:_MOST_KEYS]
        for key in keys:
            others = [name for name in self._index.get(key, ()) if name != application.id]
            self._index[key] = (application.id, *others[: _SHARING - 1])

    def _unfile(self, application: Application, keys: tuple[bytes, ...]) -> None:
        for key in keys:
            if others := tuple([name for name in self._index.get(key, ()) if name != application.id]):
                self._index[key] = others
            else:
                self._index.pop(key, None)

    def _make_room(self) -> None:
        """The busiest stay, and so do the latest few. To drop the longest idle would drop each just before its turn."""
        latest, spared = sorted(self._all.values(), key=lambda one: one.last_used), 0
        while len(latest) > 1 and (spared := spared + latest[-1].weight) < self._capacity // 5:
            latest.pop()
        # One whose layout is known counts double, so that equals do not keep taking each other's place.
        latest.sort(key=lambda one: (-self._requests[one.id] * (1 + bool(one.templates)), one.last_used))
        while latest and self._load > 0.9 * self._capacity:
            dropped = self._all.pop(latest.pop().id)
            self._unfile(dropped, dropped.keys)
            self._load -= dropped.weight
            self.dropped += self._requests[dropped.id] >= _LEAST_REQUESTS and bool(dropped.family)
