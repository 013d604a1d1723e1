"""llama.cpp with SmolLM2-135M, which scripts/llama.sh installs on first use. Its cached-token counts are exact."""

import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.conftest import free_port

ROOT = Path(__file__).parents[2]
TEMPLATES = {"after": "chatml_with_tools.jinja", "before": "chatml_tools_first.jinja"}
SCRIPT = ROOT / "scripts" / "llama.sh"


@contextmanager
def running(script, ready, *options):
    subprocess.run(["bash", script, "install"], check=True)
    port = free_port()
    process = subprocess.Popen(
        ["bash", script, "serve", str(port), *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(600):
            assert process.poll() is None, f"the engine ended; run {script} serve to see why"
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}{ready}").close()
                break
            except OSError:
                time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()  # Ollama then ends its model's process too
        process.wait()


running_llama = partial(running, SCRIPT, "/health")


@pytest.fixture(scope="session")
def llama():
    """With the model's own chat template, which leaves tools out."""
    with running_llama() as url:
        yield url


@pytest.fixture(scope="session")
def llama_with_tools():
    """An engine for each place where a template prints tools, relative to the system text."""
    with ExitStack() as stack:
        yield {
            position: stack.enter_context(running_llama("--chat-template-file", ROOT / "bench" / name))
            for position, name in TEMPLATES.items()
        }
