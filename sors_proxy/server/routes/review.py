"""The review in a running proxy: what it holds, what it has proposed, and the rules that are accepted."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from sors_proxy.errors import SorsError
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.planner.text.strings import Span
from sors_proxy.server.routes.planning import Planning
from sors_proxy.settings import Settings
from sors_proxy.tune import editing, worker
from sors_proxy.tune.held import HeldRequest, HeldRequests
from sors_proxy.tune.review import Proposed, Reviewed
from sors_proxy.tune.traffic import Setup

Result = TypeVar("Result")

log = logging.getLogger("sors")

_MOST_CUTS = 500  # that stay known by their id, once they have been shown
_MOST_APPLICATIONS = 1000
_WORTH_TELLING = 1.05  # times less prefill
_PAUSE = 1.0  # seconds


class Review:
    def __init__(self, settings: Settings, planning: Planning) -> None:
        self.held = HeldRequests()
        self.dismissed: set[str] = set()
        self.promised: dict[ApplicationRules, float] = {}  # their gain on the held requests, when they were new
        self._settings, self._planning = settings, planning
        self._reviewed: dict[str, Reviewed] = {}
        self._reviewed_under: object = None
        self._reviewed_until, self._known_rules = 0, self.setup.rules
        self._cuts: dict[str, Proposed] = {}
        self._working = asyncio.Lock()
        self._texts, self._announced = Counter[str](), set[str]()
        self._has_news = asyncio.Event()

    @property
    def setup(self) -> Setup:
        return Setup.of(self._settings, self._planning.rewriter)

    def hold(self, application: str, request: HeldRequest) -> None:
        self.held.add(application, request)
        if not request.steady and application not in self._announced:
            if len(self._texts) > _MOST_APPLICATIONS:
                self._texts.clear()
            count = self._texts[application] = self._texts[application] + 1
            if count > 1 and count & (count - 1) == 0:  # ever more rarely
                self._has_news.set()

    async def applications(self) -> list[Reviewed]:
        """For all the requests that have been answered so far."""
        until = self.held.latest
        async with self._working:
            setup = self.setup
            under = (setup.rules, setup.tools_first, frozenset(self.dismissed))
            if under != self._reviewed_under or until > self._reviewed_until:
                known, until = self._reviewed if under == self._reviewed_under else {}, self.held.latest
                held = self.held.all()
                found = await worker.in_a_process(worker.review_all, held, setup, under[2], known) if held else []
                self._reviewed, self._reviewed_under, self._reviewed_until = (
                    {one.name: one for one in found},
                    under,
                    until,
                )
                for one in (one for application in found for cuts in application.proposals for one in cuts):
                    self._remember(one)
                self._promise(setup.rules)
        return list(self._reviewed.values())

    async def cut(self, name: str) -> Proposed | None:
        """As it stands to the rules that are in force now."""
        one = self._cuts.get(name)
        if one is None or self._is_current(one):
            return one
        await self.applications()
        one = self._cuts.get(name, one)
        if self._is_current(one):
            return one
        is_taken = any(one.cut.overlaps(rule) for rules in self._own_rules(one) for rule in rules.rules)
        return None if is_taken else self._remember(await self.weigh(one, one.to))

    def requests_up_to(self, number: int) -> list[HeldRequest]:
        """Of the application that this one belongs to."""
        own = next((set(one.requests) for one in self._reviewed.values() if number in one.requests), {number})
        requests = [one for one in self.held.all() if one.number in own and one.number <= number]
        return requests if requests and requests[-1].number == number else []

    async def select(self, number: int, span: Span) -> Proposed:
        return self._remember(await self._work(worker.select, number, span))

    async def weigh(self, one: Proposed, to: Destination) -> Proposed:
        return await self._work(worker.weigh, one, to)

    def accept(self, one: Proposed, to: Destination) -> None:
        self._edit(lambda text: editing.add_rule(text, one.application, one.rule(to), one.place))

    def remove(self, rule: str) -> None:
        self._edit(lambda text: editing.remove_rule(text, rule))

    async def announce(self) -> None:
        """Runs beside the server, and says once of each application that it has a gain to offer."""
        while await self._has_news.wait():
            await asyncio.sleep(_PAUSE)
            self._has_news.clear()
            with suppress(SorsError):  # the page will say it
                for one in await self.applications():
                    if one.name not in self._announced and one.accepted > _WORTH_TELLING * one.proposed:
                        self._announced.add(one.name)
                        gains = one.direct / one.proposed, one.direct / one.accepted
                        log.info("%a could get %.1fx less prefill, up from %.1fx: open the review", one.name, *gains)

    async def _work(self, job: Callable[..., Result], *arguments: Any) -> Result:
        async with self._working:
            return await worker.in_a_process(job, self.held.all(), self.setup, frozenset(self.dismissed), *arguments)

    def _promise(self, in_force: Sequence[ApplicationRules]) -> None:
        for rules in in_force:
            if rules not in self._known_rules and (one := self._reviewed.get(rules.name)):
                self.promised[rules] = round(one.direct / one.accepted, 2)
        self._known_rules = in_force

    def _own_rules(self, one: Proposed) -> list[Any]:
        return [rules for rules in self._planning.rewriter.planner.rules if rules.name == one.application.name]

    def _is_current(self, one: Proposed) -> bool:
        return self._own_rules(one) in ([one.application], *[[]] * (not one.application.rules))

    def _remember(self, one: Proposed) -> Proposed:
        self._cuts.pop(one.id, None)
        self._cuts[one.id] = one
        if len(self._cuts) > _MOST_CUTS:
            del self._cuts[next(iter(self._cuts))]
        return one

    def _edit(self, edit: Callable[[str], str]) -> None:
        """A rule applies only once it is in the file, so that a restart changes nothing."""
        if (path := self._settings.rules_path) is None:
            raise SorsError("RULES_FILE=none switches rules off")
        editing.edit_file(path, edit)
        self._planning.reload_rules()
