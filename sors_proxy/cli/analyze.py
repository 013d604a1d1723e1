"""`sors analyze`: replay a log through the real planner, offline."""

import argparse
import gc
import json
from collections.abc import Iterator
from textwrap import fill
from typing import Any

from sors_proxy.cli import positive
from sors_proxy.cli.log_file import LogFile
from sors_proxy.cli.serve import load_settings
from sors_proxy.cli.terminal import printable
from sors_proxy.errors import ValidationError
from sors_proxy.insight.advice import IN_WORDS
from sors_proxy.insight.analysis import Analysis
from sors_proxy.insight.rendering import as_text, render
from sors_proxy.rewriter import Rewriter
from sors_proxy.settings import Settings

_WORDS = {"as_sent": "as sent", "sors": "with Sors, under your settings", "tune": "with the proposals of sors tune"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="JSON Lines, a JSON array or a batch file, plain or gzipped; - for standard input")
    parser.add_argument("--show", type=positive, metavar="N", help="print request N, counted from 1, before and after")
    parser.add_argument(
        "--top", type=positive, default=5, metavar="N", help="cache breakers to list; default: %(default)s"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    settings = load_settings(proxy_workers=1)
    log = LogFile(args.file, settings.max_request_bytes)
    if args.show is not None:
        print(_show(log, settings, args.show, args.json))
        return 0
    analysis, thresholds = Analysis(settings), gc.get_threshold()
    gc.set_threshold(200_000)  # each collection would walk the models' large tables, and find next to nothing
    try:
        for request in log:
            try:
                analysis.add(request)
            except ValueError as error:
                log.reject(request, f"not a request in valid UTF-8 JSON ({error})")
    finally:
        gc.set_threshold(*thresholds)
    report = analysis.report(args.top) | {"skipped": log.skipped, "skipped_lines": [s._asdict() for s in log.skips]}
    print(json.dumps(report, indent=2) if args.json else "\n".join(_describe(report)))
    return 0


def _show(log: LogFile, settings: Settings, wanted: int, as_json: bool) -> str:
    rewriter = Rewriter(settings)
    for request in log:
        try:
            sent, number = render(request.body), log.requests
        except ValueError as error:
            log.reject(request, f"not a request in valid UTF-8 JSON ({error})")
            continue
        draft, forwarded = rewriter.rewrite(request.api, request.body)
        if number == wanted and as_json:
            sides = {"before": json.loads(request.body), "after": json.loads(forwarded)}
            return json.dumps({"request": number, "outcome": draft.outcome, **sides}, indent=2)
        if number == wanted:
            titled = ((f"Request {number} as sent", sent), (f"As forwarded ({draft.outcome})", render(forwarded)))
            return "\n".join(f"===== {title} =====\n{printable(as_text(prompt))}\n" for title, prompt in titled)
    raise ValidationError(f"there is no request {wanted}: the log holds {log.requests}")


def _describe(report: dict[str, Any]) -> Iterator[str]:
    skipped = f"; {report['skipped']:,} skipped" if report["skipped"] else ""
    yield f"{report['requests']:,} requests, {report['prompt_chars']:,} prompt characters{skipped}"
    yield (
        "Estimated share of the prompts that an engine can reuse, and times less prefill than going direct,\n"
        f"for a chat template that prints tools {report['tools_position']} the system text (TOOLS_POSITION)."
    )
    if len(report["applications"]) > 1:
        yield "\nAll applications"
        yield from _layouts(report)
    for application in report["applications"]:
        yield f"\n{printable(application['name'])}: {application['requests']:,} requests"
        yield from _layouts(application)
        outcomes = (f"{IN_WORDS[outcome]} ({count:,})" for outcome, count in application["outcomes"].items())
        yield from _facts(Sors=". ".join(outcomes) + ".", Next=application["next_step"])
    yield "\nTop cache breakers, by estimated cost" if report["breakers"] else "\nNo cache breaker was found."
    for rank, b in enumerate(report["breakers"], 1):
        lost, left = (
            b[key] / report["prompt_chars"] for key in ("estimated_chars_lost", "estimated_chars_lost_with_sors")
        )
        whose = f" of {b['application']}" if len(report["applications"]) > 1 else ""
        yield f"\n{rank}. {' '.join(printable(b['text']).split())}"
        yield from _facts(
            Where=printable(f"{b['place']}, in {b['requests']:,} requests{whose} (--show {b['example_request']})"),
            Cost=f"about {lost:.1%} of all prompt text as sent, {left:.1%} with Sors",
            Sors=f"{b['what_sors_did']} ({b['reason']})",
            You=b["what_you_could_change"],
        )


def _layouts(figures: dict[str, Any]) -> Iterator[str]:
    for layout, share in figures["estimated_reuse"].items():
        noted = "  <- COSTS MORE than going direct" if layout in figures["costs_more_than_direct"] else ""
        yield f"   {share:6.1%} {figures['times_less_prefill'][layout]:6.2f}x  {_WORDS[layout]}{noted}"


def _facts(**facts: str) -> Iterator[str]:
    for label, text in facts.items():
        yield fill(text, 110, initial_indent=f"   {label + ':':8}", subsequent_indent=" " * 11, break_on_hyphens=False)
