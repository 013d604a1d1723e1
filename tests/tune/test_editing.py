import random
import tomllib
from pathlib import Path

import pytest

from sors_proxy.errors import SorsError
from sors_proxy.planner.moves.rules import Anchors, ApplicationRules, DocumentsRule, MoveRule
from sors_proxy.rules_file import parse_rules
from sors_proxy.tune.editing import EMPTY_FILE, add_rule, edit_file, remove_rule
from sors_proxy.tune.proposals import rule_id

BY_HAND = """format_version = 1

# The shop.
[[application]]
name = "shop"
match = "You sell"  # since May

# Its clock.
[[application.move]]
from = "Now:"
to = "turn"

# Its cart.
[[application.move]]
from = "<cart>"
through = "</cart>"
to = "conversation"

# The desk.
[[application]]
name = "desk"
match = "You help"

# Its customer.
[[application.move]]
from = "Customer:"
to = "system"
"""
NOTES = MoveRule("", Anchors("<notes>", True, "</notes>", True))
SOURCES = DocumentsRule("", Anchors("Sources:", False, "Question:", False), "starts_with", "title:", "user")


def commented(text):
    """Each comment of its own line, with the two lines under it."""
    lines = text.splitlines()
    return {tuple(lines[at : at + 3]) for at, line in enumerate(lines) if line.startswith("#")}


def starts(text):
    return [[rule.anchors.start for rule in one.rules] for one in parse_rules(text)]


@pytest.mark.parametrize(
    ("number", "rule", "place"),
    [(0, NOTES, 0), (0, NOTES, 1), (0, NOTES, 2), (1, NOTES, 1), (0, SOURCES, 2), (1, SOURCES, 1)],
)
def test_a_rule_that_is_added_and_removed_leaves_each_comment_above_its_table(number, rule, place):
    application, expected = parse_rules(BY_HAND)[number], starts(BY_HAND)
    expected[number].insert(place, rule.anchors.start)
    text = add_rule(BY_HAND, application, rule, place)
    assert starts(text) == expected and commented(text) == commented(BY_HAND)
    assert add_rule(text, application, rule, place) == text
    assert remove_rule(text, rule_id(application.name, rule)).split() == BY_HAND.split()


def test_an_application_goes_with_its_last_rule():
    text = BY_HAND
    for rule in parse_rules(BY_HAND)[0].rules:
        text = remove_rule(text, rule_id("shop", rule))
    assert starts(text) == [["Customer:"]] and text.endswith(BY_HAND[BY_HAND.index("# The desk") :])


def test_any_text_is_written_as_one_string():
    pieces = ['"', "'''", '"""', "\\", "\n", "\r", "\0", "\x7f", "\x85", "\u2028", "😀", "#", "[[application]]", 'to = "turn"', "\\u"]  # fmt: skip
    draw = random.Random(1)
    for _ in range(100):
        name, match, start, end = ("a" + "".join(draw.choices(pieces, k=6)) + "z" for _ in range(4))
        application, rule = ApplicationRules(name, match), MoveRule("", Anchors(start, True, end, True))
        text = add_rule(add_rule(EMPTY_FILE, application, NOTES, 0), application, rule, 0)
        (written,) = tomllib.loads(text)["application"]
        assert written.keys() == {"name", "match", "move"} and (written["name"], written["match"]) == (name, match)
        assert [(one["from"], one["through"]) for one in written["move"]] == [(start, end), ("<notes>", "</notes>")]


def test_a_file_from_windows_keeps_its_line_ends_and_a_link_stays_one():
    Path("real").write_bytes(b"\xef\xbb\xbf" + BY_HAND.replace("\n", "\r\n").encode())
    Path("link").symlink_to("real")
    edit_file(Path("link"), lambda text: add_rule(text, parse_rules(text)[0], NOTES, 2))
    data = Path("real").read_bytes()
    assert (
        Path("link").is_symlink()
        and b"<notes>" in data
        and data.count(b"\n") == data.count(b"\r\n") == data.count(b"\r")
    )


def test_a_file_that_a_person_has_broken_is_left_alone():
    Path("rules").write_text("not toml")
    with pytest.raises(SorsError, match="rules"):
        edit_file(Path("rules"), lambda _: EMPTY_FILE)
    assert Path("rules").read_text() == "not toml"
