"""llama.cpp with SmolLM2-135M, which scripts/llama.sh installs on first use. Its cached-token counts are exact."""

import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from tests.conftest import free_port

SCRIPT = Path(__file__).parents[2] / "scripts" / "llama.sh"


@pytest.fixture(scope="session")
def llama():
    subprocess.run(["bash", SCRIPT, "install"], check=True)
    port = free_port()
    process = subprocess.Popen(
        ["bash", SCRIPT, "serve", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(600):
            assert process.poll() is None, "llama.cpp ended; run scripts/llama.sh serve to see why"
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                break
            except OSError:
                time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
