"""`sors verify --log`: whether the rules and settings change a model's answers on the user's own requests."""

import argparse
import asyncio
import json
from itertools import zip_longest
from shutil import get_terminal_size
from textwrap import wrap

from sors_proxy.cli.log_file import LogFile
from sors_proxy.cli.terminal import printable
from sors_proxy.cli.workers import work_through
from sors_proxy.client import first_model, session
from sors_proxy.errors import SorsError
from sors_proxy.rewriter import Rewriter
from sors_proxy.server.http.engine import Engine
from sors_proxy.server.http.engine_facts import EngineFacts, ModelUse
from sors_proxy.settings import Settings
from sors_proxy.verify.cases import Case, Sample
from sors_proxy.verify.differences import Answered, compare, differing
from sors_proxy.verify.resending import for_resending, resend
from sors_proxy.verify.verdicts import LEAST_QUESTIONS, MARGIN, in_points

_VERSIONS = ("as_sent", "control", "laid_out")
_ROWS = {"tool_call": "the tool call", "answer": "the answer's text"}
_LINES_SHOWN = 12


def run(args: argparse.Namespace, settings: Settings) -> int:
    sample, answers = asyncio.run(_measure(args, settings))
    refusals = [one.as_sent.refusal for one in answers if one.as_sent.refusal]
    if answers and len(refusals) == len(answers):
        raise SorsError(f"the engine refused every request as sent: {printable(refusals[0])}")
    evidence = [one for one in answers if one.is_evidence]
    left_out = {
        "held_by_engine": sample.held_by_engine,
        "refused": len(refusals),
        "empty": len(answers) - len(evidence) - len(refusals),
    }
    if args.json:
        pairs = [
            {"request": one.request} | {version: getattr(one, version)._asdict() for version in _VERSIONS}
            for one in differing(evidence)
        ]
        report = {
            "requests": sample.outcomes.total(),
            "changed": sample.changed,
            "sampled": len(answers),
            "left_out": left_out,
            "differences": {kind: row._asdict() for kind, row in compare(evidence).items()},
            "pairs": pairs,
        }
        print(json.dumps(report, indent=2))
        return 0
    print(f"Sors changes {sample.changed:,} of the {sample.outcomes.total():,} requests in the log.")
    if not sample.changed:
        print("So it changes no answer. The review, or `sors tune`, proposes rules.")
    causes = {
        "held_by_engine": "continue a conversation that the engine holds, and are not sent",
        "refused": f"were refused as sent, and do not count. The first: {printable(''.join(refusals[:1]))}",
        "empty": "got only empty replies, and do not count. A reasoning model needs a higher --max-tokens",
    }
    for cause, count in left_out.items():
        if count:
            print(f"{count:,} {causes[cause]}.")
    if evidence:
        _print_table(evidence)
        _print_pairs(differing(evidence), args.show)
    return 0


async def _measure(args: argparse.Namespace, settings: Settings) -> tuple[Sample, list[Answered]]:
    sample = await _draw(args, settings)
    cases, replies = sample.cases(), {}
    async with session(args.api_key) as client:

        async def ask(job: tuple[str, Case]) -> None:
            version, case = job
            request = for_resending(case.api, getattr(case, version), args.max_tokens)
            request["model"] = args.model or request.get("model") or await first_model(client, settings.vllm_backend)
            replies[version, case.number] = (await resend(client, settings.vllm_backend, case.api, request)).reply

        # One version at a time, in the log's order, so that the engine's own cache shortens the run.
        await work_through([(version, case) for version in _VERSIONS for case in cases], ask, args.concurrency)
    return sample, [
        Answered(case.number, case.conversation, **{version: replies[version, case.number] for version in _VERSIONS})
        for case in cases
    ]


async def _draw(args: argparse.Namespace, settings: Settings) -> Sample:
    """Every request goes through the planner, so that it learns as the proxy would have."""
    rewriter, sample = Rewriter(settings), Sample(args.requests, args.seed)
    engine, tools_first = Engine(settings.vllm_backend), rewriter.planner.tools_first
    facts = EngineFacts(engine, rewriter.reader, tools_first if settings.tools_position == "auto" else None)
    credentials = {"Authorization": f"Bearer {args.api_key}"} if args.api_key else {}
    asked: set[tuple[str, bool]] = set()
    try:
        await facts.ask(None, credentials)
        for item in LogFile(args.log, settings.max_request_bytes):
            draft, forwarded = rewriter.rewrite(item.api, item.body)
            sample.offer(item, draft, forwarded)
            if (use := ModelUse.of(draft.parsed)) and (use.model, use.has_tools) not in asked:
                asked.add((use.model, use.has_tools))
                await facts.ask(use._replace(served_as=args.model), credentials)
    finally:
        await engine.close()
    return sample


def _print_table(answers: list[Answered]) -> None:
    print(f"\nHow often the reply differs from the one to the request as sent, over {len(answers):,} of them\n")
    print(f"{'':18} {'requests':>8} {'laid out':>12} {'white space':>12}  {'gap, 95% interval':25} verdict")
    for kind, row in compare(answers).items():
        if row.requests:
            shares = (f"{f'{count} ({count / row.requests:.0%})':>12}" for count in (row.laid_out, row.control))
            gap = in_points((row.laid_out - row.control) / row.requests, row.low, row.high)
            print(f"{_ROWS[kind]:18} {row.requests:8}", *shares, f" {gap:25} {row.verdict}")
    print(
        '\nAny change shifts some replies: "white space" is the same request with one more blank line or space.\n'
        f'"Like white space" rules out a gap of {100 * MARGIN:g} points, and needs {LEAST_QUESTIONS} requests or more. '
        "A different reply need not be a worse one."
    )


def _print_pairs(pairs: list[Answered], most: int) -> None:
    width = max(20, (get_terminal_size((120, 0)).columns - 5) // 2)
    for one in pairs[:most]:
        control = "changed it too" if one.differs(one.control) else "did not change it"
        print(f"\nRequest {one.request}: white space {control}")
        columns = _columns(printable(str(one.as_sent)), printable(str(one.laid_out)), width)
        for left, right in [("AS SENT", "LAID OUT"), *zip_longest(*columns, fillvalue="")]:
            print(f"  {left:{width}} | {right}".rstrip())
    if len(pairs) > most:
        print(f"\n{len(pairs) - most:,} more differ: raise --show, or use --json.")


def _columns(left: str, right: str, width: int) -> list[list[str]]:
    """Long replies are shown from just before the line where they part."""
    columns = [[line for part in text.splitlines() for line in wrap(part, width)] for text in (left, right)]
    parting = next((n for n, (a, b) in enumerate(zip_longest(*columns)) if a != b), 0)
    start = max(0, parting - 2) if max(map(len, columns)) > _LINES_SHOWN else 0
    end = start + _LINES_SHOWN
    return [["..."] * (start > 0) + lines[start:end] + ["..."] * (len(lines) > end) for lines in columns]
