"""Every call that the server makes to the rewriter.

Planning only reads what was learned, so a long text is planned in a thread while other requests go on. Learning
happens on the event loop, and only from a request that the engine has accepted.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from time import perf_counter

from aiohttp import hdrs
from multidict import istr

from sors_proxy.apis import Api
from sors_proxy.apis.wire import Chunks
from sors_proxy.errors import ConfigurationError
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
_AUTHORIZATION, _X_API_KEY, _API_KEY = hdrs.AUTHORIZATION, istr("X-Api-Key"), istr("Api-Key")


class Planning:
    def __init__(self, settings: Settings) -> None:
        self.dry_run_outcomes = Counter[str]()
        self.rule_counts = RuleCounts()
        self.publish: Callable[[list[Lesson]], Awaitable[None]] | None = None  # to other workers and replicas
        self._rewriter = Rewriter(settings)
        is_watched = settings.enable_metrics or settings.dry_run
        self.sampler = Sampler(settings, self._rewriter.planner) if is_watched else None
        self.adopt = self._rewriter.learn
        self.rule_counts.start(self._rewriter.rule_names)
        self._dry_run, self._pools_callers = settings.dry_run, settings.share_learning
        self._asks_about_tools = settings.tools_position == "auto" and settings.enable_auto_detect
        # One thread, so that many long texts together take no more turns from the event loop than one.
        self._thread = ThreadPoolExecutor(1, "sors-planner")

    def facts_of(self, engine: Engine) -> EngineFacts:
        """Planning follows whatever they come to hold."""
        rewriter = self._rewriter
        return EngineFacts(engine, rewriter.reader, rewriter.planner.tools_first if self._asks_about_tools else None)

    async def open(self, api: Api, body: bytes, headers: Mapping[str, str], exchange: Exchange) -> Draft:
        began, rewriter = perf_counter(), self._rewriter
        exchange.caller = b"" if self._pools_callers else _caller(headers)
        opted_out = _REORDER in headers and headers[_REORDER].lower() in ("off", "false", "no", "0")
        if len(body) > HUGE or (len(body) > _LONG_TEXT and api.takes_batches):
            draft = await asyncio.get_running_loop().run_in_executor(self._thread, rewriter.open, api, body, opted_out)
        else:
            # The response cache needs every body parsed.
            draft = rewriter.open(api, body, opted_out, None if exchange.cache else exchange.caller)
        exchange.model, exchange.planning = draft.model, perf_counter() - began
        return draft

    async def plan(self, draft: Draft, exchange: Exchange) -> Chunks:
        """The body to forward."""
        began, size = perf_counter(), len(draft.body)
        caller = exchange.caller
        slow = size > _LONG_TEXT // 3 and (size > HUGE or draft.planned_bytes > _LONG_TEXT)
        if slow := slow or draft.prompt_count > _MANY_PROMPTS:
            chunks = await asyncio.get_running_loop().run_in_executor(self._thread, self._rewriter.plan, draft, caller)
        else:
            chunks = self._rewriter.plan(draft, caller)
        exchange.planning += perf_counter() - began
        exchange.outcome, exchange.turn_would_help, exchange.lessons = (
            draft.outcome,
            draft.turn_would_help,
            draft.lessons,
        )
        exchange.use = None if draft.settled else ModelUse.of(draft.parsed)
        if draft.rules:
            self.rule_counts.add(draft.rules)
        if self.sampler is not None:
            exchange.ticket = self.sampler.admit(draft, chunks, caller)
        if self._dry_run:
            self.dry_run_outcomes[draft.outcome] += 1
            exchange.outcome, chunks = Reason.DRY_RUN, [draft.body]
        return chunks

    def learn(self, exchange: Exchange) -> Awaitable[None] | None:
        """What it returns is awaited before the answer is relayed, so that the client's next request finds it known."""
        lessons, exchange.lessons = exchange.lessons, []
        self._rewriter.learn(lessons)
        return self.publish(lessons) if self.publish else None

    def reload_rules(self) -> None:
        try:
            self._rewriter.load_rules()
        except ConfigurationError as error:
            log.error("the old rules stay in force: %s", error)
            return
        self.rule_counts.start(names := self._rewriter.rule_names)
        log.info("loaded %d rules again", len(names))

    def figures(self) -> Figures:
        planner = self._rewriter.planner
        answers = Counter("before" if first else "after" for first in planner.tools_first.values())
        knowledge = planner.knowledge
        return {"blocks": knowledge.figures(), "conversations": len(knowledge.conversations), "tools_position": answers}

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def _caller(headers: Mapping[str, str]) -> bytes:
    """A cookie counts only where there is no key, since it often changes."""
    get = headers.get
    key = f"{get(_AUTHORIZATION, '')}\n{get(_X_API_KEY, '')}\n{get(_API_KEY, '')}"
    return sha256((key if len(key) > 2 else get(hdrs.COOKIE, "")).encode(errors="surrogatepass")).digest()[:16]
