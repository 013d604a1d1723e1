"""`sors verify`: which moves are safe for this model."""

import argparse
import asyncio
import json
from pathlib import Path

import aiohttp
import orjson

from sors_proxy.cli import positive
from sors_proxy.cli.terminal import Progress, printable
from sors_proxy.client import add_engine_options, fetch_json, first_model, session
from sors_proxy.errors import SorsError
from sors_proxy.settings import Settings
from sors_proxy.verify.tasks import Question, generate, read_squad
from sors_proxy.verify.trials import Move, Request, Trial, moves, trials
from sors_proxy.verify.verdicts import LEAST_ACCURACY, LEAST_QUESTIONS, MARGIN, Pair, Result, judge


def configure(parser: argparse.ArgumentParser) -> None:
    names = [move.name for move in moves()]
    parser.add_argument("--backend", required=True, metavar="URL", help="the engine itself, not Sors")
    add_engine_options(parser)
    parser.add_argument("--data", type=Path, metavar="FILE", help="a SQuAD-format file; default: generated tasks")
    parser.add_argument("--questions", type=positive, default=400, metavar="N", help="default: %(default)s")
    parser.add_argument("--moves", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--max-tokens", type=positive, default=32, metavar="N", help="raise it for a reasoning model")
    parser.add_argument("--concurrency", type=positive, default=4, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    model, results, failures = asyncio.run(_measure(args))
    if args.json:
        report = {name: result._asdict() | {"error": failures.get(name)} for name, result in results.items()}
        print(json.dumps({"model": model, "margin": MARGIN, "moves": report}, indent=2))
    else:
        _print(model, results, failures)
    return 1 if failures else 0


async def _measure(args: argparse.Namespace) -> tuple[str, dict[str, Result], dict[str, str]]:
    backend = Settings(vllm_backend=args.backend).vllm_backend
    passages = read_squad(args.data, args.questions, args.seed) if args.data else generate(args.questions, args.seed)
    results, failures = {}, {}
    async with session(args.api_key) as client:
        model = args.model or await first_model(client, backend)
        examiner = _Examiner(client, backend, {"model": model, "temperature": 0, "max_tokens": args.max_tokens})
        for move in (move for move in moves() if move.name in args.moves):
            try:
                results[move.name] = judge(await examiner.examine(move, list(trials(move, passages)), args.concurrency))
            except SorsError as error:  # many engines refuse tools unless a flag enables them
                results[move.name], failures[move.name] = judge([]), str(error)
    return model, results, failures


class _Examiner:
    def __init__(self, client: aiohttp.ClientSession, backend: str, options: Request) -> None:
        self._client, self._url, self._options = client, f"{backend}/v1/chat/completions", options
        self._marks: dict[bytes, bool] = {}

    async def examine(self, move: Move, cases: list[Trial], concurrency: int) -> list[Pair]:
        # One layout of one passage at a time, so that the engine's own cache shortens the run.
        asks = [
            (c.passage, side, request, c.question)
            for c in cases
            for side, request in enumerate((c.as_sent, c.laid_out))
        ]
        queue = iter(enumerate(sorted(asks, key=lambda ask: ask[:2])))
        progress = Progress()

        async def work() -> None:
            for done, (_, _, request, question) in queue:
                progress.show(f"{move.name}: {done} of {len(asks)} answers")
                await self._mark(request, question)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(concurrency):
                    workers.create_task(work())
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            progress.clear()
        return [
            Pair(c.passage, self._marks[orjson.dumps(c.as_sent)], self._marks[orjson.dumps(c.laid_out)]) for c in cases
        ]

    async def _mark(self, request: Request, question: Question) -> None:
        key = orjson.dumps(request)
        if key not in self._marks:
            no_more_calls = {"tool_choice": "none"} if "tools" in request else {}
            reply = await fetch_json(self._client, self._url, request | self._options | no_more_calls)
            try:
                self._marks[key] = question.is_answered_by(reply["choices"][0]["message"]["content"] or "")
            except (LookupError, TypeError):
                raise SorsError(f"{self._url} did not answer with a chat completion") from None


def _print(model: str, results: dict[str, Result], failures: dict[str, str]) -> None:
    print(f"Right answers of {printable(model)}, as sent and as Sors lays the prompt out\n")
    print(f"{'':40} {'questions':>9} {'as sent':>8} {'laid out':>9}  {'change, 95% interval':24} verdict")
    for move in (move for move in moves() if move.name in results):
        r = results[move.name]
        if move.name in failures:
            print(f"{move.setting:40} not run: {printable(failures[move.name])}")
            continue
        change = f"{100 * (r.laid_out - r.as_sent):+.1f} ({100 * r.low:+.1f} to {100 * r.high:+.1f})"
        print(f"{move.setting:40} {r.questions:9} {r.as_sent:8.1%} {r.laid_out:9.1%}  {change:24} {r.verdict}")
    print(
        f'\n"Safe" means that a loss of {100 * MARGIN:g} points or more is ruled out on these tasks, over at least '
        f"{LEAST_QUESTIONS} questions\nof which the model gets {LEAST_ACCURACY:.0%} or more right. "
        "More --questions narrow the interval."
    )
