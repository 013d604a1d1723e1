import pytest

from tests.prompts import MANUAL, Bench, assistant, chat, clock, clocked, history, ident, question, system, tools, user


def opening(n):
    return user(f"{clock(n)}\n\n{MANUAL}\n\n{question(n)}")


def test_history_is_forwarded_as_it_first_was():
    bench = Bench()
    early = bench.send(chat(opening(0)))["messages"][0]
    late = bench.learn(lambda n: chat(opening(n + 1)))["messages"][0]
    assert early == opening(0) and late != opening(6)
    for sent, first in ((opening(0), early), (opening(6), late)):
        assert bench.send(chat(sent))["messages"] == [first]
        for turns in range(1, 5):
            assert bench.send(chat(sent, assistant("ok"), *history(turns)))["messages"][0] == first


def test_history_survives_regenerating_and_editing():
    bench = Bench()
    first = bench.learn(lambda n: chat(opening(n)))["messages"][0]
    for rest in (history(1), history(2), history(3), history(2), [*history(2)[:-1], user("Something else?")]):
        assert bench.send(chat(opening(5), assistant("ok"), *rest))["messages"][0] == first


def test_a_running_conversation_keeps_its_system_text_when_a_slot_is_learned():
    def request(session, turns):
        return chat(system(f"<env>\ncwd: {ident(session)}\n</env>\n\n{MANUAL}"), *history(turns, f"s{session} "))

    bench = Bench()
    assert bench.learn(lambda session: request(session, 1)) != request(5, 1)
    assert [bench.send(request(0, turns)) for turns in (2, 3)] == [request(0, 2), request(0, 3)]


def test_tools_keep_their_first_order_and_their_key_order():
    bench = Bench()
    bench.send(chat(user("a"), tools=tools(*"abc")))
    forwarded = bench.send(chat(user("b"), tools=tools(*"cab")))
    assert repr(forwarded["tools"]) == repr(tools(*"abc"))
    assert bench.send(chat(user("c"), tools=tools(*"cabd")))["tools"] == tools(*"cabd")


def chat_turn(tick, turns, **fields):
    return chat(system(f"{clock(tick)}\n\n{MANUAL}"), *history(turns), **fields)


def test_by_default_system_text_stays_in_the_system_message_and_turn_is_suggested():
    bench = Bench()
    assert bench.learn(lambda n: chat_turn(n, n + 1)) == chat(system(f"{MANUAL}\n\n{clock(5)}"), *history(6))
    assert bench.draft.plan.turn_would_help
    bench.learn(lambda n: chat(system(f"{MANUAL}\n\n{clock(n)}"), *history(n + 1, "x")))
    assert bench.outcome == "turn_would_help"


def test_under_turn_the_slot_opens_the_newest_user_message_and_no_old_value_is_kept():
    forwarded = Bench(dynamic_placement="turn").learn(lambda n: chat_turn(n, n + 1))
    assert forwarded == chat(system(MANUAL), *history(6)[:-1], user(f"{clock(5)}\n\n{question(5)}"))


def test_under_turn_a_value_stays_in_its_message_until_it_changes():
    bench = Bench(dynamic_placement="turn")
    ticks = [0, 1, 2, 3, 3, 3, 4]
    holders = []
    for turn, tick in enumerate(ticks):
        messages = bench.send(chat_turn(tick, turn + 1))["messages"]
        holders.append([index for index, message in enumerate(messages) if "Current time" in message["content"]])
    assert holders[3:] == [[7], [7], [7], [13]]


def test_under_turn_the_slot_closes_the_newest_tool_result():
    call = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": "a", "arguments": "{}"}}],
    }

    def step(n):
        steps = [
            message
            for i in range(n)
            for message in (call, {"role": "tool", "tool_call_id": "1", "content": f"result {i}"})
        ]
        return chat(system(f"{clock(n)}\n\n{MANUAL}"), user("Go"), *steps, tools=tools("a"))

    messages = Bench(dynamic_placement="turn").learn(step)["messages"]
    assert messages[:-1] == [system(MANUAL), *step(5)["messages"][1:-1]]
    assert messages[-1]["content"] == f"result 4\n\n{clock(5)}"


def test_under_turn_a_slot_stays_in_the_system_text_when_nothing_static_follows():
    assert Bench(dynamic_placement="turn").learn(clocked) == chat(system(f"{MANUAL}\n\n{clock(5)}"), user(question(5)))


def test_under_turn_a_slot_goes_behind_static_user_text():
    intro = "You answer questions about the rules."
    forwarded = Bench(dynamic_placement="turn").learn(
        lambda n: chat(system(f"{intro}\n{clock(n)}"), user(f"{MANUAL}\n\n{question(n)}"))
    )
    assert forwarded == chat(system(intro), user(f"{MANUAL}\n\n{clock(5)}\n\n{question(5)}"))


def test_under_turn_session_values_stay_in_the_system_text_even_when_chats_open_alike():
    bench = Bench(dynamic_placement="turn")
    for group in range(4):
        for turns in (1, 2, 3):
            for session in range(3 * group, 3 * group + 3):
                messages = [user("Hi"), assistant("Hello"), *history(turns - 1, f"s{session}")][: 2 * turns - 1]
                forwarded = bench.send(chat(system(f"<env>\ncwd: {ident(session)}\n</env>\n\n{MANUAL}"), *messages))
                assert forwarded["messages"][1:] == messages
    assert forwarded["messages"][0]["content"].endswith("</env>")


def test_schema_keys_that_the_client_shuffles_go_in_the_order_first_seen():
    first = '[{"name":"a","input_schema":{"type":"object","properties":{"y":{"maximum":1e2},"x":{"enum":[{"b":1,"a":2}]}}}}]'
    other = '[{"input_schema":{"properties":{"x":{"enum":[{"a":2,"b":1}]},"y":{"maximum":1e2}},"type":"object"},"name":"a"}]'
    bodies = [
        b'{"messages":[{"role":"user","content":"%d"}],"tools":%b}' % (n, t.encode())
        for n, t in enumerate((first, other))
    ]
    bench = Bench()
    assert [bench.raw(body) for body in bodies][1] == bodies[1].replace(other.encode(), first.encode())


def graded(*keys):
    return [{"name": "grade", "input_schema": {"properties": dict.fromkeys(keys, "string")}}]


@pytest.mark.parametrize("in_one_conversation", [False, True])
def test_an_order_of_keys_that_is_changed_and_kept_is_followed(in_one_conversation):
    bench, orders = Bench(), []
    for n in range(20):
        listed = graded("verdict", "why") if n < 5 else graded("why", "verdict")
        messages = history(n + 1) if in_one_conversation else [user(f"{n}?")]
        orders.append(next(iter(bench.send(chat(*messages, tools=listed))["tools"][0]["input_schema"]["properties"])))
    assert orders[:6] == ["verdict"] * 6 and orders[12:] == ["why"] * 8


def test_half_an_emoji_changes_nothing_about_a_conversations_layout():
    def request(n):
        messages = [
            one | {"content": one["content"] + " \ud83d"} if at == 5 else one for at, one in enumerate(history(n + 1))
        ]
        return chat(system(f"{clock(n)}\n\n{MANUAL} \udc00"), *messages)

    forwarded = Bench(dynamic_placement="turn").learn(request)["messages"]
    assert forwarded[:-1] == [system(f"{MANUAL} \udc00"), *request(5)["messages"][1:-1]]


def session(name, turns):
    return chat(system(f"<env>\ncwd: {ident(name)}\n</env>\n\n{MANUAL}"), *history(turns, f"s{name} "))


def test_a_conversation_that_sors_meets_midway_goes_as_it_came():
    bench = Bench()
    assert bench.learn(lambda name: session(name, 1)) != session(5, 1)
    requests = [session(name, turns) for turns in (3, 4) for name in range(20, 30)]
    assert [bench.send(request) for request in requests] == requests


def test_a_conversation_keeps_its_layout_when_its_client_rewrites_history():
    bench = Bench()
    first = bench.learn(lambda name: session(name, 1))["messages"][0]
    assert bench.send(chat(session(5, 1)["messages"][0], *history(3, "summarised ")))["messages"][0] == first


def test_a_batch_job_pushes_no_conversation_out():
    bench = Bench(max_block_history=100)
    first = bench.learn(lambda name: session(name, 1))["messages"][0]
    for n in range(1500):
        bench.send(chat(system(f"Report {ident(n // 2, 60)}\n{ident(n // 2 + 7, 60)}"), user(f"{n}?")))
    assert bench.send(session(5, 2))["messages"][0] == first != session(5, 1)["messages"][0]


def test_conversations_that_open_alike_are_told_apart_by_their_system_text():
    def request(name, turns):
        return chat(session(name, 1)["messages"][0], *history(turns))

    bench = Bench()
    firsts = [bench.send(request(name, 1))["messages"][0] for name in range(10)]
    assert [bench.send(request(name, 2))["messages"][0] for name in range(10)] == firsts
