"""Each API's forms reach the same planner, and everything outside the prompt keeps its bytes."""

import json
from pathlib import Path

import pytest

from sors_proxy.apis import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.prompts import (
    MANUAL,
    Bench,
    assistant,
    chat,
    clock,
    clocked,
    history,
    ident,
    part,
    question,
    system,
    tools,
    user,
)

MARK = {"cache_control": {"type": "ephemeral"}}
CAPTURES = Path(__file__).parents[1] / "fixtures" / "captures"


def raw_prompt(n):
    return f"{clock(n)}\n\n{MANUAL}\n\nQuestion: {question(n)}\nAnswer:"


def laid_out(n):
    return f"{MANUAL}\n\n{clock(n)}\n\nQuestion: {question(n)}\nAnswer:"


def test_completions_take_a_string_or_a_list():
    bench = Bench()
    assert bench.learn(lambda n: {"prompt": raw_prompt(n)}, api=COMPLETIONS) == {"prompt": laid_out(5)}
    assert bench.send({"prompt": [raw_prompt(6), raw_prompt(7)]}, COMPLETIONS) == {"prompt": [laid_out(6), laid_out(7)]}
    for prompt in ([1, 2], [[1], [2]], [1, raw_prompt(8)]):
        assert bench.send({"prompt": prompt}, COMPLETIONS) == {"prompt": prompt}


@pytest.mark.parametrize(
    "template",
    [
        "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
        "<|start_header_id|>system<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nHi",
        "<s>[INST] <<SYS>>\n{}<</SYS>>\n\nHi [/INST]",
    ],
)
def test_a_slot_moves_within_template_tokens_and_never_across(template):
    forwarded = Bench().learn(lambda n: {"prompt": template.format(f"{clock(n)}\n\n{MANUAL}")}, api=COMPLETIONS)
    assert forwarded == {"prompt": template.format(f"{MANUAL}\n\n{clock(5)}")}


def test_messages_keep_the_billing_line_first_and_markers_on_their_text():
    def request(n):
        blocks = [part(f"x-anthropic-billing-header: cch={ident(n, 5)};"), part(clock(n)), part(MANUAL, **MARK)]
        return {"messages": [user(question(n))], "system": blocks}

    billing = request(5)["system"][0]
    assert Bench().learn(request, api=MESSAGES)["system"] == [billing, part(MANUAL, **MARK), part(f"\n\n{clock(5)}")]


def test_billing_line_at_the_head_of_a_string():
    text = Bench().system_text(lambda n: f"x-anthropic-billing-header: cch={ident(n, 5)};\n{clock(n)}\n\n{MANUAL}")
    assert text == f"x-anthropic-billing-header: cch={ident(5, 5)};\n{MANUAL}\n\n{clock(5)}"


@pytest.mark.parametrize("content", [lambda text: text, lambda text: [part(text)]])
def test_messages_tool_loop_under_turn(content):
    def request(n):
        messages = [user("Go")]
        for i in range(n):
            result = {
                "type": "tool_result",
                "tool_use_id": "1",
                "content": content(f"result {i}"),
                **(MARK if i == n - 1 else {}),
            }
            messages += [
                assistant([{"type": "tool_use", "id": "1", "name": "a", "input": {"content": "x"}}]),
                user([result]),
            ]
        return {"system": f"{clock(n)}\n\n{MANUAL}", "messages": messages}

    expected = request(5) | {"system": MANUAL}
    expected["messages"][-1]["content"][0]["content"] = content(f"result 4\n\n{clock(5)}")
    assert Bench(dynamic_placement="turn").learn(request, api=MESSAGES) == expected


def test_messages_tools_are_the_same_set_wherever_the_marker_is():
    a, b = ({"name": name, "input_schema": {}} for name in "ab")
    bench = Bench()
    bench.send({"messages": [user("1")], "tools": [a, b | MARK]}, MESSAGES)
    assert bench.send({"messages": [user("2")], "tools": [b, a | MARK]}, MESSAGES)["tools"] == [a | MARK, b]


def test_responses_input_as_a_string_or_items():
    assert Bench().learn(lambda n: {"input": raw_prompt(n)}, api=RESPONSES) == {"input": laid_out(5)}

    def items(text):
        return [{"role": "developer", "content": [{"type": "input_text", "text": text}]}, user("Hi")]

    forwarded = Bench().learn(lambda n: {"input": items(f"{clock(n)}\n\n{MANUAL}")}, api=RESPONSES)
    assert forwarded == {"input": items(f"{MANUAL}\n\n{clock(5)}")}


def test_responses_tool_loop_under_turn():
    def request(n):
        call = {"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}"}
        steps = [
            item
            for i in range(n)
            for item in (call, {"type": "function_call_output", "call_id": "1", "output": f"result {i}"})
        ]
        return {"instructions": f"{clock(n)}\n\n{MANUAL}", "input": [user("Go"), *steps]}

    forwarded = Bench(dynamic_placement="turn").learn(request, api=RESPONSES)
    assert (forwarded["instructions"], forwarded["input"][-1]["output"]) == (MANUAL, f"result 4\n\n{clock(5)}")


@pytest.mark.parametrize(
    "option",
    [
        {"echo": True}, {"prompt_logprobs": 0}, {"truncate_prompt_tokens": 9}, {"add_generation_prompt": False},
        {"continue_final_message": True}, {"truncation": "auto"}, {"n_keep": 5}, {"previous_response_id": "r"},
        {"chat_template": "x"}, {"messages": [*clocked(9)["messages"], assistant("Well,")]},
    ],
)  # fmt: skip
def test_no_rewrite_when_the_answer_depends_on_the_layout(option):
    bench = Bench()
    bench.learn(lambda n: clocked(n, echo=False, truncation="disabled"))
    assert bench.outcome == "reordered"
    assert (bench.send(clocked(9) | option), bench.outcome) == (clocked(9) | option, "layout_dependent")


def test_everything_outside_the_prompt_keeps_its_bytes():
    deep = "[" * 300 + "]" * 300
    around = '{ "z":1e2, "big" : 1180591620717411303425, "neg":-0, "a":1, "a":2, "e":"\\u00e9", "deep":%s,\n "messages" : [ %s ] }'

    def body(text):
        lead = json.dumps(text, ensure_ascii=False)
        return (
            around % (deep, f'{{"content": {lead}, "role":"system"}} ,\n{{"role":"user","content":"h\\u00ed"}}')
        ).encode()

    bench = Bench()
    forwarded = [bench.raw(body(f"{clock(n)}\n\nÉ {MANUAL}")) for n in range(9)]
    assert forwarded[2] == body(f"É {MANUAL}\n\n{clock(2)}") and forwarded[8] == body(f"É {MANUAL}\n\n{clock(8)}")


def test_a_late_message_is_found_among_unevenly_spaced_ones():
    messages = [*history(20), assistant("ok"), user("<dynamic>a</dynamic><static>b</static>")]
    listed = "".join(f"{json.dumps(message)},{' ' * (index % 3)}" for index, message in enumerate(messages)).rstrip(
        ", "
    )
    assert json.loads(Bench().raw(b'{"messages":[%b]}' % listed.encode()))["messages"] == [
        *messages[:-1],
        user("b\n\na"),
    ]


def test_a_copy_of_the_prompt_elsewhere_in_the_body_is_never_edited():
    message = user("<dynamic>a</dynamic><static>b</static>")
    request = {"metadata": {"messages": [message]}, "messages": [message]}
    bench = Bench()
    assert (bench.send(request), bench.outcome) == (request, "unparsed")


@pytest.mark.parametrize(
    "body",
    [
        b"", b"[]", b"{", b'{"messages": 3}', b'{"messages": [3]}', b'{"messages":[],"t":NaN}', b"\xef\xbb\xbf{}",
        '{"messages":[]}'.encode("utf-16"),
        b'{"messages":[{"role":"system","content":"\xff"},{"role":"user","content":"a"}]}', b'{"a":' + b"[" * 100_000,
    ],
    ids=range(10),
)  # fmt: skip
def test_a_body_that_cannot_be_read_goes_untouched(body):
    bench = Bench()
    assert (bench.raw(body), bench.outcome) == (body, "unparsed")


@pytest.mark.parametrize(
    "request_", [chat(), chat(system(None), user(None)), chat(user([])), chat(user([3 * "a"]), tools=tools())]
)
def test_odd_but_valid_requests(request_):
    assert Bench(dynamic_placement="turn").send(request_) == request_


def captured(path):
    head, _, rest = path.read_bytes().partition(b"\r\n\r\n")
    if b"chunked" not in head:
        return rest
    body = b""
    while size := int(rest.partition(b"\r\n")[0], 16):
        rest = rest.partition(b"\r\n")[2]
        body, rest = body + rest[:size], rest[size + 2 :]
    return body


@pytest.mark.parametrize(
    "path",
    [p for p in sorted(CAPTURES.glob("*/*.http")) if p.stem[:5] not in ("error", "healt")],
    ids=lambda p: f"{p.parent.name}-{p.stem}",
)
def test_real_engines_answers(path):
    api = {"chat": CHAT, "completions": COMPLETIONS, "messages": MESSAGES, "responses": RESPONSES}[
        path.stem.split("-")[0]
    ]
    answer, streamed = captured(path), "stream" in path.stem
    usage = api.usage(answer[:4096], answer[-4096:])
    if path.parent.name == "vllm" and path.stem == "chat-stream":
        assert usage is None
    else:
        assert usage.prompt in (350, 358) and usage.cached in (256, 349, 357) and usage.completion == 6
    assert api.finished(answer, streamed, 1)
    assert not any(api.finished(answer[:end], streamed, 1) for end in range(0, len(answer.rstrip()), 7))
