"""The one piece of code that moves text. It adds nothing but blank lines, and the order annotation if asked."""

from collections.abc import Sequence

from sors_proxy.planner.moves.destinations import host_of
from sors_proxy.planner.text.edits import Arrival, Cutting, Edits, Layout, Move, Reorder
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import BLANK_LINE, MESSAGE_BREAK, Span, Text, skip_space, space_before

_ENDS_BLANK = (BLANK_LINE, "\n\r\n")


class Mover:
    """Writes to `edits`. Offsets count through the messages that it is given, as `Edits.read_all` joins them."""

    __slots__ = ("_annotate", "_edits", "_prompt", "has_moved")

    def __init__(self, prompt: Prompt, edits: Edits, annotate: bool) -> None:
        self._prompt, self._edits, self._annotate = prompt, edits, annotate
        self.has_moved = False

    def lay_out(self, messages: Sequence[Text], layout: Layout) -> None:
        for change in layout.reorders:
            self.reorder(messages, change)
        self.move(messages, layout.moves)

    def move(self, messages: Sequence[Text], moves: Sequence[Move]) -> None:
        """A move with an arrival leaves its message, unless that would empty it."""
        arriving: dict[Arrival, list[str]] = {}
        base = 0
        for text in messages if moves else ():
            chars = self._edits.read(text)
            own = [_shifted(one, base) if base else one for one in moves if base <= one.start < base + len(chars)]
            if own and (cuttings := _moved(chars, own, self._annotate)):
                self._rewrite(text, cuttings)
                for one in own:
                    if one.arrival is not None:
                        arriving.setdefault(one.arrival, []).append(chars[one.start : one.end])
            base += len(chars) + len(MESSAGE_BREAK)
        for arrival, values in arriving.items():
            self._insert(arrival, BLANK_LINE.join(values))

    def reorder(self, messages: Sequence[Text], change: Reorder) -> None:
        base, places = 0, sorted(change.blocks)
        for text in messages:
            chars = self._edits.read(text)
            if places[0][0] < base + len(chars):
                break
            base += len(chars) + len(MESSAGE_BREAK)
        cuttings: list[Cutting] = []
        at = 0
        for (start, end), block in zip(places, change.blocks, strict=True):
            cuttings += [(at, start - base), (block[0] - base, block[1] - base)]
            at = end - base
        # Between the items of a JSON list, a line of prose would break it.
        if self._annotate and chars[places[0][0] - base] != '"':
            cuttings.append(_order_note([start for start, _ in change.blocks], change.subject))
        self._rewrite(text, [*cuttings, (at, len(chars))])

    def arrange(self, text: Text, blocks: Sequence[Span], annotated: int) -> None:
        """Make the text these blocks of itself. The annotation, if any, covers and follows so many of them."""
        cuttings: list[Cutting] = []
        for count, block in enumerate(blocks, 1):
            _append(cuttings, [block], text.chars)
            if count == annotated and self._annotate:
                cuttings.append(_order_note([start for start, _ in blocks[:count]]))
        self._rewrite(text, cuttings)

    def _insert(self, arrival: Arrival, values: str) -> None:
        if (text := host_of(self._prompt, arrival.index)) is None:
            raise LookupError("the message cannot hold text")
        chars = self._edits.read(text)
        at = len(chars) - arrival.tail if 0 <= arrival.tail <= len(chars) else 0
        cuttings: list[Cutting] = [(0, at)] if at else []
        _append(cuttings, [values], chars)
        _append(cuttings, [(at, len(chars))] if at < len(chars) else [], chars)
        self._rewrite(text, cuttings)

    def _rewrite(self, text: Text, cuttings: Sequence[Cutting]) -> None:
        self._edits.rewrite(text, cuttings)
        self.has_moved = True


def _shifted(one: Move, base: int) -> Move:
    return Move(one.start - base, one.end - base, one.to, one.landing - base, one.value, one.arrival)


def _moved(text: str, moves: Sequence[Move], annotate: bool) -> list[Cutting]:
    """What the text becomes. Nothing, if its blocks are in place already, or if nothing would be left of it."""
    cuts = _cuts(text, moves)
    staying = [one for one in moves if one.arrival is None]
    if len(staying) == len(moves) and len(cuts) == 1 and _are_in_place(text, moves, cuts[0]):
        return []
    cuttings: list[Cutting] = []
    at = 0
    for landing in sorted({one.landing for one in staying}):
        _append(cuttings, _without(text, at, landing, cuts), text)
        for one in staying:
            if one.landing == landing:
                _append(cuttings, [(one.start, one.end)], text)
        at = landing
    if annotate and staying:
        cuttings.append(_order_note([one[0] for one in cuttings if isinstance(one, tuple) and _has_words(text, *one)]))
    if at < len(text):
        _append(cuttings, _without(text, at, len(text), cuts), text)
    return cuttings


def _cuts(text: str, moves: Sequence[Move]) -> list[Span]:
    """By position. Blocks with only white space between them are one cut."""
    cuts: list[Span] = []
    for start, end in sorted([(one.start, one.end) for one in moves]):
        if cuts and not _has_words(text, cuts[-1][1], start):
            start = cuts.pop()[0]
        cuts.append((start, end))
    return cuts


def _are_in_place(text: str, moves: Sequence[Move], cut: Span) -> bool:
    landing = moves[0].landing
    if landing < cut[0] or _has_words(text, cut[1], landing):
        return False
    return [(one.start, one.landing) for one in moves] == sorted((one.start, landing) for one in moves)


def _without(text: str, at: int, end: int, cuts: list[Span]) -> list[Span]:
    """Of the white space on either side of a cut, the wider break stays, with the next line's indentation."""
    kept: list[Span] = []
    for start, stop in cuts:
        if stop <= at or start >= end:
            continue
        start, stop = max(start, at), min(stop, end)
        left, right = space_before(text, at, start), skip_space(text, stop, end)
        line_start = text.rfind("\n", stop, right) + 1 or right
        if left == at:
            at = line_start if right < end else end
        elif right == end:
            kept.append((at, left))
            at = end
        elif text.count("\n", stop, right) >= text.count("\n", left, start) and stop < right:
            kept.append((at, left))
            at = stop
        else:
            kept.append((at, text.rfind("\n", left, start) + 1 if line_start < right else start))
            at = line_start
    return [*kept, (at, end)] if at < end else kept


def _has_words(text: str, start: int, end: int) -> bool:
    return skip_space(text, start, end) < end


def _append(cuttings: list[Cutting], more: Sequence[Cutting], text: str) -> None:
    """Set off from what is there by a blank line."""
    if more and cuttings and not (isinstance(last := cuttings[-1], tuple) and text.endswith(_ENDS_BLANK, *last)):
        cuttings.append(BLANK_LINE)
    cuttings += more


def _order_note(starts: list[int], subject: str = "order of the parts") -> str:
    """One line that gives, for each part in its present order, the place that it had."""
    place = {start: number for number, start in enumerate(sorted(starts), 1)}
    return f"{BLANK_LINE}[Original {subject} above: {', '.join(str(place[start]) for start in starts)}]"
