"""Recognises a body that repeats an earlier one but for a one-line question and the digits of its slots.

Nothing else in it can differ, so it needs no parsing, and its system text is cut as the earlier one's was. A shortcut
holds a fingerprint and offsets, never text.
"""

import re
from collections.abc import Sequence
from hashlib import sha256

import msgspec

from sors_proxy.apis import Api, ParsedBody
from sors_proxy.apis.wire import Chunks, StringPart
from sors_proxy.planner import Plan, Planner
from sors_proxy.planner.learn.alignment import without_digits
from sors_proxy.planner.repeats import Precedent, precedent_of, repeat_plan
from sors_proxy.planner.text.strings import Piece, Span

# The inside of one JSON string, with no line break and no closing tag.
_is_question = re.compile(rb'(?:[^"\\/\x00-\x1f]++|/(?!static|dynamic)|\\["\\t]|\\u[0-9a-fA-F]{4})++').fullmatch
_KEY = slice(32, 192)
_USES = 512  # after which the request takes the long way, and shows whether the shortcut still holds
_MOST = 1024
_LARGEST = 192 << 10


class Shortcut(msgspec.Struct, gc=False):
    precedent: Precedent
    model: str
    system: Span
    question: int  # where it starts
    tail: int  # bytes behind it
    pieces: Sequence[Piece] | None  # of the system text, if that is edited
    digest: bytes = b""
    uses: int = 0


class Shortcuts:
    def __init__(self, planner: Planner) -> None:
        self._knowledge = planner.knowledge
        self._known: dict[tuple[bytes, str, bytes], Shortcut] = {}
        self.clear = self._known.clear

    def take(self, api: Api, body: bytes, caller: bytes) -> tuple[Plan, str, Chunks] | None:
        """The plan, the model and the body to forward."""
        shortcut = self._known.get((caller, api.path, without_digits(body[_KEY])))
        if shortcut is None or shortcut.uses >= _USES or not shortcut.question + shortcut.tail < len(body) < _LARGEST:
            return None
        question = body[shortcut.question : len(body) - shortcut.tail]
        if not _is_question(question) or _digest(shortcut, body) != shortcut.digest:
            return None
        start, end = shortcut.system
        system = body[start:end]
        if (plan := repeat_plan(self._knowledge, shortcut.precedent, system, question)) is None:
            return None
        shortcut.uses += 1
        if shortcut.pieces is None:
            return plan, shortcut.model, [body]
        edited = [system[piece[0] : piece[1]] if isinstance(piece, tuple) else piece for piece in shortcut.pieces]
        return plan, shortcut.model, [body[:start], *edited, body[end:]]

    def note(self, api: Api, body: bytes, caller: bytes, parsed: ParsedBody, plan: Plan) -> None:
        """After a request has taken the long way."""
        prompt = parsed.prompts[0]
        if prompt.turn_count != 1 or len(prompt.system) != 1 or prompt.new_tools or len(body) >= _LARGEST:
            return
        (text,), turn = prompt.system, prompt.turn(0)
        if (
            turn.role != "user"
            or len(turn.texts) != 1
            or turn.texts[0].changed
            or text.edits > text.changed
            or text.tagged
        ):
            return
        system, question = text.parts[0], turn.texts[0].parts[0]
        if len(text.parts) + len(turn.texts[0].parts) > 2 or not _is_question(question.raw):
            return
        precedent = precedent_of(self._knowledge, plan)
        if precedent is None or not isinstance(system, StringPart) or not isinstance(question, StringPart):
            return
        start, asked = system.node.start + 1 + system.skip, question.node.start + 1
        if start < asked:
            tail = len(body) - asked - question.size
            shortcut = Shortcut(precedent, prompt.model, (start, start + system.size), asked, tail, text.pieces)
            shortcut.digest = _digest(shortcut, body)
            if len(self._known) >= _MOST:
                self._known.clear()
            self._known[caller, api.path, without_digits(body[_KEY])] = shortcut


def _digest(shortcut: Shortcut, body: bytes) -> bytes:
    base, at, kept = shortcut.system[0], 0, list[bytes]()
    for start, end in shortcut.precedent.gaps:
        kept += (body[at : base + start], without_digits(body[base + start : base + end]))
        at = base + end
    return sha256(b"".join([*kept, body[at : shortcut.question], body[len(body) - shortcut.tail :]])).digest()
