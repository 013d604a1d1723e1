"""`sors verify`: which moves are safe for this model."""

import argparse
import asyncio
import json
from pathlib import Path

import aiohttp
import orjson

from sors_proxy.cli import positive, verify_log
from sors_proxy.cli.serve import load_settings
from sors_proxy.cli.terminal import printable
from sors_proxy.cli.workers import work_through
from sors_proxy.client import add_engine_options, fetch_json, first_model, session
from sors_proxy.errors import ConfigurationError, SorsError
from sors_proxy.settings import Settings
from sors_proxy.verify.resending import Request
from sors_proxy.verify.tasks import Question, generate, read_squad
from sors_proxy.verify.trials import Move, Trial, moves, trials
from sors_proxy.verify.verdicts import LEAST_ACCURACY, LEAST_QUESTIONS, MARGIN, Pair, Result, in_points, judge

# The options that belong to one of the two checks, or whose default differs between them.
_TASK_DEFAULTS = {"data": None, "questions": 400, "moves": [move.name for move in moves()], "max_tokens": 32}
_LOG_DEFAULTS = {"requests": 100, "show": 5, "max_tokens": 256}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="URL", help="the engine itself, not Sors; default: $VLLM_BACKEND")
    add_engine_options(parser, default_model="the log's, or the first that the engine lists")
    parser.add_argument(
        "--max-tokens", type=positive, metavar="N", help="default: 32, with --log 256; raise it for a reasoning model"
    )
    parser.add_argument("--concurrency", type=positive, default=4, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="print JSON")
    own = parser.add_argument_group("on your own requests, with your settings and RULES_FILE")
    own.add_argument("--log", metavar="LOG", help="what sors analyze reads; - for standard input")
    own.add_argument("--requests", type=positive, metavar="N", help="to draw, each sent three times; default: 100")
    own.add_argument("--show", type=positive, metavar="N", help="differing pairs to print; default: 5")
    tasks = parser.add_argument_group("without --log, on questions with known answers")
    tasks.add_argument("--data", type=Path, metavar="FILE", help="a SQuAD-format file; default: generated tasks")
    tasks.add_argument("--questions", type=positive, metavar="N", help="default: 400")
    tasks.add_argument("--moves", nargs="+", choices=[move.name for move in moves()], help="default: all")


def run(args: argparse.Namespace) -> int:
    has_log = args.log is not None
    defaults: dict[str, object] = dict(_LOG_DEFAULTS if has_log else _TASK_DEFAULTS)
    for name in _TASK_DEFAULTS | _LOG_DEFAULTS:
        if getattr(args, name) is None:
            setattr(args, name, defaults.get(name))
        elif name not in defaults:
            raise ConfigurationError(f"--{name} {'does not go with' if has_log else 'needs'} --log")
    if has_log:
        backend = {"vllm_backend": args.backend} if args.backend else {}
        return verify_log.run(args, load_settings(proxy_workers=1, **backend))
    model, results, failures = asyncio.run(_measure(args))
    if args.json:
        report = {name: result._asdict() | {"error": failures.get(name)} for name, result in results.items()}
        print(json.dumps({"model": model, "margin": MARGIN, "moves": report}, indent=2))
    else:
        _print(model, results, failures)
    return 1 if failures else 0


async def _measure(args: argparse.Namespace) -> tuple[str, dict[str, Result], dict[str, str]]:
    backend = (Settings(vllm_backend=args.backend) if args.backend else load_settings()).vllm_backend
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
        asks.sort(key=lambda ask: ask[:2])
        await work_through(asks, lambda ask: self._mark(*ask[2:]), concurrency, f"{move.name}: ")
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
        change = in_points(r.laid_out - r.as_sent, r.low, r.high)
        print(f"{move.setting:40} {r.questions:9} {r.as_sent:8.1%} {r.laid_out:9.1%}  {change:24} {r.verdict}")
    print(
        f'\n"Safe" means that a loss of {100 * MARGIN:g} points or more is ruled out on these tasks, over at least '
        f"{LEAST_QUESTIONS} questions\nof which the model gets {LEAST_ACCURACY:.0%} or more right. "
        "More --questions narrow the interval."
    )
