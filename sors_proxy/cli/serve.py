"""`sors`: run the proxy."""

import argparse
import logging
import os
import secrets
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sors_proxy import __version__, values
from sors_proxy.errors import ConfigurationError
from sors_proxy.settings import SETTINGS, Settings, shown_default

log = logging.getLogger("sors")

_SHORT_FLAGS = {
    "vllm_backend": "--backend",
    "proxy_host": "--host",
    "proxy_port": "--port",
    "proxy_workers": "--workers",
}
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0")


def configure(parser: argparse.ArgumentParser) -> None:
    for setting in SETTINGS:
        flags = [f"--{setting.name.replace('_', '-')}", *filter(None, [_SHORT_FLAGS.get(setting.name)])]
        kind = setting.metadata["kind"]
        default = shown_default(setting).replace(",", ", ") or "empty"
        about = f"{setting.metadata['about']} [{setting.name.upper()}; default: {default}]"
        switch = kind is values.SWITCH
        parser.add_argument(
            *flags,
            default=argparse.SUPPRESS,
            help=about.replace("%", "%%"),
            metavar="on|off" if switch else "VALUE",
            nargs="?" if switch else None,
            const="true" if switch else None,
        )


def load_settings(**flags: object) -> Settings:
    return Settings.load(os.environ, Path(".env"), **flags)


def run(args: argparse.Namespace) -> int:
    settings = load_settings(**vars(args))
    backend = urlsplit(settings.vllm_backend)
    if backend.port == settings.proxy_port and backend.hostname in _LOOPBACK and settings.proxy_host in _LOOPBACK:
        raise ConfigurationError(f"VLLM_BACKEND={settings.vllm_backend!r} is Sors' own address: use the engine's")
    _set_up_logging(settings.log_level)
    wants_review = settings.review == "true" or (
        settings.review == "auto" and sys.stderr.isatty() and sys.stdin.isatty()
    )
    own_token = (
        secrets.token_urlsafe(24) if wants_review and settings.proxy_workers == 1 and not settings.admin_token else ""
    )
    settings = replace(settings, review=str(wants_review), admin_token=settings.admin_token or own_token)
    from sors_proxy.rewriter import rules_of
    from sors_proxy.server.runtime.process import listen, serve

    count = sum(len(application.rules) for application in rules_of(settings))
    sockets = listen(settings.proxy_host, settings.proxy_port)
    host = f"[{settings.proxy_host}]" if ":" in settings.proxy_host else settings.proxy_host
    address = f"http://{host}:{sockets[0].getsockname()[1]}"

    def ready() -> None:
        mode = ", as a dry run" if settings.dry_run else ""
        log.info("Sors %s is listening on %s and forwarding to %s%s", __version__, address, settings.vllm_backend, mode)
        if (path := settings.rules_path) is not None and path.exists():
            log.info("%d rule%s from %s", count, "s" * (count != 1), path.resolve())
        if not settings.why_no_review:
            # Not in the log, which a level can silence. A browser does not send what follows the #.
            link = f"{address}/sors/#token={own_token}" if own_token else f"{address}/sors/ with your ADMIN_TOKEN"
            print(f"Recent requests are held in memory for the review: {link}", file=sys.stderr, flush=True)
        elif wants_review:
            log.info("%s", settings.why_no_review)

    if settings.proxy_workers > 1:
        from sors_proxy.server.runtime.supervisor import supervise

        return supervise(settings, sockets, ready)
    serve(settings, sockets, ready)
    return 0


class _Format(logging.Formatter):
    """A request's line is bare JSON, for log collectors."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        return message if record.levelno == logging.DEBUG and message.startswith("{") else super().format(record)


def _set_up_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Format("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(level.upper())
