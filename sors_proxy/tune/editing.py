"""Adds rules to the text of a rules file, and leaves all that is there as it is."""

import re
from collections.abc import Sequence

from sors_proxy.errors import SorsError
from sors_proxy.planner.moves.rules import ApplicationRules, DocumentsRule, MoveRule
from sors_proxy.rules_file import FORMAT_VERSION, application_as_toml, parse_rules, rule_as_toml

EMPTY_FILE = f"# Rules for Sors. Start it with RULES_FILE set to this file.\nformat_version = {FORMAT_VERSION}\n"

# With the comments above it, which are its own.
_APPLICATION = re.compile(r"^(?:[ \t]*#.*\n)*[ \t]*\[\[[ \t]*application[ \t]*\]\]", re.MULTILINE)


def add_rules(text: str, application: ApplicationRules, rules: Sequence[tuple[str, MoveRule | DocumentsRule]]) -> str:
    """Each rule comes with its comment."""
    before = parse_rules(text)
    names = [one.name for one in before]
    added = "".join(f"\n# {comment}\n{rule_as_toml(rule)}" for comment, rule in rules)
    if application.name not in names:
        return f"{text.rstrip()}\n\n{application_as_toml(application)}{added}"
    index = names.index(application.name)
    starts = [found.start() for found in _APPLICATION.finditer(text)]
    if len(starts) != len(names):
        raise SorsError(
            f"cannot tell where the application {application.name!r} ends; add these rules by hand:\n{added}"
        )
    at = starts[index + 1] if index + 1 < len(starts) else len(text)
    return f"{text[:at].rstrip()}\n{added}" + (f"\n{text[at:]}" if at < len(text) else "")
