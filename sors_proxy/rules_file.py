"""Reads the rules file. It is a stored format: see docs/development.md before changing it."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from sors_proxy.errors import ConfigurationError
from sors_proxy.planner.moves.rules import Anchors, ApplicationRules, DocumentsRule, Message, MoveRule
from sors_proxy.planner.text.prompt import Destination

FORMAT_VERSION = 1

_BLOCK_KEYS: dict[str, type] = {"name": str, "in": str, "from": str, "after": str, "through": str, "until": str}
_DIVIDERS: dict[str, type] = {
    "starts_with": str,
    "separator": str,
    "element": str,
    "json_strings": bool,
    "paragraphs": bool,
}
_APPLICATION_KEYS = {"name": str, "match": str, "model": str, "tools": list, "move": list, "documents": list}
_TYPE_NAMES = {str: "text in quotes, not empty", bool: "true", int: "a number", list: "a list"}


class _Fault(ValueError):
    pass


def read_rules(path: Path) -> tuple[ApplicationRules, ...]:
    return parse_rules(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigurationError(f"cannot read the rules in {path}: it is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise ConfigurationError(f"cannot read the rules in {path}: {error.strerror}") from None


def parse_rules(text: str, source: str = "the rules") -> tuple[ApplicationRules, ...]:
    try:
        document = tomllib.loads(text)
        if (version := document.get("format_version")) != FORMAT_VERSION:
            found = "is missing" if version is None else f"is {version!r}"
            raise _Fault(f"format_version {found}; this release reads format_version = {FORMAT_VERSION}")
        _check(document, {"format_version": int, "application": list}, "the top of the file")
        applications = tuple(_application(table, n) for n, table in enumerate(document.get("application", []), 1))
        names = [one.name for one in applications] + [rule.name for one in applications for rule in one.rules]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise _Fault(f"the name {twice!r} is used twice")
    except (tomllib.TOMLDecodeError, _Fault) as error:
        raise ConfigurationError(f"{source}: {error}") from None
    return applications


def _check(table: Any, keys: Mapping[str, type], place: str) -> None:
    if not isinstance(table, dict):
        raise _Fault(f"{place} must be a table")
    for key, value in table.items():
        if key not in keys:
            meant = "".join(f"; did you mean {near!r}?" for near in get_close_matches(key, keys, 1))
            raise _Fault(f"{place}: unknown key {key!r}{meant or '; it takes ' + ', '.join(keys)}")
        if type(value) is not keys[key] or value in ("", False):
            hint = f", written [[{'' if key == 'application' else 'application.'}{key}]]" if type(value) is dict else ""
            raise _Fault(f"{place}: {key} must be {_TYPE_NAMES[keys[key]]}{hint}")


def _one_of(table: Mapping[str, Any], keys: tuple[str, ...], place: str, needed: bool = True) -> str:
    given = [key for key in keys if key in table]
    if len(given) > 1 or (needed and not given):
        raise _Fault(f"{place}: give {'exactly' if needed else 'at most'} one of {', '.join(keys)}")
    return given[0] if given else ""


def _application(table: Any, number: int) -> ApplicationRules:
    name = table.get("name") if isinstance(table, dict) else None
    place = f"application {name!r}" if isinstance(name, str) else f"application {number}"
    _check(table, _APPLICATION_KEYS, place)
    if missing := next((key for key in ("name", "match") if key not in table), None):
        raise _Fault(f"{place}: {missing} is missing")
    if not all(isinstance(tool, str) for tool in table.get("tools", [])):
        raise _Fault(f"{place}: tools must be a list of names")
    return ApplicationRules(
        table["name"],
        table["match"],
        table.get("model", ""),
        tuple(table.get("tools", [])),
        tuple(_move(one, table["name"], f"move {n}") for n, one in enumerate(table.get("move", []), 1)),
        tuple(_documents(one, table["name"], f"documents {n}") for n, one in enumerate(table.get("documents", []), 1)),
    )


def _block(table: Any, keys: Mapping[str, type], place: str) -> tuple[Anchors, Message]:
    _check(table, _BLOCK_KEYS | dict(keys), place)
    start, end = _one_of(table, ("from", "after"), place), _one_of(table, ("through", "until"), place, needed=False)
    if table.get("in", "system") not in ("system", "user"):
        raise _Fault(f'{place}: in must be "system" or "user"')
    return Anchors(table[start], start == "from", table.get(end, ""), end == "through"), table.get("in", "system")


def _move(table: Any, application: str, label: str) -> MoveRule:
    place = f"application {application!r}, {label}"
    anchors, message = _block(table, {"to": str, "before": str, "permissions_stay": bool}, place)
    _one_of(table, ("to", "before"), place)
    if message == "user" and "to" in table:
        raise _Fault(f"{place}: a user's text stays in its message, so give before, not to")
    if table.get("to", Destination.SYSTEM) not in list(Destination):
        raise _Fault(f"{place}: to must be one of {', '.join(Destination)}")
    to = Destination(table.get("to", Destination.SYSTEM))
    name = f"{application}: {table.get('name', label)}"
    return MoveRule(name, anchors, to, message, table.get("before", ""), "permissions_stay" in table)


def _documents(table: Any, application: str, label: str) -> DocumentsRule:
    place = f"application {application!r}, {label}"
    anchors, message = _block(table, _DIVIDERS, place)
    kind = _one_of(table, tuple(_DIVIDERS), place)
    divider = table[kind] if _DIVIDERS[kind] is str else ""
    return DocumentsRule(f"{application}: {table.get('name', label)}", anchors, kind, divider, message)
