"""Sors' own pages: health, stats, metrics and the dashboard."""

import asyncio
import time
from collections.abc import Callable
from functools import reduce
from importlib.resources import files

import orjson
from aiohttp import web
from multidict import CIMultiDict

from sors_proxy import __version__
from sors_proxy.cache.stores import Store, StoreUnavailable
from sors_proxy.insight.applications import Counts
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.server.http.failures import Failure
from sors_proxy.server.observe import metrics, reports
from sors_proxy.server.observe.metrics import Figures
from sors_proxy.server.observe.peers import Peers
from sors_proxy.server.routes.overview import overview
from sors_proxy.server.routes.pipeline import Pipeline

_HEALTH_TIMEOUT = 4.0  # SGLang takes over a second to answer
_LONG_SILENCE = 15.0  # seconds
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-cache",
}


def json_response(data: object, status: int = 200) -> web.Response:
    body = orjson.dumps(data, option=orjson.OPT_NON_STR_KEYS)
    return web.Response(
        status=status, body=body, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


async def cache_usage(store: Store) -> Figures:
    limits = {"capacity": store.config.capacity, "max_bytes": store.config.max_bytes, "ttl": store.config.ttl}
    try:
        entries, size = await store.usage()
    except StoreUnavailable:
        return {"available": False, **limits}
    return {"available": True, "entries": entries, "bytes": size, **limits}


class Status:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._settings = pipeline, pipeline.settings
        self.peers: Peers | None = None
        self.redis_is_up: Callable[[], bool] | None = None
        self._rules = self._rules_by_name()
        self._before_rules: dict[str, Counts] = {}  # by application: its counts when its rules last changed

    def routes(self) -> list[web.RouteDef]:
        measured = {"/metrics": self._prometheus, "/metrics/json": self._json}
        page = {"/sors/": _page, r"/sors/page/{name:[a-z]+\.(css|js)}": _page, "/sors": _to_dashboard}
        off = {} if self._settings.enable_metrics else measured | ({} if self._pipeline.review else page)
        return [
            web.get("/health", self._health),
            web.get("/sors/live", self._live),
            web.get("/stats", self._stats),
            *(web.get(path, _metrics_are_off if path in off else to) for path, to in (measured | page).items()),
        ]

    def mark_time(self) -> None:
        sampler = self._pipeline.planning.sampler
        self._pipeline.meter.mark_timeline(sampler.totals if sampler else {})
        if sampler and (rules := self._rules_by_name()) != self._rules:
            for name, row in sampler.figures().items():
                if rules.get(name) != self._rules.get(name):
                    self._before_rules[name] = row["total"]
            self._rules = rules

    def _rules_by_name(self) -> dict[str, ApplicationRules]:
        return {rules.name: rules for rules in self._pipeline.planning.rewriter.planner.rules}

    def counters(self) -> Figures:
        pipeline, planning, sampler = self._pipeline, self._pipeline.planning, self._pipeline.planning.sampler
        self.mark_time()
        would = {str(outcome): count for outcome, count in planning.dry_run_outcomes.items()}
        return pipeline.meter.figures() | {
            "estimate": {name: round(amount) for name, amount in sampler.totals.items()} if sampler else {},
            "applications": sampler.figures() if sampler else {},
            "before_rules": self._before_rules,
            "dry_run": would,
            "rules": planning.rule_counts.figures(),
        }

    async def gauges(self) -> Figures:
        """Somebody is reading, so the estimate catches up first."""
        if (sampler := self._pipeline.planning.sampler) is not None:
            await sampler.catch_up()
        running, sweeps = self._pipeline.exchanges.running, _LONG_SILENCE / self._pipeline.exchanges.interval
        waiting = sum(one.api is not None and not one.awaits_body and one.idle > sweeps for one in running)
        return {"in_flight": len(running), "kept_waiting": waiting, "tasks": len(asyncio.all_tasks()), "workers": 1}

    async def _figures(self) -> Figures:
        pipeline = self._pipeline
        gauges, others = await asyncio.gather(self.gauges(), self._other_workers())
        figures: Figures = reduce(metrics.add, others, self.counters() | gauges)
        figures["engine"] = pipeline.facts.kind
        # Workers share what they learn, and the cache, so one worker's view of those is the whole.
        figures |= pipeline.planning.figures()
        figures |= overview(figures, self._settings, time.time())
        figures["cache"] = await cache_usage(pipeline.cache.store) if pipeline.cache else None
        return figures

    async def _other_workers(self) -> list[Figures]:
        return await self.peers.others() if self.peers else []

    async def _live(self, request: web.Request) -> web.Response:
        return json_response({"status": "ok", "version": __version__})

    async def _health(self, request: web.Request) -> web.Response:
        pipeline = self._pipeline
        draining = pipeline.exchanges.draining
        engine = await self._engine_health()
        status = "draining" if draining else "ok" if engine["status"] == "ok" else "backend_down"
        report = {
            "status": status,
            "proxy": {"status": "draining" if draining else "ok", "version": __version__},
            "backend": engine,
        }
        if self.redis_is_up is not None:
            report["redis"] = {"status": "ok" if self.redis_is_up() else "down"}
        return json_response(report, 200 if status == "ok" else 503)

    async def _engine_health(self) -> Figures:
        try:
            async with asyncio.timeout(_HEALTH_TIMEOUT):
                # Not every compatible server has these routes, but one that says so is up.
                status = await self._probe("/health")
                # sglang-router is healthy with no worker at all.
                if status < 500 and await self._probe("/readiness") == 503:
                    return {"status": "down", "http_status": 503, "error": "Its /readiness says that it is not ready."}
        except (Failure, TimeoutError) as error:
            return {"status": "down", "error": str(error) or f"No answer within {_HEALTH_TIMEOUT:g} seconds."}
        return {"status": "ok" if status < 500 else "down", "http_status": status}

    async def _probe(self, path: str) -> int:
        engine = self._pipeline.engine
        answer = await engine.send("GET", engine.url(path, ""), CIMultiDict(), None)
        answer.release()
        return answer.status

    async def _stats(self, request: web.Request) -> web.Response:
        return json_response(reports.stats(await self._figures(), self._settings))

    async def _json(self, request: web.Request) -> web.Response:
        return json_response(reports.as_json(await self._figures(), self._settings))

    async def _prometheus(self, request: web.Request) -> web.Response:
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        body = generate_latest(reports.Collector(await self._figures()))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def _metrics_are_off(request: web.Request) -> web.Response:
    return Failure(404, "metrics_disabled", "Metrics are off: ENABLE_METRICS is false.").response(request)


async def _to_dashboard(request: web.Request) -> web.Response:
    raise web.HTTPFound("sors/")


async def _page(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    if not (file := files("sors_proxy.server.routes") / "page" / name).is_file():
        return Failure(404, "not_found", "Sors has no such route.").response(request)
    media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
    return web.Response(body=file.read_bytes(), content_type=media_type, charset="utf-8", headers=_PAGE_HEADERS)
