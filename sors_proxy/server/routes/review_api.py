"""The review's routes. They show prompts and change rules, so each needs the token."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from sors_proxy.apis import API_BY_PATH
from sors_proxy.errors import SorsError, ValidationError
from sors_proxy.planner.moves.rules import ApplicationRules, MoveRule, Rule
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.server.http.failures import Failure
from sors_proxy.server.routes.admin import check_token
from sors_proxy.server.routes.pipeline import Pipeline
from sors_proxy.server.routes.review import Review
from sors_proxy.tune.editing import rule_as_toml
from sors_proxy.tune.held import HeldRequest
from sors_proxy.tune.preview import lay_out, preview
from sors_proxy.tune.proposals import rule_id
from sors_proxy.tune.review import Proposed, Reviewed
from sors_proxy.verify.resending import try_out

Body = TypeVar("Body")
Action = Callable[[web.Request, Review], Awaitable[Any]]  # gives JSON, or a response of its own


class _Acceptance(msgspec.Struct):
    to: Destination | None = None


class _Selection(msgspec.Struct):
    request: int
    start: int
    end: int


class _Trial(msgspec.Struct):
    laid_out: bool
    key: str = ""  # the engine's, for this one call
    cache_salt: str = ""


def review_routes(pipeline: Pipeline) -> list[web.RouteDef]:
    async def proposals(request: web.Request, review: Review) -> Any:
        return _overview(await review.applications(), review, pipeline.planning.rule_counts.figures())

    async def answer(request: web.Request, review: Review) -> Any:
        """One a call, so that the page can show progress, and cancel by hanging up."""
        trial = msgspec.json.decode(await request.read(), type=_Trial)
        one, to = await cut_and_destination(request, review)
        requests = _requests(request, review, one)
        api, body = API_BY_PATH[requests[-1].url], requests[-1].body
        if trial.laid_out:
            body = await asyncio.to_thread(lay_out, requests, review.setup, one.rules(to))
        found = await try_out(pipeline.settings.vllm_backend, trial.key, api, body, trial.cache_salt)
        return found | {"cached_tokens": None} if pipeline.facts.hides_reuse else found

    return [
        web.get("/sors/proposals", guarded(pipeline, proposals)),
        web.get("/sors/proposals/{id}", guarded(pipeline, _preview)),
        web.get("/sors/proposals/{id}/saving", guarded(pipeline, _saving)),
        web.post("/sors/proposals/{id}", guarded(pipeline, _accept)),
        web.post("/sors/proposals/{id}/answer", guarded(pipeline, answer)),
        web.post("/sors/selections", guarded(pipeline, _select)),
        web.put("/sors/dismissed/{id}", guarded(pipeline, _dismiss)),
        web.delete("/sors/dismissed/{id}", guarded(pipeline, _dismiss)),
        web.delete("/sors/rules/{id}", guarded(pipeline, _remove)),
    ]


def guarded(pipeline: Pipeline, action: Action) -> Handler:
    async def handler(request: web.Request) -> web.StreamResponse:
        try:
            if pipeline.review is None:
                raise Failure(404, "review_off", pipeline.settings.why_no_review)
            check_token(request, pipeline.settings.admin_token)
            answer = await action(request, pipeline.review)
        except Failure as failure:
            return failure.response(request)
        except (ValidationError, msgspec.DecodeError) as error:
            return Failure(400, "invalid_request", str(error)).response(request)
        except SorsError as error:
            return Failure(500, "review_failed", str(error)).response(request)
        return answer if isinstance(answer, web.StreamResponse) else _json(answer)

    return handler


async def cut_and_destination(request: web.Request, review: Review) -> tuple[Proposed, Destination]:
    if (one := await review.cut(request.match_info["id"])) is None:
        raise Failure(404, "no_proposal", "There is no such proposal, or a rule has taken its text.")
    return one, msgspec.convert(request.query.get("to") or one.to, Destination)


def _json(answer: Any, status: int = 200) -> web.Response:
    body, headers = msgspec.json.encode(answer), {"Cache-Control": "no-store"}
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)


def _overview(applications: list[Reviewed], review: Review, counts: dict[str, Any]) -> dict[str, Any]:
    proposals = [(one, cuts) for one in applications for cuts in one.proposals]
    # An application's own order holds: a part of a block comes behind the proposal for all of it.
    proposals.sort(key=lambda pair: pair[0].proposed - pair[0].accepted)
    promised = {rules.name: review.promised.get(rules) for rules in review.setup.rules}
    return {
        "proposals": [{"application": one.name, "cuts": [_cut(cut) for cut in cuts]} for one, cuts in proposals],
        "gain": _gain(applications),
        "applications": [
            {
                "name": one.name,
                "requests": len(one.requests),
                "latest_request": one.requests[-1],
                "conversations": one.conversations,
                "gain": _gain([one]) | {"promised": promised.get(one.name)},
                "remarks": one.remarks,
            }
            for one in applications
        ],
        "rules": [
            _rule(rules, rule, [cuts[0] for _, cuts in proposals]) | counts.get(rule.name, {})
            for rules in review.setup.rules
            for rule in rules.rules
        ],
        "dismissed": sorted(review.dismissed),
    }


def _gain(applications: list[Reviewed]) -> dict[str, float]:
    direct = sum(one.direct for one in applications)
    costs = {name: sum(getattr(one, name) for one in applications) for name in ("accepted", "proposed")}
    return {name: round(direct / cost, 2) if cost else 1.0 for name, cost in costs.items()}


def _cut(one: Proposed) -> dict[str, Any]:
    return {
        "id": one.id,
        "to": one.to if one.is_move else None,
        "doubts": [doubt.words for doubt in one.doubts(one.to)],
        "note": one.note(one.to),
        "saving": {"with": one.gain, "without": one.gain_without},
        "opening": one.cut.text[slice(*one.cut.span)][:200],
        "size": one.cut.span[1] - one.cut.span[0],
        "requests": one.requests,
    }


def _rule(application: ApplicationRules, rule: Rule, proposals: list[Proposed]) -> dict[str, Any]:
    """What could replace it is a proposal for its application, or for a text that still has one of its anchors."""
    anchors = [anchor for anchor in (rule.anchors.start, rule.anchors.end) if len(anchor.strip()) > 4]
    fits = (p for p in proposals if p.application.name == application.name or any(a in p.cut.text for a in anchors))
    return {
        "id": rule_id(application.name, rule),
        "name": rule.name,
        "application": application.name,
        "to": rule.to if isinstance(rule, MoveRule) else None,
        "anchors": [rule.anchors.start, rule.anchors.end],
        "toml": rule_as_toml(application, rule),
        "replacement": next((one.id for one in fits), None),
    }


def _requests(request: web.Request, review: Review, one: Proposed) -> list[HeldRequest]:
    """The one that is asked for comes last."""
    wanted = (
        [msgspec.convert(request.query["request"], int, strict=False)] if "request" in request.query else one.requests
    )
    if not (requests := next(filter(None, map(review.requests_up_to, wanted)), None)):
        raise Failure(404, "no_request", "That request is no longer held.")
    return requests


async def _preview(request: web.Request, review: Review) -> Any:
    one, to = await cut_and_destination(request, review)
    return await asyncio.to_thread(preview, _requests(request, review, one), review.setup, one, to)


async def _saving(request: web.Request, review: Review) -> Any:
    return _cut(await review.weigh(*await cut_and_destination(request, review)))


async def _select(request: web.Request, review: Review) -> Any:
    selection = msgspec.json.decode(await request.read(), type=_Selection)
    return _cut(await review.select(selection.request, (selection.start, selection.end)))


async def _accept(request: web.Request, review: Review) -> Any:
    wanted = msgspec.json.decode(await request.read() or b"{}", type=_Acceptance).to
    one, to = await cut_and_destination(request, review)
    text = rule_as_toml(one.application, one.rule(wanted or to))
    try:
        review.accept(one, wanted or to)
    except SorsError as error:
        message = f"The rule does not apply: {error}. Add it to your rules file yourself."
        return _json({"error": {"message": message, "code": "rules_not_written"}, "toml": text}, 409)
    return {"id": one.id, "toml": text}


async def _dismiss(request: web.Request, review: Review) -> Any:
    name = request.match_info["id"]
    if request.method == "DELETE":
        review.dismissed.discard(name)
    else:
        review.dismissed.add((await cut_and_destination(request, review))[0].id)
    return {"id": name}


async def _remove(request: web.Request, review: Review) -> Any:
    name = request.match_info["id"]
    if all(rule_id(rules.name, rule) != name for rules in review.setup.rules for rule in rules.rules):
        raise Failure(404, "no_rule", "There is no such rule.")
    try:
        review.remove(name)
    except SorsError as error:
        raise Failure(409, "rules_not_written", f"The rule stays: {error}.") from None
    return {"id": name}
