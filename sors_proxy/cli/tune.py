"""`sors tune`: propose rules from traffic, and write those that the operator accepts."""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path

from sors_proxy.cli.log_file import LogFile
from sors_proxy.cli.serve import load_settings
from sors_proxy.cli.terminal import printable
from sors_proxy.errors import SorsError, ValidationError
from sors_proxy.planner.text.strings import WALL
from sors_proxy.rules_file import read_rules
from sors_proxy.tune.editing import add_rule, edit_file
from sors_proxy.tune.held import Collector
from sors_proxy.tune.proposals import Proposer
from sors_proxy.tune.review import PLACES, Proposed, proposed, proposers_for, review
from sors_proxy.tune.traffic import Setup, applications_in

_LINES_SHOWN, _WIDTH = 4, 108


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("log", nargs="?", metavar="LOG", help="as for sors analyze; - for standard input, with --yes")
    source.add_argument(
        "--backend", metavar="URL", help="with no log: be a proxy to this engine, and watch its traffic"
    )
    parser.add_argument("--port", help="of that proxy; default: PROXY_PORT")
    parser.add_argument("--yes", action="store_true", help="of each proposal, accept the first cut that has no doubt")
    parser.add_argument("--output", type=Path, metavar="FILE", help="rules that it holds are kept; default: sors.toml")


def run(args: argparse.Namespace) -> int:
    flags = {"vllm_backend": args.backend, "proxy_port": args.port}
    settings = load_settings(proxy_workers=1, rules_file="none", **{name: one for name, one in flags.items() if one})
    output = (args.output or Path("sors.toml")).expanduser()
    setup = Setup(settings, read_rules(output) if output.exists() else ())
    if not output.parent.is_dir():
        raise SorsError(f"cannot write {output}: there is no folder {output.parent}")
    if args.log == "-" and not args.yes:
        raise ValidationError("standard input cannot hold both the log and your answers: name a file, or add --yes")
    collector = Collector(setup.rewriter())
    if args.log is None:
        from sors_proxy.cli.watch import watch

        asyncio.run(watch(settings, collector, until_enough=args.yes))
    else:
        log = LogFile(args.log, settings.max_request_bytes)
        for item in log:
            collector.add(item.api, item.body)
        print(f"Read {log.requests:,} requests.")
    if not (applications := applications_in(collector.held.all(), setup)):
        raise ValidationError("there is no request whose prompt Sors could lay out")

    accepted: list[Proposed] = []
    for number, proposer in enumerate(proposers_for(applications, setup.rules), 1):
        if len(proposer.application.requests) > 1 or number == 1:
            accepted += _review(number, proposer, args.yes)
    if lone := sum(len(one.requests) == 1 for one in applications[1:]):
        print(f"\n{lone:,} other requests have too little in common to tell.")
    if output.exists() and not accepted:
        print(f"\n{output} stays as it is.")
    elif (
        not output.exists() or args.yes or _ask(f"\nAdd these rules to {output}? What it holds is kept.", "Y/n") == "y"
    ):
        _write(output, accepted, args.log)
    return 0


def _review(number: int, proposer: Proposer, without_asking: bool) -> list[Proposed]:
    application, before = proposer.application, proposer.rules
    _say(f"\n=== {number}. {application.name}: {len(application.requests):,} requests ===")
    _say(_excerpt(application.leads[0][:300], 1, "    "))
    refused, accepted = set[str](), list[Proposed]()
    if without_asking:
        # Moves pay only together, so those with a doubt are left out before the others are weighed.
        refused = {proposer.id_of(cut) for change in proposer.changes for cut in change.cuts if cut.objections}
        for cuts in review(proposer).proposals:
            if all(one.doubts(one.to) for one in cuts):
                _say(f"{_present(cuts[0])}\n  Left out. Run without --yes to judge it yourself.")
    while offers := proposer.proposals(refused, may_dare=not without_asking)[0]:
        cuts = [proposed(proposer, offer) for offer in offers[0]]
        if (one := _first_without_doubt(cuts) if without_asking else _ask_about(cuts)) is None:
            refused.update(one.id for one in cuts)
        else:
            accepted.append(one)
            proposer.rules = one.rules(one.to)
    outcome, now = review(proposer, refused), application.cost(before)
    if accepted and outcome.accepted >= min(now, outcome.direct):
        _say(f"\n{len(accepted)} that you accepted paid only together with one that is refused, and are left out.")
        return []
    if accepted:
        gain, without = outcome.direct / outcome.accepted, outcome.direct / now
        _say(
            f"\nWith these rules: {gain:.2f}x less prefill than going direct. Without them, Sors gives {without:.2f}x."
        )
    _say("\n".join(outcome.remarks))
    return accepted


def _first_without_doubt(cuts: Sequence[Proposed]) -> Proposed | None:
    one = next((one for one in cuts if not one.doubts(one.to)), None)
    if one is not None:
        _say(f"{_present(one)}\n  Accepted.")
    return one


def _ask_about(cuts: Sequence[Proposed]) -> Proposed | None:
    index = 0
    while True:
        one = cuts[index % len(cuts)]
        _say(_present(one))
        others = f" This is cut {index % len(cuts) + 1} of {len(cuts)}; c shows another." if len(cuts) > 1 else ""
        answer = _ask(f" {others} Accept?", ("y/N" if one.doubts(one.to) else "Y/n") + "/c" * bool(others))
        if answer != "c":
            return one if answer == "y" else None
        index += 1


def _ask(question: str, options: str) -> str:
    """The option in capitals is the default."""
    default = next(option for option in options if option.isupper()).lower()
    while True:
        try:
            answer = input(f"{question} [{options}] ").strip().lower() or default
        except EOFError:
            raise SorsError(
                "the input ended before the review did, so nothing was written; --yes needs no answers"
            ) from None
        if answer in ("yes", "no", *options.lower().split("/")):
            return answer[0]


def _write(output: Path, accepted: Sequence[Proposed], log: str | None) -> None:
    def with_all(text: str) -> str:
        for one in accepted:
            text = add_rule(text, one.application, one.rule(one.to), one.place)
        return text

    edit_file(output, with_all)
    count = sum(len(application.rules) for application in read_rules(output))
    print(f"\nWrote {output}, with {count} rule{'s' * (count != 1)}.")
    sors = "sors" if output == Path("sors.toml") else f"RULES_FILE={output} sors"
    if count and log not in (None, "-"):
        print(f"  Check the answers:  {sors} verify --backend URL --log {log}")
    if count:
        print(f"  Use them:           {sors}")


def _say(text: str) -> None:
    print(printable(text), flush=True)


def _present(one: Proposed) -> str:
    text, (start, end) = one.cut.text, one.cut.span
    ahead = text[:start].rpartition(WALL)[2]
    place = f"line {ahead.count(chr(10)) + 1} of the {one.cut.rule.message} text"
    moving, reordering = f"Move from {place} to {PLACES[one.to]}:", f"Reorder the documents at {place}, as sent before:"
    before = "\n".join(ahead.rstrip()[-8 * _WIDTH :].split("\n")[-2:])
    after = "\n".join(text[end:].partition(WALL)[0].lstrip()[: 8 * _WIDTH].split("\n")[:2])
    return "\n".join([
        f"\n{moving if one.is_move else reordering}",
        _excerpt(before or "(the start of the message)", 2, "      "),
        _excerpt(text[start:end], _LINES_SHOWN, "    > "),
        _excerpt(after or "(the end of the message)", 2, "      "),
        f"  On replay, {one.gain:.2f}x less prefill with it and {one.gain_without:.2f}x without, beside the others.",
        f"  Note: {one.note(one.to)}",
        *(f"  DOUBT: {doubt.words}" for doubt in one.doubts(one.to)),
    ])  # fmt: skip


def _excerpt(text: str, count: int, margin: str) -> str:
    lines = [_shortened(line) for line in text.split("\n") if line.strip()]
    if len(lines) > 2 * count > 2:
        lines[count:-count] = [f"[... {len(lines) - 2 * count} more lines ...]"]
    return "\n".join(margin + line for line in (lines[:1] if count == 1 else lines))


def _shortened(line: str) -> str:
    if len(line) <= _WIDTH:
        return line
    head, tail = line[: _WIDTH // 2], line[7 - _WIDTH // 2 :]
    return f"{head.rsplit(' ', 1)[0]} [...] {tail.split(' ', 1)[-1]}"
