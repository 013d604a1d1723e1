"""Request bodies for the benchmarks. Each maker takes a size, and yields whole HTTP requests without end."""

import gzip
import json
import lzma
import random
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path

from harness import http_request

from sors_proxy.demo.samples import clock, handbook, question

CHAT = "/v1/chat/completions"
SLOT = clock(0)
Requests = Iterator[bytes]
RULES = """format_version = 1
[[application]]
name = "shop"
match = "You are the assistant of an"
[[application.move]]
from = "Current time: "
until = "\\n"
to = "system"
"""


def message(role: str, content: object) -> dict:
    return {"role": role, "content": content}


def prose(size: int, edition: str = "bench") -> str:
    """With the typographic characters that real prompts have."""
    return (
        handbook(size, edition)
        .replace("euros", "€")
        .replace("outdoor shop", "“outdoor” shop")[:size]
        .rpartition(".")[0]
        + "."
    )


def tools(number: int) -> list[dict]:
    schema = {
        "type": "object",
        "properties": {"id": {"type": "string"}, "reason": {"type": "string"}},
        "required": ["id"],
    }
    functions = (
        {"name": f"action_{i}", "description": prose(250, f"tool {i}"), "parameters": schema} for i in range(number)
    )
    return [{"type": "function", "function": function} for function in functions]


def ticking(path: str, *bodies: dict) -> Requests:
    """The bodies in turn, with a new time wherever they have `SLOT`."""
    pieces = [
        http_request(path, json.dumps({"model": "m", "max_tokens": 64} | body).encode()).split(SLOT.encode())
        for body in bodies
    ]
    return (clock(number).encode().join(around) for number, around in zip(count(1), cycle(pieces)))


def system_prompt(size: int) -> Requests:
    lead = message("system", f"{SLOT}\n\n{prose(size)}")
    return ticking(CHAT, *({"messages": [lead, message("user", question(n))]} for n in range(12)))


def agent_steps(size: int, steps: int = 8) -> list[dict]:
    """The last requests of a tool loop whose messages average about 400 bytes, as in recorded runs."""
    rng, messages, total = (
        random.Random(1),
        [message("system", f"{SLOT}\n\n{prose(6000)}"), message("user", question(0))],
        12_000,
    )
    while total < size:
        call = {
            "id": f"call_{total}",
            "type": "function",
            "function": {"name": "action_1", "arguments": json.dumps({"id": total})},
        }
        rows = [{"item": question(rng.randrange(99)), "price": rng.randrange(999)} for _ in range(rng.randint(1, 14))]
        step = [
            message("assistant", None) | {"tool_calls": [call]},
            message("tool", json.dumps(rows)) | {"tool_call_id": call["id"]},
        ]
        messages += step
        total += len(json.dumps(step))
    return [{"messages": messages[: len(messages) - 2 * back], "tools": tools(12)} for back in reversed(range(steps))]


def agent_history(size: int) -> Requests:
    return ticking(CHAT, *agent_steps(size))


def recorded(paths: list[Path]) -> Requests:
    for path in paths:
        with {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)(path, "rb") as file:
            for record in map(json.loads, file):
                yield http_request(record["url"], json.dumps(record["body"]).encode())


def repeated(requests: Requests) -> Requests:
    return cycle([next(requests)])


def completions(size: int) -> Requests:
    return ticking(
        "/v1/completions",
        *({"prompt": f"{SLOT}\n\n{prose(size)}\n\nQuestion: {question(n)}\nAnswer:"} for n in range(12)),
    )


def messages(size: int) -> Requests:
    blocks = [
        {"type": "text", "text": f"{SLOT}\n\n"},
        {"type": "text", "text": prose(size), "cache_control": {"type": "ephemeral"}},
    ]
    return ticking("/v1/messages", {"messages": [message("user", question(0))], "system": blocks})


def responses(size: int) -> Requests:
    return ticking("/v1/responses", {"input": question(0), "instructions": f"{SLOT}\n\n{prose(size)}"})


def tagged(size: int) -> Requests:
    lead = message("system", f"<dynamic>{SLOT}</dynamic>\n<static>{prose(size)}</static>")
    return ticking(CHAT, {"messages": [lead, message("user", f"<query>{question(0)}</query>")]})


def changing_list(size: int) -> Requests:
    lists = ("What you remember:\n" + "\n".join(f"- {question(n * i)} ({n})" for i in range(1, 6)) for n in range(300))
    return ticking(
        CHAT,
        *({"messages": [message("system", f"{memory}\n\n{prose(size)}"), message("user", SLOT)]} for memory in lists),
    )


def well_laid_out(size: int) -> Requests:
    return ticking(CHAT, {"messages": [message("system", prose(size)), message("user", SLOT)]})


def first_seen(size: int) -> Requests:
    text = prose(size).replace("\n\n", f" Ref {SLOT[14:]}x.\n\n")
    template = http_request(
        CHAT, json.dumps({"model": "m", "messages": [message("system", text), message("user", "Well?")]}).encode()
    )
    return (template.replace(SLOT[14:].encode(), b"%019d" % number) for number in count())


def small_messages(size: int) -> Requests:
    chatter = [message(role, f"ok {n}") for n in range(size // 80) for role in ("user", "assistant")]
    lead = message("system", f"{SLOT}\n\n{prose(500)}")
    return ticking(CHAT, *({"messages": [lead, *chatter[:-back]]} for back in (7, 5, 3, 1)))


def documents(size: int) -> Requests:
    rng, pool = random.Random(1), [" ".join(prose(size // 5, f"doc {n}").split()) for n in range(20)]
    found = ("".join(f"<document>\n{text}\n</document>\n" for text in rng.sample(pool, 5)) for _ in range(100))
    return ticking(
        CHAT, *({"messages": [message("user", f"<documents>\n{some}</documents>\n\n{question(0)}")]} for some in found)
    )


def passthrough(size: int) -> Requests:
    return ticking("/v1/embeddings", {"input": prose(size)})


def for_ollama(requests: Requests) -> Requests:
    """Chat requests, as calls of /api/chat."""
    for request in requests:
        body = request.partition(b"\r\n\r\n")[2].replace(b'"max_tokens": 64', b'"options": {"num_ctx": 32768}', 1)
        yield http_request("/api/chat", body)
