"""Every call that the server makes to the rewriter.

Planning only reads what was learned, so a long text is planned in a thread while other requests go on. Learning
happens on the event loop, and only from a request that the engine has accepted.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from multidict import CIMultiDictProxy, istr

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.cache.key import credentials_in, owner_from
from sors_proxy.errors import ConfigurationError
from sors_proxy.insight.applications import name_of
from sors_proxy.planner import Lesson, Reason
from sors_proxy.rewriter import Draft, Rewriter
from sors_proxy.server.exchanges import Exchange
from sors_proxy.server.http.bodies import HUGE
from sors_proxy.server.http.engine import Engine
from sors_proxy.server.http.engine_facts import EngineFacts, ModelUse
from sors_proxy.server.observe.metrics import Figures
from sors_proxy.server.observe.rule_counts import RuleCounts
from sors_proxy.server.routes.sampling import Sampler
from sors_proxy.settings import Settings

log = logging.getLogger("sors")

_LONG_TEXT = 192 << 10  # parsing this much for the first time would hold streams up noticeably
_MANY_PROMPTS = 8
_REORDER = istr("X-Sors-Reorder")
_TABLES_FULL = "Sors has dropped what it had learned of applications that are in use: raise MAX_BLOCK_HISTORY"


class Planning:
    def __init__(self, settings: Settings) -> None:
        self.dry_run_outcomes = Counter[str]()
        self.rule_counts = RuleCounts()
        self.publish: Callable[[list[Lesson]], Awaitable[None]] | None = None  # to other workers and replicas
        self.rewriter = Rewriter(settings)
        is_watched = settings.enable_metrics or settings.dry_run
        self.sampler = Sampler(settings, self.rewriter.planner) if is_watched else None
        self.adopt = self.rewriter.learn
        self.rule_counts.start(self.rewriter.rule_names)
        self._dry_run, self._pools_callers = settings.dry_run, settings.share_learning
        self._asks_about_tools = settings.tools_position == "auto" and settings.enable_auto_detect
        self._has_warned = False
        # One thread, so that many long texts together take no more turns from the event loop than one.
        self._thread = ThreadPoolExecutor(1, "sors-planner")

    def facts_of(self, engine: Engine) -> EngineFacts:
        """Planning follows whatever they come to hold."""
        rewriter = self.rewriter
        return EngineFacts(engine, rewriter.reader, rewriter.planner.tools_first if self._asks_about_tools else None)

    async def open(self, api: Api, body: bytes, headers: CIMultiDictProxy[str], exchange: Exchange) -> Draft:
        began, rewriter = perf_counter(), self.rewriter
        exchange.caller = b"" if self._pools_callers else _caller(headers)
        opted_out = _REORDER in headers and headers[_REORDER].lower() in ("off", "false", "no", "0")
        if len(body) > HUGE or (len(body) > _LONG_TEXT and api.takes_batches):
            draft = await asyncio.get_running_loop().run_in_executor(self._thread, rewriter.open, api, body, opted_out)
        else:
            draft = rewriter.open(api, body, opted_out)
        exchange.model, exchange.planning = draft.model, perf_counter() - began
        return draft

    async def plan(self, draft: Draft, exchange: Exchange) -> Chunks:
        """The body to forward."""
        began, size = perf_counter(), len(draft.body)
        caller = exchange.caller
        slow = size > _LONG_TEXT // 3 and (size > HUGE or draft.planned_bytes > _LONG_TEXT)
        if slow := slow or draft.prompt_count > _MANY_PROMPTS:
            chunks = await asyncio.get_running_loop().run_in_executor(self._thread, self.rewriter.plan, draft, caller)
        else:
            chunks = self.rewriter.plan(draft, caller)
        exchange.planning += perf_counter() - began
        exchange.outcome, exchange.turn_would_help, exchange.lessons = (
            draft.outcome,
            draft.plan.turn_would_help,
            draft.lessons,
        )
        exchange.use = None if draft.settled else ModelUse.of(draft.parsed)
        if draft.rules:
            self.rule_counts.add(draft.rules)
        exchange.application = name_of(draft, self.rewriter.planner)
        if self.sampler is not None:
            exchange.ticket = self.sampler.admit(exchange.application, draft, chunks)
        if self._dry_run:
            self.dry_run_outcomes[draft.outcome] += 1
            exchange.outcome, chunks = Reason.DRY_RUN, [draft.body]
        return chunks

    def learn(self, exchange: Exchange) -> Awaitable[None] | None:
        """What it returns is awaited before the answer is relayed, so that the client's next request finds it known."""
        lessons, exchange.lessons = exchange.lessons, []
        self.rewriter.learn(lessons)
        if self.rewriter.planner.knowledge.applications.dropped and not self._has_warned:
            self._has_warned = True
            log.warning("%s. The busiest keep their gain.", _TABLES_FULL)
        return self.publish(lessons) if self.publish else None

    def reload_rules(self) -> None:
        try:
            self.rewriter.load_rules()
        except ConfigurationError as error:
            log.error("the old rules stay in force: %s", error)
            return
        if self.sampler is not None:
            self.sampler.note_new_rules()
        self.rule_counts.start(names := self.rewriter.rule_names)
        log.info("loaded %d rule%s again", len(names), "s" * (len(names) != 1))

    def figures(self) -> Figures:
        planner = self.rewriter.planner
        answers = Counter("before" if first else "after" for first in planner.tools_first.values())
        knowledge = planner.knowledge
        dropped = knowledge.applications.dropped
        return {
            "blocks": knowledge.applications.figures(),
            "conversations": len(knowledge.conversations),
            "tables_full": {"applications_dropped": dropped, "advice": f"{_TABLES_FULL}."} if dropped else None,
            "tools_position": answers,
            "ruled": [rules.name for rules in planner.rules],
        }

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def _caller(headers: CIMultiDictProxy[str]) -> bytes:
    """A cookie counts only where there is no key, since it often changes."""
    credentials = credentials_in(headers)
    if len(credentials) > 1:
        credentials = [one for one in credentials if one[0] != "cookie"] or credentials
    return owner_from(credentials)[:32].encode()
