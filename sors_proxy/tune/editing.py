"""Adds a rule to the rules file, or removes one. All else in the file stays as a person has left it."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.items import AoT, Comment, Table, Whitespace

from sors_proxy.errors import SorsError
from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, Rule
from sors_proxy.rules_file import FORMAT_VERSION, parse_rules, read_text
from sors_proxy.tune.proposals import rule_id

EMPTY_FILE = f"# Rules for Sors. Edit them as you like; SIGHUP loads them again.\nformat_version = {FORMAT_VERSION}\n"


def rule_as_toml(application: ApplicationRules, rule: Rule) -> str:
    """Under its application's table."""
    anchors, kind = rule.anchors, _kind(rule)
    keys: dict[str, Any] = {
        "name": f"{kind} {rule_id(application.name, rule)[:4]}",
        "in": rule.message if rule.message != "system" else "",
        "from" if anchors.holds_start else "after": anchors.start,
        "through" if anchors.holds_end else "until": anchors.end,
    }
    if isinstance(rule, DocumentsRule):
        keys[rule.kind] = rule.divider or True
    else:
        keys |= {"before": rule.before} if rule.before else {"to": str(rule.to)}
        keys["permissions_stay"] = rule.permissions_stay
    own = {"name": application.name, "match": application.match, "model": application.model, "tools": application.tools}
    return f"{_as_table('application', own)}\n{_as_table(f'application.{kind}', keys)}"


def add_rule(text: str, application: ApplicationRules, rule: Rule, place: int) -> str:
    """`place` is its index among the application's moves."""
    known, written = {one.name: one for one in parse_rules(text)}, rule_as_toml(application, rule)
    if application.name not in known:
        return f"{text.rstrip()}\n\n{written}"
    if any(rule_id("", other) == rule_id("", rule) for other in known[application.name].rules):
        return text
    document, kind = tomlkit.parse(f"{text.rstrip()}\n"), _kind(rule)
    table = _tables(document, "application")[list(known).index(application.name)]
    added = _tables(_tables(tomlkit.parse(written), "application")[0], kind)
    if kind in table:
        _tables(table, kind).insert(place if kind == "move" else len(table[kind]), added[0])
    else:
        table.append(kind, added)
    order = _in_order(document)
    at = next(index for index, one in enumerate(order) if one is added[0].value)
    _pass_comments_on(order[at - 1], order[at])
    return tomlkit.dumps(document)


def remove_rule(text: str, name: str) -> str:
    """By its id. An application goes with its last rule."""
    document = tomlkit.parse(text)
    for number, application in enumerate(parse_rules(text)):
        for rule in (rule for rule in application.rules if rule_id(application.name, rule) == name):
            applications, order = _tables(document, "application"), _in_order(document)
            siblings = _tables(applications[number], _kind(rule))
            index = (application.documents if isinstance(rule, DocumentsRule) else application.moves).index(rule)
            at = next(at for at, one in enumerate(order) if one is siblings[index].value)
            is_last = len(application.rules) == 1
            _pass_comments_on(order[at], order[at - 1 - is_last])
            if is_last:
                del applications[number]
            elif len(siblings) == 1:
                del applications[number][_kind(rule)]
            else:
                del siblings[index]
            return tomlkit.dumps(document).rstrip() + "\n"
    return text


def edit_file(path: Path, edit: Callable[[str], str]) -> None:
    """From the file as it is now. A running Sors may read it at any moment, so it is replaced whole."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    old = read_text(path) if target.exists() else EMPTY_FILE
    parse_rules(old, str(path))
    parse_rules(new := edit(old), f"{path} as it would be")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(0, "it is read-only")
        uses_crlf = target.exists() and b"\r\n" in target.read_bytes()
        draft.write_text(new, encoding="utf-8", newline="\r\n" if uses_crlf else "\n")
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise SorsError(f"cannot write {path}: {error.strerror}") from None


def _kind(rule: Rule) -> str:
    return "documents" if isinstance(rule, DocumentsRule) else "move"


def _as_table(name: str, keys: Mapping[str, Any]) -> str:
    # JSON's strings are TOML's too, once what cannot be seen is escaped.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value)
    escaped = ("".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in line) for line in lines)
    return "\n".join([f"[[{name}]]", *escaped, ""])


def _tables(parent: Container | Table, key: str) -> AoT:
    if not isinstance(tables := parent[key], AoT):
        raise SorsError(f"the rules file writes {key} as an inline list, which Sors cannot edit")
    return tables


def _in_order(container: Container) -> list[Container]:
    """The file's tables, from the top."""
    inner = (table.value for _, item in container.body if isinstance(item, AoT) for table in item)
    return [container, *(one for table in inner for one in _in_order(table))]


def _pass_comments_on(giver: Container, taker: Container) -> None:
    """tomlkit keeps the comments above a table at the end of the one before it. They must stay above their own."""

    def end_of_keys(container: Container) -> int:
        return next((at for at, (_, item) in enumerate(container.body) if isinstance(item, AoT)), len(container.body))

    start = end = end_of_keys(giver)
    while start and isinstance(giver.body[start - 1][1], Comment | Whitespace):
        start -= 1
    # Only to be written out: this shifts the places of keys, which tomlkit has noted.
    taker.body[end_of_keys(taker) : end_of_keys(taker)] = giver.body[start:end]
    giver.body[start:end] = [(None, Whitespace("\n"))]
