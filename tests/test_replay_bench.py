"""bench/replay.py, against a stand-in that models a prefix cache."""

import asyncio
import gzip
import json
import lzma
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sors_proxy.demo.probe import serving
from sors_proxy.demo.standin import create_standin
from tests.prompts import clocked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks are written for Linux")
SCRIPT = Path(__file__).parents[1] / "bench" / "replay.py"
RULES = """format_version = 1
[[application]]
name = "shop"
match = "## Rules"
[[application.move]]
from = "Current time:"
until = "\\n\\n"
to = "turn"
"""


def replay(name, opener, backend, **settings):
    with opener(name, "wt") as file:
        file.writelines(json.dumps(clocked(n)) + "\n" for n in range(12))
    Path("sors.toml").write_text(RULES)
    words = [sys.executable, SCRIPT, name, "--backend", backend, "--requests", "8", "--model", "m"]
    return subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize(("name", "opener"), [("log", open), ("log.gz", gzip.open), ("log.xz", lzma.open)])
async def test_it_counts_the_gain_of_the_rules_in_the_environment(stack, name, opener):
    backend = await stack.enter_async_context(serving(create_standin()))
    done = await asyncio.to_thread(replay, name, opener, backend, RULES_FILE="sors.toml", ENABLE_AUTO_DETECT="false")
    assert done.stdout.count("reordered") == 8
    assert 5 < float(re.search(r"tokens computed.* ([\d.]+)x", done.stdout)[1]) < 8


async def test_rules_file_none_is_no_path(stack):
    backend = await stack.enter_async_context(serving(create_standin()))
    done = await asyncio.to_thread(replay, "log", open, backend, RULES_FILE="none", ENABLE_AUTO_DETECT="false")
    assert done.returncode == 0 and "reordered" not in done.stdout


async def test_it_refuses_an_engine_whose_cache_is_warm(engine):
    done = await asyncio.to_thread(replay, "log", open, engine.url)
    assert done.returncode == 1 and "not cold" in done.stderr
