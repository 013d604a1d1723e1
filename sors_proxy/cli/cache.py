"""`sors cache export|import|clear`: the client of the admin routes."""

import argparse
import asyncio
import os
import stat
import sys
import tempfile
from io import BytesIO
from pathlib import Path

from sors_proxy import values
from sors_proxy.cli.serve import load_settings
from sors_proxy.client import check, session
from sors_proxy.errors import ConfigurationError

_REQUESTS = {
    "export": ("GET", "/sors/cache/snapshot"),
    "import": ("PUT", "/sors/cache/snapshot"),
    "clear": ("DELETE", "/sors/cache"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=_REQUESTS)
    parser.add_argument("file", nargs="?", default="-", help="the snapshot; default: standard output or input")
    parser.add_argument("--url", help="of the running Sors; default: from PROXY_HOST and PROXY_PORT")
    parser.add_argument("--admin-token", "--token", default=argparse.SUPPRESS, help="default: ADMIN_TOKEN")


def run(args: argparse.Namespace) -> int:
    settings = load_settings(**{name: value for name, value in vars(args).items() if name == "admin_token"})
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.proxy_host, settings.proxy_host)
    try:
        url = values.HTTP_URL.read(args.url or f"{f'[{host}]' if ':' in host else host}:{settings.proxy_port}")
    except ValueError:
        raise ConfigurationError(f"--url must be {values.HTTP_URL.allowed}") from None
    snapshot = None
    if args.action == "import":
        snapshot = sys.stdin.buffer.read() if args.file == "-" else Path(args.file).read_bytes()
    answer = asyncio.run(_call(url, args.action, settings.admin_token, snapshot))
    if args.action == "export" and args.file != "-":
        _write_privately(Path(args.file), answer)
    else:
        if args.action == "export":
            _make_private(sys.stdout.fileno())
        sys.stdout.buffer.write(answer + b"\n")
    return 0


async def _call(url: str, action: str, token: str, snapshot: bytes | None) -> bytes:
    method, path = _REQUESTS[action]
    async with (
        session(token) as client,
        client.request(method, url + path, data=snapshot and BytesIO(snapshot)) as response,
    ):
        await check(response)
        return await response.read()


def _write_privately(path: Path, data: bytes) -> None:
    """Readable by its owner only from the first byte, and an earlier file is replaced only by a whole one."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def _make_private(descriptor: int) -> None:
    """For a file that the shell has opened."""
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and hasattr(os, "fchmod"):
        os.fchmod(descriptor, 0o600)
