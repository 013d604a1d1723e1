"""A text's lines, containers and headings together, with the lookups that blocks and guards need."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from sors_proxy.planner.text.containers import Container, find_containers
from sors_proxy.planner.text.lines import BANNER, Kind, Line, split_lines, wraps
from sors_proxy.planner.text.sentences import sentences
from sors_proxy.planner.text.strings import Span

_REACH = 600  # how much of a neighbouring line is read


class Outline:
    def __init__(self, text: str, changing: Sequence[bool] = ()) -> None:
        self.text = text
        self.lines = lines = split_lines(text, changing)
        self.containers = find_containers(text, lines)
        self._starts = [line.start for line in lines]
        self._container_starts = [container.start for container in self.containers]
        self._parents: dict[int, Container | None] = {}
        around: list[Container] = []
        for container in self.containers:
            while around and around[-1].end <= container.start:
                around.pop()
            self._parents[id(container)] = around[-1] if around else None
            around.append(container)
        self._static = [0, *accumulate(0 if line.changing else len(line.text) for line in lines)]
        self._walls = [line.start for line in lines if line.kind is Kind.WALL]
        # A heading that changes, amid changing text, belongs to an embedded file.
        self.headings = [
            index
            for index, line in enumerate(lines)
            if line.kind is Kind.HEADING and (not line.changing or line.level == BANNER)
        ]

    def index_at(self, offset: int) -> int:
        """Of the last line that starts at or before the offset."""
        return bisect_right(self._starts, offset) - 1

    def lines_in(self, start: int, end: int) -> list[Line]:
        return self.lines[max(0, self.index_at(start)) : bisect_left(self._starts, end)]

    def static_size(self, start: int, end: int) -> int:
        return self._static[bisect_left(self._starts, end)] - self._static[max(0, self.index_at(start))]

    def around(self, start: int, end: int) -> list[Container]:
        """The containers that hold the span, innermost first."""
        index = bisect_right(self._container_starts, start) - 1
        container, found = self.containers[index] if index >= 0 else None, []
        while container is not None:
            if container.end >= end:
                found.append(container)
            container = self._parents[id(container)]
        return found

    def holder(self, start: int, end: int) -> Container | None:
        """The innermost container that holds the span and more."""
        return next((one for one in self.around(start, end) if (one.start, one.end) != (start, end)), None)

    def opened_by(self, line: Line) -> Container | None:
        index = bisect_left(self._container_starts, line.start)
        opens = index < len(self.containers) and self._container_starts[index] == line.start
        return self.containers[index] if opens else None

    def message_at(self, offset: int) -> Span:
        index = bisect_right(self._walls, offset)
        start = self._walls[index - 1] + 3 if index else 0
        return start, self._walls[index] - 2 if index < len(self._walls) else len(self.text)

    def headings_over(self, offset: int, holder: Container | None = None) -> list[Line]:
        """Those of one container, or of the message itself, that the offset stands under. The nearest comes first."""
        found: list[Line] = []
        limit = holder.start if holder else self.message_at(offset)[0]
        for index in reversed(self.headings[: bisect_left(self.headings, bisect_left(self._starts, offset))]):
            line = self.lines[index]
            if line.start < limit:
                break
            if (not found or line.level < found[-1].level) and self.holder(line.start, line.end) is holder:
                found.append(line)
                if line.level <= 1:
                    break
        return found

    def sentences_at(self, index: int) -> list[Span]:
        """Those of a line, with the parts of them that are wrapped onto its neighbours."""
        lines, first, last = self.lines, index, index
        while first > max(0, index - 3) and wraps(lines[first - 1], lines[first]):
            first -= 1
        while last + 1 < min(len(lines), index + 4) and wraps(lines[last], lines[last + 1]):
            last += 1
        spans = sentences(self.text, lines[first].start, lines[last].end)
        return [(start, end) for start, end in spans if end > lines[index].start and start < lines[index].end]

    def is_in_quotes(self, offset: int) -> bool:
        """Whether its paragraph has opened a quotation or a bracket ahead of the offset, and not closed it."""
        ahead = self.text[max(0, offset - _REACH) : offset].replace("\r", "").rpartition("\n\n")
        if not ahead[1] and offset > _REACH:
            return False
        return ahead[2].count('"') % 2 == 1 or any(
            ahead[2].count(a) > ahead[2].count(b) for a, b in ("()", "“”", "「」")
        )

    def before(self, offset: int) -> tuple[Line | None, str]:
        """The line that holds the last words ahead of the offset in its message, and their sentence."""
        index = bisect_left(self._starts, offset) - 1
        if index < 0 or self.lines[index].kind is Kind.WALL:
            return None, ""
        line = self.lines[index]
        return line, last_sentence(self.text[line.start : min(line.end, offset)][-_REACH:])

    def after(self, offset: int) -> tuple[Line | None, str]:
        """The same behind the offset. A rule line is passed over."""
        index = self.index_at(offset - 1)
        index += offset >= self.lines[index].end
        index += index < len(self.lines) and self.lines[index].kind is Kind.RULE
        if index >= len(self.lines) or self.lines[index].kind is Kind.WALL:
            return None, ""
        line = self.lines[index]
        start = max(line.start, offset)
        return line, first_sentence(self.text[start : min(line.end, start + _REACH)])


def first_sentence(text: str) -> str:
    line = text.lstrip()[:_REACH].partition("\n")[0]
    return line[slice(*sentences(line, 0, len(line))[0])].strip()


def last_sentence(text: str) -> str:
    line = text.rstrip()[-_REACH:].rpartition("\n")[2]
    return line[slice(*sentences(line, 0, len(line))[-1])].strip()
