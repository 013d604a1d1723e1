"""`sors analyze`: replay a log through the real planner, offline."""

import argparse
import io
import json
import os
import sys
from collections import Counter
from dataclasses import replace
from textwrap import fill
from typing import Any

from sors_proxy.cli import positive
from sors_proxy.cli.serve import load_settings
from sors_proxy.cli.terminal import Progress, printable
from sors_proxy.errors import ValidationError
from sors_proxy.insight.breakers import EXPLANATIONS, Breakers
from sors_proxy.insight.logs import Logged, Skipped, read_log
from sors_proxy.insight.rendering import as_text, render
from sors_proxy.insight.reuse import ReuseEstimate, shares
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

_BLOCKS = 250_000  # with its older half, a cache of some four to eight million tokens
_SKIPS_LISTED = 100
_LAYOUTS = {
    "as_sent": "as sent",
    "sors": "with Sors",
    "turn": "with DYNAMIC_PLACEMENT=turn",
    "documents": "with ENABLE_DOCUMENT_REORDER=true",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="JSON Lines, a JSON array or a batch file, plain or gzipped; - for standard input")
    parser.add_argument("--show", type=positive, metavar="N", help="print request N, counted from 1, before and after")
    parser.add_argument(
        "--top", type=positive, default=5, metavar="N", help="cache breakers to list; default: %(default)s"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


class Analysis:
    def __init__(self, settings: Settings) -> None:
        self.rewriter = Rewriter(settings, explain=True)
        self.estimate = ReuseEstimate(settings, _BLOCKS)
        self.breakers = Breakers(_BLOCKS)
        self.outcomes = Counter[str]()
        self.requests = self.skipped = 0
        self.skips: list[Skipped] = []

    def add(self, item: Logged | Skipped, measure: bool) -> dict[str, Any] | None:
        """Returns the request before and after, unless it was skipped."""
        if isinstance(item, Logged):
            try:
                sent = render(item.body)
            except ValueError as error:
                item = Skipped(item.line, f"not a request in valid UTF-8 JSON ({error})")
        if isinstance(item, Skipped):
            self.skipped += 1
            if self.skipped <= _SKIPS_LISTED:
                self.skips.append(item)
                print(f"line {item.line} skipped: {printable(item.cause)}", file=sys.stderr)
            return None
        self.requests += 1
        draft, forwarded = self.rewriter.rewrite(item.api, item.body)
        self.outcomes[draft.outcome] += 1
        if measure:
            self.breakers.observe(
                self.requests, sent, draft, self.estimate.observe(item.api, item.body, sent, forwarded)
            )
        return {"request": self.requests, "outcome": draft.outcome, "before": item.body, "after": forwarded}

    def report(self, top: int) -> dict[str, Any]:
        breakers = [
            {
                "text": breaker.text,
                "place": breaker.place,
                "example_request": breaker.request,
                "requests": breaker.requests,
                "estimated_chars_lost": breaker.cost,
                "estimated_chars_lost_with_sors": breaker.remaining,
                "reason": breaker.reason,
                "what_sors_did": EXPLANATIONS[breaker.reason][0],
                "what_you_could_change": breaker.advice or EXPLANATIONS[breaker.reason][1],
            }
            for breaker in self.breakers.top(top)
        ]
        return {
            "requests": self.requests,
            "prompt_chars": self.estimate.totals["as_sent.size"],
            "estimated_reuse": shares(self.estimate.totals),
            "outcomes": dict(self.outcomes.most_common()),
            "breakers": breakers,
            "skipped": self.skipped,
            "skipped_lines": [skip._asdict() for skip in self.skips],
        }


def run(args: argparse.Namespace) -> int:
    settings = load_settings(proxy_workers=1)
    if args.show is None:  # the optional moves have rows of their own
        settings = replace(settings, dynamic_placement="system", enable_document_reorder=False)
    analysis, progress, shown = Analysis(settings), Progress(), None
    with io.BufferedReader(io.FileIO(0 if args.file == "-" else args.file, closefd=args.file != "-"), 1 << 20) as file:
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        for item in read_log(file, settings.max_request_bytes):
            shown = analysis.add(item, measure=args.show is None)
            if analysis.requests == args.show:
                break
            if progress.is_due():
                progress.show(
                    f"{analysis.requests:,} requests" + (f", {file.tell() / size:.0%} of the file" if size else "")
                )
    progress.clear()
    if not analysis.requests:
        raise ValidationError(f"{'standard input' if args.file == '-' else args.file} holds no request")
    if args.show is None:
        report = analysis.report(args.top)
        print(json.dumps(report, indent=2) if args.json else _describe(report))
    elif shown is None or analysis.requests < args.show:
        raise ValidationError(f"there is no request {args.show}: the log holds {analysis.requests}")
    elif args.json:
        print(json.dumps(shown | {side: json.loads(shown[side]) for side in ("before", "after")}, indent=2))
    else:
        for title, side in (
            (f"Request {args.show} as sent", "before"),
            (f"As forwarded ({shown['outcome']})", "after"),
        ):
            print(f"===== {title} =====\n{printable(as_text(render(shown[side])))}\n")
    return 0


def _describe(report: dict[str, Any]) -> str:
    skipped = f"; {report['skipped']:,} skipped" if report["skipped"] else ""
    lines = [
        f"{report['requests']:,} requests, {report['prompt_chars']:,} prompt characters{skipped}",
        "",
        "Estimated share of the prompts that an engine can reuse",
        *(f"  {share:6.1%}  {_LAYOUTS[layout]}" for layout, share in report["estimated_reuse"].items()),
        "",
        "Outcomes: " + ", ".join(f"{outcome} {count:,}" for outcome, count in report["outcomes"].items()),
        "",
        "Top cache breakers, by estimated cost" if report["breakers"] else "No cache breaker was found.",
    ]
    for rank, b in enumerate(report["breakers"], 1):
        lost, left = (
            b[key] / report["prompt_chars"] for key in ("estimated_chars_lost", "estimated_chars_lost_with_sors")
        )
        facts = (
            f"Where:  {printable(b['place'])}, in {b['requests']:,} requests (--show {b['example_request']})",
            f"Cost:   about {lost:.1%} of all prompt text as sent, {left:.1%} with Sors",
            f"Sors:   {b['what_sors_did']} ({b['reason']})",
            f"You:    {b['what_you_could_change']}",
        )
        lines += [
            "",
            f"{rank}. {printable(b['text'])}",
            *(fill(f, 110, initial_indent="   ", subsequent_indent=" " * 11) for f in facts),
        ]
    return "\n".join(lines)
