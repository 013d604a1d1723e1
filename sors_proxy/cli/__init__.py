"""`sors` and its subcommands. Each is imported only when it is called, which keeps start-up short."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from sors_proxy import __version__
from sors_proxy.errors import ConfigurationError, SorsError

COMMANDS = {
    "demo": "See the gain, with or without an engine.",
    "tune": "Propose moves from your traffic, and write those that you accept as rules.",
    "analyze": "Replay a log of requests offline, and find what breaks its cache.",
    "verify": "Check which moves keep a model's answers right.",
    "cache": "Export, import or clear the response cache of a running Sors.",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words and words[0] in COMMANDS else "serve"
    if name == "serve":
        listing = "".join(f"\n  sors {command:9}{about}" for command, about in COMMANDS.items())
        about = (
            f"Run the proxy. Settings come from flags, then the environment, then ./.env.\n\nother commands:{listing}"
        )
        parser = argparse.ArgumentParser(
            "sors", "sors [options]", about, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        parser.add_argument("--version", action="version", version=f"sors {__version__}")
    else:
        parser = argparse.ArgumentParser(f"sors {name}", description=COMMANDS[name])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    command = import_module(f"sors_proxy.cli.{name}")
    command.configure(parser)
    try:
        return int(command.run(parser.parse_args(words)))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except Exception as error:
        aiohttp = sys.modules.get("aiohttp")
        if not isinstance(error, SorsError | OSError) and not (aiohttp and isinstance(error, aiohttp.ClientError)):
            raise
        print(f"sors: {error or type(error).__name__}", file=sys.stderr)
        return 2 if isinstance(error, ConfigurationError) else 1


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)
