"""The response cache from end to end, against a running engine.

    python examples/prompt_cache.py --backend http://localhost:8000

It starts two Sors processes of its own, and needs the `openai` package.
"""

import argparse
import os
import secrets
import socket
import subprocess
import sys
import tempfile

import openai
from launch import SORS, sors

SETTINGS = {"ENABLE_PROMPT_CACHE": "true", "ADMIN_TOKEN": secrets.token_hex()}
ENVIRONMENT = os.environ | SETTINGS


def ask(url: str, model: str, question: str, key: str = "team-a") -> tuple[str, bytes]:
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        messages = [{"role": "user", "content": question}]
        try:
            response = client.chat.completions.with_raw_response.create(model=model, messages=messages, max_tokens=12)
        except openai.APIStatusError as error:
            return str(error.status_code), b""
        return response.headers["X-Sors-Cache"], response.content


def check(claim: str, holds: bool) -> None:
    print("ok  " if holds else "FAIL", claim)
    if not holds:
        sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="http://localhost:8000")
    backend = parser.parse_args().backend
    question, other = "What is the capital of France?", "What is the capital of Spain?"
    with tempfile.TemporaryDirectory() as folder, socket.socket() as closed:
        snapshot = os.path.join(folder, "snapshot.json")
        with sors(backend, **SETTINGS) as url:
            model = openai.OpenAI(base_url=f"{url}/v1", api_key="team-a").models.list().data[0].id
            result, answer = ask(url, model, question)
            check("a request misses", result == "miss")
            check("its repeat hits, with identical bytes", ask(url, model, question) == ("hit", answer))
            check("one changed word misses", ask(url, model, other)[0] == "miss")
            check("another API key misses", ask(url, model, question, key="team-b")[0] == "miss")
            subprocess.run([*SORS, "cache", "export", snapshot, "--url", url], env=ENVIRONMENT, check=True)

        closed.bind(("127.0.0.1", 0))  # reserved, but nothing listens
        with sors(f"127.0.0.1:{closed.getsockname()[1]}", **SETTINGS) as url:
            subprocess.run([*SORS, "cache", "import", snapshot, "--url", url], env=ENVIRONMENT, check=True)
            check(
                "a second Sors answers from the snapshot, with no engine", ask(url, model, question) == ("hit", answer)
            )
            check("an uncached request gets 502 there", ask(url, model, "And of Italy?")[0] == "502")
    print("All checks passed.")


if __name__ == "__main__":
    main()
