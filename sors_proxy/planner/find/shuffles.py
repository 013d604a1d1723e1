"""Finds closed sibling elements that never change, but come in ever different orders."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from sors_proxy.planner.find.alignment import HashedLines, Sample
from sors_proxy.planner.text.containers import Container, Shape
from sors_proxy.planner.text.outline import Outline

_LEAST_ORDERS = 3
_LEAST_ELEMENTS, _MOST_ELEMENTS = 3, 256


def shuffled_elements(text: str, lines: HashedLines, earlier: Sequence[Sample]) -> list[Container]:
    """Only elements: nothing marks where a paragraph or a section ends, so it would drag other text along."""
    if len(earlier) + 1 < _LEAST_ORDERS or "</" not in text:
        return []
    shared = set(lines.prints).intersection(*(sample.lines for sample in earlier))
    unique = {line for line, count in Counter(lines.prints).items() if count == 1 and line in shared}

    def is_shuffled(marks: set[bytes]) -> bool:
        texts = (lines.prints, *(sample.lines for sample in earlier))
        return len({tuple(filter(marks.__contains__, one)) for one in texts}) >= _LEAST_ORDERS

    if not is_shuffled(unique):
        return []
    ends = list(accumulate(len(line) + 1 for line in text.split("\n")))
    for run in _sibling_runs(Outline(text)):
        numbered = zip(lines.numbers, lines.prints, strict=True)
        own = {line for number, line in numbered if run[0].start < ends[number] - 1 <= run[-1].end + 1}
        if own <= shared and is_shuffled(own & unique):
            return run
    return []


def _sibling_runs(outline: Outline) -> list[list[Container]]:
    """Elements of one name, with only white space between them. Outer ones come first."""
    runs: list[list[Container]] = []
    open_runs: dict[str, list[Container]] = {}
    for element in (one for one in outline.containers if one.shape is Shape.ELEMENT and one.closed):
        run = open_runs.get(element.name)
        if run and run[-1].end <= element.start and not outline.text[run[-1].end : element.start].strip():
            run.append(element)
        else:
            open_runs[element.name] = [element]
            runs.append(open_runs[element.name])
    return [run for run in runs if _LEAST_ELEMENTS <= len(run) <= _MOST_ELEMENTS][:8]
