"""Shows a held request under the accepted rules and one more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from sors_proxy.apis import API_BY_PATH
from sors_proxy.insight.rendering import render
from sors_proxy.planner.moves.rules import ApplicationRules
from sors_proxy.planner.text.prompt import Destination
from sors_proxy.tune.anchors import block_in
from sors_proxy.tune.held import HeldRequest
from sors_proxy.tune.review import Proposed
from sors_proxy.tune.traffic import Setup, parse

_EARLIER = 40  # requests, whose order of documents a later one may repeat


def lay_out(requests: Sequence[HeldRequest], setup: Setup, rules: ApplicationRules) -> bytes:
    """The last request, as a Sors with only these rules forwards it."""
    rewriter = replace(setup, settings=replace(setup.settings, enable_auto_detect=False)).rewriter()
    rewriter.planner.rules = [rules]
    replayed = requests[-_EARLIER:] if rules.documents else requests[-1:]
    return [rewriter.rewrite(API_BY_PATH[request.url], request.body)[1] for request in replayed][-1]


def preview(requests: Sequence[HeldRequest], setup: Setup, one: Proposed, to: Destination) -> dict[str, Any]:
    """Of the last of an application's requests. Offsets count the code points of `text`."""
    request, forwarded = requests[-1], lay_out(requests, setup, one.rules(to))
    parsed = parse(setup.rewriter(), request)
    text = parsed.text(one.cut.rule.message, opens=True) if parsed else ""
    doubts = ((doubt, text == one.cut.text) for doubt in one.doubts(to))
    return {
        "url": request.url,
        "sent": msgspec.Raw(request.body),
        "forwarded": msgspec.Raw(forwarded),
        "request": request.number,
        "in": one.cut.rule.message,
        "text": text,
        "block": block_in(text, one.cut.rule.anchors),
        "sent_messages": [segment._asdict() for segment in render(request.body).segments],
        "messages": [segment._asdict() for segment in render(forwarded).segments],
        "note": one.note(to),
        "doubts": [{"words": doubt.words, "about": doubt.about if is_own else None} for doubt, is_own in doubts],
    }
