"""What is concluded about one text: which of its slots change, which of those may move, and where to."""

import msgspec

from sors_proxy.planner.candidates import Shape
from sors_proxy.planner.history import SlotHistory
from sors_proxy.planner.prompt import BLANK_LINE, Layout, Piece
from sors_proxy.planner.reasons import Reason


class Slot(msgspec.Struct, frozen=True):
    """A dynamic place in a family's template."""

    key: bytes
    shape: Shape
    history: SlotHistory
    refusal: Reason | None
    gain: int  # static characters that it stands in front of
    light: bool  # it holds little that is static, so it loses little by going past the history
    # The white space that leaves with it, in escaped bytes.
    space_before: int = 0
    space_after: int = 0


class Filled(msgspec.Struct):
    """A slot and its content in one request. Offsets count escaped bytes."""

    slot: Slot
    start: int
    end: int
    value: bytes
    novel: bool


class Reading(msgspec.Struct):
    filled: list[Filled]  # by position
    tail: int  # bytes at the end that stay behind moved text: the query, or a last lead-in
    fixed: bytes  # fingerprint of everything outside the slots
    static_size: int
    steady: bool  # nothing that has to stay changes from request to request
    verdict: Reason  # what to report if nothing moves
    whole: bytes = b""  # fingerprint of the text, if it has no slot
    assigns_work: bool = False  # it says that user messages are to be translated, edited or reviewed


def rearrange(raw: bytes, tail: int, moved: list[Filled], removed: list[Filled], annotate: bool) -> Layout:
    """Put `moved`, in that order, just ahead of the tail, and take `removed` out."""
    landing = len(raw) - tail
    pieces: list[Piece] = []
    at = 0
    taken = moved + removed
    for one in sorted(taken, key=_position) if len(taken) > 1 else taken:
        if (start := one.start - one.slot.space_before) > at:
            pieces.append((at, start))
        at = one.end + one.slot.space_after
    if at < landing:
        pieces.append((at, landing))
    staying = [piece[0] for piece in pieces if isinstance(piece, tuple)] if annotate and moved else []
    for one in moved:
        if pieces and not _ends_blank(raw, pieces[-1]):
            pieces.append(BLANK_LINE)
        pieces.append((one.start, one.end))
    if annotate and moved:
        pieces.append(order_note([*staying, *(one.start for one in moved)]))
    if tail:
        if pieces and not _ends_blank(raw, pieces[-1]):
            pieces.append(BLANK_LINE)
        pieces.append((landing, len(raw)))
    return Layout(tuple(pieces), True)


def order_note(starts: list[int], subject: str = "order of the parts") -> bytes:
    """One line that gives, for each part in its present order, the place that it had."""
    place = {start: number for number, start in enumerate(sorted(starts), 1)}
    return BLANK_LINE + f"[Original {subject} above: {', '.join(str(place[start]) for start in starts)}]".encode()


def _position(one: Filled) -> int:
    return one.start


def _ends_blank(raw: bytes, piece: Piece) -> bool:
    return isinstance(piece, tuple) and raw.endswith((BLANK_LINE, rb"\n\r\n"), *piece)
