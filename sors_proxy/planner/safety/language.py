"""Whether the guards can read a text. In any other language they would miss its pointers."""

import re
from collections.abc import Iterable

from sors_proxy.planner.safety import words as w
from sors_proxy.planner.text.sentences import UNSPACED

_HAS_UNSPACED = re.compile(f"[{UNSPACED}]")
_LEAST_WORDS = 6  # a shorter line may do without function words
_WORDS_READ = 40


def is_unreadable(line: str) -> bool:
    """Prose with none of the short words of a language that the guards know."""
    if " the " in line and (" and " in line or " to " in line or " of " in line):
        return False
    found = line[: 10 * _WORDS_READ].split()[:_WORDS_READ]
    if not line.isascii():
        if _HAS_UNSPACED.search(line, 0, 200):
            return False
        if len(found) < _LEAST_WORDS and sum(char > "\u052f" and char.isalpha() for char in line[:200]) > 10:
            return True  # Thai, say, which sets no spaces between words
    if len(found) < _LEAST_WORDS:
        return False
    if sum(word.rstrip(".,:").lower() in w.FUNCTION_WORDS for word in found) > len(found) // 14:
        return False
    # Code, figures and lists of names are in no language.
    return sum(word[0].isalpha() and not word[0].isupper() and word[-1] not in ")=_" for word in found) > 0.55 * len(
        found
    )


def is_readable(lines: Iterable[str]) -> bool:
    sizes = [(len(line), is_unreadable(line)) for line in lines]
    return sum(size for size, unreadable in sizes if unreadable) <= 0.15 * sum(size for size, _ in sizes)
