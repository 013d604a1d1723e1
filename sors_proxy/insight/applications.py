"""Names the planner's applications without quoting a prompt, and keeps counts for each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from sors_proxy.insight.advice import LEAST_REQUESTS
from sors_proxy.planner import Planner
from sors_proxy.planner.text.strings import fingerprint
from sors_proxy.rewriter import Draft

Counts = dict[str, float]

OTHERS = "All others"  # the name of all applications that have no row of their own
_MOST_APPLICATIONS = 200
_MOST_SHOWN = 12
_OUTCOME = "outcome."


def name_of(draft: Draft, planner: Planner) -> str:
    """The same in every worker, in every command, and in the rule that is accepted for it."""
    plan = draft.plan
    if plan.ruled_as:
        return plan.ruled_as
    # A request whose text the planner has not read goes by its shape.
    mark = planner.knowledge.applications.name_of(plan.application) or fingerprint(f"{draft.api.path} {draft.model}")
    return f"{draft.model[:80] or 'no model'} #{mark[:3].hex()}"


class Row:
    __slots__ = ("counts", "name", "outcomes")

    def __init__(self, name: str) -> None:
        self.name = name
        self.counts: defaultdict[str, float] = defaultdict(int)
        self.outcomes: defaultdict[str, int] = defaultdict(int)

    @property
    def requests(self) -> int:
        return sum(self.outcomes.values())

    def figures(self) -> Counts:
        """Flat, so that those of several workers or applications add up."""
        outcomes = {_OUTCOME + outcome: count for outcome, count in self.outcomes.items()}
        return {"requests": self.requests, **self.counts, **outcomes}


AnyRow = TypeVar("AnyRow", bound=Row)


class Rows(Generic[AnyRow]):
    def __init__(self, create: Callable[[str], AnyRow]) -> None:
        self._create, self.others = create, create(OTHERS)
        self.by_name = {OTHERS: self.others}

    def of(self, name: str) -> AnyRow:
        if (row := self.by_name.get(name)) is None:
            if len(self.by_name) > _MOST_APPLICATIONS:  # most prompts that are unlike all others never come again
                for one in sorted(self.by_name.values(), key=lambda one: one.requests)[: _MOST_APPLICATIONS // 2]:
                    self.merge(one, into=self.others)
            row = self.by_name[name] = self._create(name)
        return row

    def merge(self, row: AnyRow, into: AnyRow) -> None:
        if row is not into:
            del self.by_name[row.name]
            for outcome, count in row.outcomes.items():
                into.outcomes[outcome] += count
            for name, amount in row.counts.items():
                into.counts[name] += amount
            # Its requests that are still under way count there too.
            row.counts, row.outcomes = into.counts, into.outcomes


def describe(name: str, counts: Mapping[str, float], ruled: Iterable[str]) -> dict[str, Any]:
    """Who it is, and how much it sends. `ruled` are the names in the rules file."""
    return {
        "id": "" if name == OTHERS else fingerprint(name)[:3].hex(),
        "name": name,
        "has_rules": name in ruled,
        "requests": round(counts["requests"]),
        "mean_prompt_chars": round(counts["as_sent.size"] / counts["estimated"]) if counts.get("estimated") else None,
        "outcomes": outcomes_in(counts),
    }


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
    """The names to show, most traffic first, each with the names that it stands for."""
    used = [name for name, counts in rows.items() if counts["requests"]]
    ranked = sorted((name for name in used if name != OTHERS), key=lambda name: -rows[name].get("bytes", 0))
    # It takes a second request to tell where a first belongs, and prompts that are mostly new scatter.
    few = sum(1 < rows[name]["requests"] < LEAST_REQUESTS for name in ranked)
    least = LEAST_REQUESTS if few > 2 else 2
    shown = ([name for name in ranked if rows[name]["requests"] >= least] or ranked)[:_MOST_SHOWN]
    rest = [name for name in used if name not in shown]
    return {name: [name] for name in shown} | ({OTHERS: rest} if rest else {})
