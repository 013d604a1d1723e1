"""`sors tune`: propose rules from traffic, and write those that the operator accepts."""

import argparse
import asyncio
import os
import shutil
from contextlib import suppress
from pathlib import Path

from sors_proxy.cli.log_file import LogFile
from sors_proxy.cli.serve import load_settings
from sors_proxy.cli.terminal import printable
from sors_proxy.errors import SorsError, ValidationError
from sors_proxy.rules_file import parse_rules, read_rules
from sors_proxy.settings import Settings
from sors_proxy.tune.editing import EMPTY_FILE
from sors_proxy.tune.proposals import Proposal
from sors_proxy.tune.review import Reviewer, review
from sors_proxy.tune.traffic import Traffic


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("log", nargs="?", metavar="LOG", help="as for sors analyze; - for standard input, with --yes")
    source.add_argument(
        "--backend", metavar="URL", help="with no log: be a proxy to this engine, and watch its traffic"
    )
    parser.add_argument("--port", help="of that proxy; default: PROXY_PORT")
    parser.add_argument(
        "--yes", action="store_true", help="accept all but the moves that might part text from what it needs"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="rules that it holds are kept; default: sors.toml")


def run(args: argparse.Namespace) -> int:
    flags = {"vllm_backend": args.backend, "proxy_port": args.port}
    settings = load_settings(proxy_workers=1, rules_file="", **{name: value for name, value in flags.items() if value})
    output = (args.output or Path("sors.toml")).expanduser()
    existing = read_rules(output) if output.exists() else ()
    old = output.read_text(encoding="utf-8-sig") if output.exists() else None
    if not output.parent.is_dir():
        raise SorsError(f"cannot write {output}: there is no folder {output.parent}")
    if args.log == "-" and not args.yes:
        raise ValidationError("standard input cannot hold both the log and your answers: name a file, or add --yes")
    traffic = Traffic(settings)
    if args.log is None:
        from sors_proxy.cli.watch import watch

        asyncio.run(watch(settings, traffic, until_enough=args.yes))
    else:
        _read(args.log, settings, traffic)
    if traffic.requests == traffic.unusable:
        raise ValidationError("there is no request whose prompt Sors could lay out")

    reviewer = Reviewer(lambda text: print(printable(text), flush=True), _accept_if_safe if args.yes else _ask_about)
    new = review(traffic.clients(), old or EMPTY_FILE, existing, settings, reviewer)
    if new == old:
        print(f"\n{output} stays as it is.")
    elif old is None or args.yes or _confirm(f"\nAdd these rules to {output}? What it holds is kept.", default=True):
        count = sum(len(application.rules) for application in parse_rules(new))
        _write(output, new)
        print(f"\nWrote {output}, with {count} rule{'s' * (count != 1)}.")
        if count:
            log = args.log if args.log not in (None, "-") else "LOG"
            print(f"  Check the answers:  RULES_FILE={output} sors verify --backend URL --log {log}")
            print(f"  Use them:           RULES_FILE={output} sors")
    return 0


def _read(name: str, settings: Settings, traffic: Traffic) -> None:
    log = LogFile(name, settings.max_request_bytes)
    for item in log:
        traffic.add(item.api, item.body)
    left_out = f", of which {traffic.unusable:,} cannot be laid out" if traffic.unusable else ""
    print(f"Read {traffic.requests:,} requests{left_out}.")


def _accept_if_safe(proposal: Proposal) -> bool:
    print("  Left out. Run without --yes to judge it yourself." if proposal.may_part_text else "  Accepted.")
    return not proposal.may_part_text


def _ask_about(proposal: Proposal) -> bool:
    return _confirm("  Accept?", default=not proposal.may_part_text)


def _confirm(question: str, default: bool) -> bool:
    while True:
        try:
            answer = input(f"{question} [{'Y/n' if default else 'y/N'}] ").strip().lower()
        except EOFError:
            raise SorsError(
                "the input ended before the review did, so nothing was written; --yes needs no answers"
            ) from None
        if answer in ("", "y", "yes", "n", "no"):
            return answer.startswith("y") if answer else default


def _write(path: Path, text: str) -> None:
    """A running Sors may read it at any moment, so it is replaced whole."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    uses_crlf = target.exists() and b"\r\n" in target.read_bytes()
    draft.write_text(text, encoding="utf-8", newline="\r\n" if uses_crlf else "\n")
    with suppress(FileNotFoundError):
        shutil.copymode(target, draft)
    draft.replace(target)
