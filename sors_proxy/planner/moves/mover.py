"""The one piece of code that moves text. It adds nothing but blank lines, and the order annotation if asked."""

from collections.abc import Sequence

from sors_proxy.planner.text.edits import Edits, Home, Move, Reorder
from sors_proxy.planner.text.prompt import Prompt
from sors_proxy.planner.text.strings import BLANK_LINE, MESSAGE_BREAK, Piece, Span, Text, skip_space, space_before

_ENDS_BLANK = (BLANK_LINE, rb"\n\r\n")


def carry_out(prompt: Prompt, messages: Sequence[Text], edits: Edits, annotate: bool) -> bool:
    """Returns whether anything changed."""
    for one in edits.reorders:
        reorder(messages, one, annotate)
    return (bool(edits.moves) and move(prompt, messages, edits.moves, annotate)) or bool(edits.reorders)


def move(prompt: Prompt, messages: Sequence[Text], moves: Sequence[Move], annotate: bool) -> bool:
    """Offsets count through the messages as joined. A move with a home leaves its message, unless that empties it."""
    arriving: dict[Home, list[bytes]] = {}
    changed, base = False, 0
    for text in messages:
        size = len(text.raw)
        own = moves if len(messages) == 1 else [_shifted(one, base) for one in moves if base <= one.start < base + size]
        changed |= bool(own) and _move_within(text, own, arriving, annotate)
        base += size + len(MESSAGE_BREAK)
    for home, values in arriving.items():
        _insert(host_of(prompt, home.index), home.tail, values)
    return changed


def reorder(messages: Sequence[Text], change: Reorder, annotate: bool) -> None:
    base, places = 0, sorted(change.blocks)
    for text in messages:
        if places[0][0] < base + len(text.raw):
            break
        base += len(text.raw) + len(MESSAGE_BREAK)
    pieces: list[Piece] = []
    at = 0
    for (start, end), block in zip(places, change.blocks, strict=True):
        pieces += [(at, start - base), (block[0] - base, block[1] - base)]
        at = end - base
    # Between the items of a JSON list, a line of prose would break it.
    if annotate and not text.raw.startswith(rb"\"", places[0][0] - base):
        pieces.append(_order_note([start for start, _ in change.blocks], change.subject))
    text.apply([*pieces, (at, len(text.raw))])


def arrange(text: Text, blocks: Sequence[Span], annotated: int) -> None:
    """Make the text these blocks of itself. The annotation, if any, covers and follows so many of them."""
    pieces: list[Piece] = []
    for count, block in enumerate(blocks, 1):
        _append(pieces, [block], text.raw)
        if count == annotated:
            pieces.append(_order_note([start for start, _ in blocks[:count]]))
    text.apply(pieces)


def host_of(prompt: Prompt, index: int) -> Text | None:
    """The text of a message that can take a value."""
    turn = prompt.turn(index)
    if turn.role == "tool":
        return turn.result
    return turn.texts[0] if turn.role == "user" and turn.texts else None


def _shifted(one: Move, base: int) -> Move:
    return Move(one.start - base, one.end - base, one.to, one.landing - base, one.value, one.home)


def _move_within(text: Text, moves: Sequence[Move], arriving: dict[Home, list[bytes]], annotate: bool) -> bool:
    raw = text.raw
    cuts = _cuts(raw, moves)
    staying = [one for one in moves if one.home is None]
    if len(staying) == len(moves) and len(cuts) == 1 and _are_in_place(raw, moves, cuts[0]):
        return False
    pieces: list[Piece] = []
    at = 0
    for landing in sorted({one.landing for one in staying}):
        _append(pieces, _without(raw, at, landing, cuts), raw)
        for one in staying:
            if one.landing == landing:
                _append(pieces, [(one.start, one.end)], raw)
        at = landing
    if annotate and staying:
        pieces.append(
            _order_note([piece[0] for piece in pieces if isinstance(piece, tuple) and _has_words(raw, *piece)])
        )
    if at < len(raw):
        _append(pieces, _without(raw, at, len(raw), cuts), raw)
    if not pieces:
        return False
    for one in moves:
        if one.home is not None:
            arriving.setdefault(one.home, []).append(raw[one.start : one.end])
    text.apply(pieces)
    return True


def _cuts(raw: bytes, moves: Sequence[Move]) -> list[Span]:
    """By position. Units with only white space between them are one cut."""
    if len(moves) == 1:
        return [(moves[0].start, moves[0].end)]
    cuts: list[Span] = []
    for start, end in sorted([(one.start, one.end) for one in moves]):
        if cuts and not _has_words(raw, cuts[-1][1], start):
            start = cuts.pop()[0]
        cuts.append((start, end))
    return cuts


def _are_in_place(raw: bytes, moves: Sequence[Move], cut: Span) -> bool:
    landing = moves[0].landing
    if landing < cut[0] or _has_words(raw, cut[1], landing):
        return False
    return [(one.start, one.landing) for one in moves] == sorted((one.start, landing) for one in moves)


def _without(raw: bytes, at: int, end: int, cuts: list[Span]) -> list[Span]:
    """Of the white space on either side of a cut, the wider break stays, with the next line's indentation."""
    kept: list[Span] = []
    for start, stop in cuts:
        if stop <= at or start >= end:
            continue
        start, stop = max(start, at), min(stop, end)
        left, right = space_before(raw, at, start), skip_space(raw, stop, end)
        line_start = raw.rfind(rb"\n", stop, right) + 2 if raw.find(rb"\n", stop, right) >= 0 else right
        if left == at:
            at = line_start if right < end else end
        elif right == end:
            kept.append((at, left))
            at = end
        elif raw.count(rb"\n", stop, right) >= raw.count(rb"\n", left, start) and stop < right:
            kept.append((at, left))
            at = stop
        else:
            kept.append((at, raw.rfind(rb"\n", left, start) + 2 if line_start < right else start))
            at = line_start
    return [*kept, (at, end)] if at < end else kept


def _has_words(raw: bytes, start: int, end: int) -> bool:
    return skip_space(raw, start, end) < end


def _append(pieces: list[Piece], spans: Sequence[Piece], raw: bytes) -> None:
    """Set off from what is there by a blank line."""
    if spans and pieces and not (isinstance(last := pieces[-1], tuple) and raw.endswith(_ENDS_BLANK, *last)):
        pieces.append(BLANK_LINE)
    pieces += spans


def _insert(text: Text | None, tail: int, values: list[bytes]) -> None:
    if text is None:
        raise LookupError("the message cannot hold text")
    size = len(text.raw)
    at = size - tail if 0 <= tail <= size else 0
    pieces: list[Piece] = [(0, at)] if at else []
    _append(pieces, [BLANK_LINE.join(values)], text.raw)
    _append(pieces, [(at, size)] if at < size else [], text.raw)
    text.apply(pieces)


def _order_note(starts: list[int], subject: str = "order of the parts") -> bytes:
    """One line that gives, for each part in its present order, the place that it had."""
    place = {start: number for number, start in enumerate(sorted(starts), 1)}
    return BLANK_LINE + f"[Original {subject} above: {', '.join(str(place[start]) for start in starts)}]".encode()
