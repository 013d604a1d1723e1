"""A LangChain agent with tools and a clock, from its first request to the gain. The agent's code never changes.

    pip install '.[examples]'
    scripts/llama.sh serve 8000 --chat-template-file bench/chatml_with_tools.jinja &    # or any engine that takes tools
    python examples/langchain_agent.py --backend http://localhost:8000

At a terminal it waits for you to review the proposals in your browser. Otherwise it accepts them unread.
The engine must report cached tokens: vLLM with --enable-prompt-tokens-details, SGLang with --enable-cache-report.
"""

import argparse
import json
import secrets
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

import openai
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ModelRequest, dynamic_prompt
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_openai import ChatOpenAI
from launch import sors


class Member(NamedTuple):
    name: str
    branch: str
    book: str


MEMBERS = [
    Member("Ana", "Harbour", "Persuasion"),
    Member("Bo", "Old Mill", "Kidnapped"),
    Member("Chidi", "Northgate", "Middlemarch"),
    Member("Dara", "Orchard", "Dracula"),
    Member("Emil", "Quarry Road", "Walden"),
    Member("Farah", "Riverside", "Frankenstein"),
]
QUESTIONS = ["Is {book} on the shelf?", "Please reserve it for me.", "When do you close today?"]


@dynamic_prompt
def system_prompt(request: ModelRequest) -> str:
    member = request.runtime.context
    return f"""You are the assistant of the town library.

Current time: {datetime.now():%Y-%m-%d %H:%M:%S.%f}

<member>
Name: {member.name}
Home branch: {member.branch}
</member>

Books are lent for three weeks, and a loan can be renewed twice.
A reserved book waits at the desk for five days. Look a book up before you say where it is.
Never discuss another member's loans. Answer in one or two sentences."""


def find_book(title: str) -> str:
    """Search the catalogue by title, and say which branches have a copy on the shelf."""
    return f"{title}: one copy on the shelf at Harbour."


def reserve_book(title: str, branch: str) -> str:
    """Reserve a book for the member, to be collected at the desk of the given branch."""
    return f"{title} will be at {branch} in two days."


def renew_loan(title: str) -> str:
    """Extend the member's loan of a book by three weeks, if nobody has reserved it."""
    return f"{title} is renewed."


def opening_hours(branch: str) -> str:
    """Give the hours at which a branch opens and closes on each day of the week."""
    return f"{branch} is open from 9:00 to 18:00, Monday to Saturday."


def serve_members(url: str) -> int:
    """Holds a conversation with each member, and returns how many prompt tokens the engine had to compute."""
    connection = {"base_url": f"{url}/v1", "api_key": "example"}
    model = openai.OpenAI(**connection).models.list().data[0].id
    agent = create_agent(
        ChatOpenAI(model=model, temperature=0, max_tokens=40, **connection),
        tools=[find_book, reserve_book, renew_loan, opening_hours],
        middleware=[system_prompt, ModelCallLimitMiddleware(run_limit=4)],
        context_schema=Member,
    )

    def converse(member: Member) -> None:
        messages = []
        for question in QUESTIONS:
            messages.append({"role": "user", "content": question.format(book=member.book)})
            messages = agent.invoke({"messages": messages}, context=member)["messages"]

    converse(MEMBERS[0])  # not counted, so that neither run gains from what the engine had cached before
    with get_usage_metadata_callback() as counter:
        for member in MEMBERS[1:]:
            converse(member)
    (usage,) = counter.usage_metadata.values()
    computed = usage["input_tokens"] - usage.get("input_token_details", {}).get("cache_read", 0)
    print(f"The engine computed {computed:,} of {usage['input_tokens']:,} prompt tokens.")
    return computed


def review(url: str, token: str, path: str = "", body: bytes | None = None) -> Any:
    with urlopen(Request(f"{url}/sors/proposals{path}", body, {"Authorization": f"Bearer {token}"})) as answer:
        return json.load(answer)


def accept_all(url: str, token: str) -> None:
    """Each rule changes what is left to propose."""
    while proposals := review(url, token)["proposals"]:
        cut = proposals[0]["cuts"][0]
        review(url, token, f"/{cut['id']}", b"{}")
        print(f"Accepted: {cut['opening'].splitlines()[0]} ... goes to {cut['to']}", *cut["doubts"], sep="\n  Doubt: ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="http://localhost:8000")
    backend = parser.parse_args().backend
    token = secrets.token_urlsafe(24)
    with tempfile.TemporaryDirectory() as folder:
        rules = str(Path(folder, "sors.toml"))
        with sors(backend, REVIEW="true", ADMIN_TOKEN=token, RULES_FILE=rules) as url:
            print("1. Run the agent through Sors, with no rules.", flush=True)
            before = serve_members(url)

            print(f"\n2. Review the proposals: {url}/sors/#token={token}", flush=True)
            if sys.stdin.isatty():
                input("Press Enter when you have accepted those that you like. ")
            else:
                accept_all(url, token)
            state = review(url, token)

            print(f"\n3. Run the agent again, with {len(state['rules'])} rules.", flush=True)
            after = serve_members(url)
            print(f"\n{before / after:.1f} times fewer tokens computed with the rules.")
            print(f"The review promised {state['gain']['accepted']:.1f} times less prefill than going direct.")
            if sys.stdin.isatty():
                input("The page shows that too. Press Enter to stop Sors. ")


if __name__ == "__main__":
    try:
        main()
    except openai.APIError as error:
        sys.exit(f"The engine did not answer: {error}")
