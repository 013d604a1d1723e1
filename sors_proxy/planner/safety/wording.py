"""A word list, and the ways to look for it."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

from sors_proxy.planner.text.sentences import UNSPACED

_HAS_UNSPACED = re.compile(f"[{UNSPACED}]")
# Latin, Greek and Cyrillic. Beside a letter of any other script, a word has ended.
_LETTER = "[a-zß-ӿ]"
_MARKUP = ' \t\r\n*_#>-•(["“¿'


class Wording:
    """Compiled on first use, which keeps the commands' start-up short."""

    all: ClassVar[list["Wording"]] = []

    def __init__(self, entries: str) -> None:
        self.entries = entries
        Wording.all.append(self)

    def within(self, text: str) -> bool:
        return self._pattern_for(text).search(text.lower()) is not None

    def matches(self, text: str) -> Iterator[re.Match[str]]:
        return self._pattern_for(text).finditer(text.lower())

    def opens(self, text: str) -> bool:
        opening = text[:200].lstrip(_MARKUP).lower()
        return self._pattern_for(opening).match(opening) is not None

    def is_all_of(self, text: str) -> bool:
        return self._pattern_for(text).fullmatch(text.strip().lower()) is not None

    def removed_from(self, text: str) -> str:
        return self._pattern_for(text).sub(" ", text.lower())

    def prepare(self) -> None:
        self._pattern_for("")
        self._pattern_for("\u3040")

    def __or__(self, other: "Wording") -> "Wording":
        return Wording(f"{self.entries}, {other.entries}")

    def _pattern_for(self, text: str) -> re.Pattern[str]:
        return self._spaced if text.isascii() or not _HAS_UNSPACED.search(text) else self._any_script

    @cached_property
    def _spaced(self) -> re.Pattern[str]:
        return re.compile(self._alternatives(unspaced=False).join((f"(?<!{_LETTER})(?:", f")(?!{_LETTER})")))

    @cached_property
    def _any_script(self) -> re.Pattern[str]:
        return re.compile("|".join(filter(None, (self._spaced.pattern, self._alternatives(unspaced=True)))))

    def _alternatives(self, unspaced: bool) -> str:
        entries = (e for e in " ".join(self.entries.split()).split(", ") if bool(_HAS_UNSPACED.search(e)) is unspaced)
        # Bounded, so that a text without spaces cannot make a search quadratic.
        source = "|".join(entries).replace(" ?", r"\s?").replace(" ", r"\s{1,8}")
        return re.sub(r"(\\[wS])([*+])", lambda found: f"{found[1]}{{{int(found[2] == '+')},30}}", source)


def prepare_word_lists() -> None:
    """For a server, whose first requests should not wait for that."""
    for wording in Wording.all:
        wording.prepare()
