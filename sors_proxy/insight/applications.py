"""Files requests under the applications that the planner sees, and names those without quoting a prompt."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from hashlib import sha256
from typing import Any, Generic, TypeVar

from sors_proxy.apis.wire import split_array
from sors_proxy.insight.advice import LEAST_REQUESTS
from sors_proxy.rewriter import Draft

Counts = dict[str, float]

OTHERS = ""  # the label of all applications that have no row of their own
_MOST_APPLICATIONS = 200
_MOST_OPENINGS = 10_000
_MOST_SHOWN = 12
_OUTCOME = "outcome."


class Application:
    __slots__ = ("counts", "label", "outcomes")

    def __init__(self, label: str) -> None:
        self.label = label
        self.counts: defaultdict[str, float] = defaultdict(int)
        self.outcomes: defaultdict[str, int] = defaultdict(int)

    @property
    def requests(self) -> int:
        return sum(self.outcomes.values())

    def figures(self) -> Counts:
        """Flat, so that those of several workers or applications add up."""
        outcomes = {_OUTCOME + outcome: count for outcome, count in self.outcomes.items()}
        return {"requests": self.requests, **self.counts, **outcomes}


Row = TypeVar("Row", bound=Application)


class Applications(Generic[Row]):
    def __init__(self, create: Callable[[str], Row]) -> None:
        self._create, self.others = create, create(OTHERS)
        self.rows: dict[Hashable, Row] = {OTHERS: self.others}
        # Two generations: what is used again moves to the new one, and the old one is dropped whole.
        self._openings: dict[bytes, Hashable] = {}
        self._old_openings: dict[bytes, Hashable] = {}

    def of(self, draft: Draft) -> tuple[Row, bool]:
        """With whether its opening text has been sent before."""
        plan, earlier = draft.plan, None
        if plan is not None and (opening := plan.opening):
            if len(self._openings) >= _MOST_OPENINGS:
                self._openings, self._old_openings = {}, self._openings
            earlier = self._openings.get(opening) or self._old_openings.get(opening)
            key = self._openings[opening] = plan.application or plan.group or earlier or _by_template(draft)
        else:
            key = _by_shape(draft)
        if (application := self.rows.get(key)) is None:
            if len(self.rows) > _MOST_APPLICATIONS:
                self._make_room()
            application = self.rows[key] = self._create(_label(key, draft))
        return application, earlier is not None

    def _make_room(self) -> None:
        """Most prompts that are unlike all others never come again."""
        fewest = sorted(self.rows.items(), key=lambda row: row[1].requests)[: _MOST_APPLICATIONS // 2]
        for key, application in fewest:
            if application is not self.others:
                del self.rows[key]
                for outcome, count in application.outcomes.items():
                    self.others.outcomes[outcome] += count
                for name, amount in application.counts.items():
                    self.others.counts[name] += amount
                # Its requests that are still under way count there too.
                application.counts, application.outcomes = self.others.counts, self.others.outcomes


def _by_template(draft: Draft) -> Hashable:
    memory = draft.lessons[0].memory if draft.lessons else None
    return (memory and memory.application) or _by_shape(draft)


def _by_shape(draft: Draft) -> Hashable:
    """For a request whose text the planner has not read."""
    return draft.api.path, draft.model[:80]


def _label(key: Hashable, draft: Draft) -> str:
    """Its id, number of tools, rules' name and model, as one string that is the same in every worker."""
    parsed = draft.api.parse(draft.body) if draft.ready else draft.parsed
    prompts = parsed.prompts if parsed else ()
    tools = len(split_array(prompts[0].tools)) if prompts and prompts[0].tools else 0
    short_id = sha256(ascii(key).encode()).hexdigest()[:6]
    if isinstance(key, str):
        return f"{short_id}\0\0{key.replace(chr(0), '')}\0"
    return f"{short_id}\0{tools}\0\0{draft.model[:80]}"


def describe(label: str, counts: Mapping[str, float]) -> dict[str, Any]:
    """Who it is, and how much it sends."""
    short_id, tools, rules, model = label.split("\0", 3) if label else ("", "", "", "")
    size = mean_size(counts)
    facts = [model or "no model", _in_words(size), f"{tools} tool{'s' * (tools != '1')}", f"#{short_id}"]
    return {
        "id": short_id,
        "name": rules or (", ".join(filter(None, facts)) if label else "All others"),
        "has_rules": bool(rules),
        "requests": round(counts["requests"]),
        "mean_prompt_chars": size,
        "outcomes": outcomes_in(counts),
    }


def mean_size(counts: Mapping[str, float]) -> int | None:
    return round(counts["as_sent.size"] / counts["estimated"]) if counts.get("estimated") else None


def _in_words(size: int | None) -> str:
    return "" if size is None else f"{size} chars" if size < 1000 else f"{size / 1000:.0f}k chars"


def outcomes_in(counts: Mapping[str, float]) -> dict[str, int]:
    """The most frequent first."""
    found = {name.removeprefix(_OUTCOME): round(n) for name, n in counts.items() if name.startswith(_OUTCOME) and n}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def summed(counts: Iterable[Mapping[str, float]]) -> Counts:
    total: defaultdict[str, float] = defaultdict(int)
    for one in counts:
        for name, amount in one.items():
            total[name] += amount
    return dict(total)


def largest(rows: Mapping[str, Counts]) -> dict[str, list[str]]:
    """The labels to show, most traffic first, each with the labels that it stands for."""
    used = [label for label, counts in rows.items() if counts["requests"]]
    ranked = sorted((label for label in used if label != OTHERS), key=lambda label: -rows[label].get("bytes", 0))
    # It takes a second request to tell where a first belongs, and prompts that are mostly new scatter.
    few = sum(1 < rows[label]["requests"] < LEAST_REQUESTS for label in ranked)
    least = LEAST_REQUESTS if few > 2 else 2
    shown = ([label for label in ranked if rows[label]["requests"] >= least] or ranked)[:_MOST_SHOWN]
    rest = [label for label in used if label not in shown]
    return {label: [label] for label in shown} | ({OTHERS: rest} if rest else {})
