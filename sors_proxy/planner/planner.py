"""Plans one request: tools, system text, user text, and what its conversation must remember."""

import msgspec

from sors_proxy.planner import wordings as w
from sors_proxy.planner.blocks import TooLarge, check_size
from sors_proxy.planner.candidates import Shape
from sors_proxy.planner.conversations import IN_SYSTEM, Conversations, Memory, Placed, Rewritten
from sors_proxy.planner.documents import DocumentOrders
from sors_proxy.planner.history import SlotHistory
from sors_proxy.planner.options import Options
from sors_proxy.planner.placement import belongs_past_history, home_for, insert, worth_moving
from sors_proxy.planner.prompt import Layout, Prompt, Text
from sors_proxy.planner.reader import Reader
from sors_proxy.planner.reading import Filled, Reading, Slot, rearrange
from sors_proxy.planner.reasons import Reason
from sors_proxy.planner.shuffles import settle, shuffled_units
from sors_proxy.planner.tables import Table, fingerprint
from sors_proxy.planner.tools import ToolOrder, ToolOrders

_COUNTS_TOOLS = w.Wording(
    "the (?:first|second|third|last)(?: listed| available)? (?:tool|function), (?:tools|functions).{0,30} order"
)
_NOTHING = Memory()


class Plan(msgspec.Struct):
    """What was done to a prompt. The prompt itself holds the result."""

    outcome: Reason = Reason.NO_GAIN
    turn_would_help: bool = False
    # Each slot that was found, as escaped text, and what became of it. Filled only on request.
    findings: list[tuple[bytes, Reason]] = msgspec.field(default_factory=list)

    def note(self, reason: Reason) -> None:
        """Keep the reason that says most."""
        if (
            reason is Reason.REORDERED
            or self.outcome is Reason.NO_GAIN
            or (self.outcome is Reason.LEARNING and reason is not Reason.NO_GAIN)
        ):
            self.outcome = reason


class Planner:
    def __init__(self, options: Options, explain: bool = False) -> None:
        self.options, self.explain = options, explain
        self.reader = Reader(options)
        self.conversations = Conversations(2 * options.max_fingerprints)
        self.tools = ToolOrders(max(16, options.max_fingerprints // 10))
        self.documents = DocumentOrders(5 * options.max_fingerprints)
        self.tagged_slots: Table[SlotHistory] = Table(max(16, options.max_fingerprints // 10))

    def plan(self, prompt: Prompt) -> Plan:
        """Edit the prompt in place. Tags must have been handled."""
        if prompt.layout_matters:
            return Plan(Reason.LAYOUT_DEPENDENT)
        return _Planning(self, prompt).run() if prompt.turn_count else Plan()


class _Planning:
    __slots__ = ("has_history", "last", "options", "plan", "planner", "prompt", "scope")

    def __init__(self, planner: Planner, prompt: Prompt) -> None:
        self.planner, self.options, self.prompt = planner, planner.options, prompt
        self.plan = Plan()
        self.scope = prompt.scope
        self.last, self.has_history = planner.conversations.before(prompt) if prompt.turn_count > 2 else (None, False)

    def run(self) -> Plan:
        prompt, conversations = self.prompt, self.planner.conversations
        last = self.last or _NOTHING
        key = conversations.key(prompt, prompt.turn_count - 1) if prompt.conversational else b""
        tools = self._order_tools(last.tools) if prompt.tools and self.options.auto_detect else ()
        try:
            system = self._read_system(last) if prompt.system else None
        except TooLarge:
            system = self._skip()
        untouched = system.whole if system else b""
        # A conversation that began before a slot was learned would lose its cache to the new layout.
        if last.untouched and not untouched and prompt.system and fingerprint(prompt.system.raw) == last.untouched:
            untouched = last.untouched
        slots = [one for one in system.filled if one.slot.refusal is None] if system and not untouched else []

        newest = prompt.turn(prompt.turn_count - 1)
        user_text = newest.texts[0] if newest.role == "user" and newest.texts and self.last is None else None
        fixed = system.fixed if system else b""
        user = again = None
        layouts: list[Layout] = []
        if user_text is not None and len(user_text.raw) > self.options.min_block_length and self.options.auto_detect:
            # A message that has been sent before goes as it did then, unless other instructions now apply to it.
            again = conversations.get(key) if key else None
            again = again if again is not None and again.fixed == fixed else None
            try:
                user = self._read_user(user_text, system, layouts, again is None)
            except TooLarge:
                user = self._skip()

        placed, notes = self._place_system(system, slots, user_text, user) if system and slots else ((), {})
        rewritten = last.rewritten
        if again is not None:
            rewritten = again.rewritten
        elif user_text is not None and user is not None:
            self._place_user(user_text, user, slots, placed, layouts)
        for earlier in rewritten:
            self._repeat(earlier)
        if layouts:
            rewritten = (*rewritten, Rewritten(prompt.turn_count - 1, newest.identity, tuple(layouts)))
        for home, values in notes.items():
            insert(prompt, home, values)
        if key:
            conversations.remember(key, Memory(last.requests + 1, placed, rewritten, tools, fixed, untouched))
        if self.plan.turn_would_help and self.plan.outcome is Reason.NO_GAIN:
            self.plan.outcome = Reason.TURN_WOULD_HELP
        return self.plan

    def _skip(self) -> Reading | None:
        self.plan.note(Reason.TOO_LARGE)
        return None

    def _order_tools(self, before: ToolOrder) -> ToolOrder:
        orders = self.planner.tools
        name, sent = orders.identify(self.prompt.tools)
        self.scope += name
        wanted = before if before == sent or sorted(before) == sorted(sent) else orders.first_order(name, sent)
        if wanted == sent or len(set(sent)) < len(sent):
            return sent
        if not before and _COUNTS_TOOLS.within(
            self._user_words() + (self.prompt.system.chars if self.prompt.system else "")
        ):
            self.plan.note(Reason.PINNED_BY_COUNT)
            return ()
        place = {tool: index for index, tool in enumerate(sent)}
        self.prompt.tool_order = [place[tool] for tool in wanted]
        self.plan.note(Reason.REORDERED)
        return wanted

    def _read_system(self, last: Memory) -> Reading | None:
        text, reader, options = self.prompt.system, self.planner.reader, self.options
        if text is None or text.tagged is not None:
            return self._read_tagged(text) if text else None
        if not options.auto_detect:
            return None
        if options.reorder_documents:
            self._order_documents(text, self.scope, self._user_words(), [])
        reading = reader.recognise(text, self.scope)
        if reading is None:
            parsed = reader.learn(text, self.scope)
            groups = shuffled_units(parsed)
            if groups and self._apply(text, settle(text.chars, groups, self._user_words(), options.annotate), []):
                parsed = reader.reparse(text, parsed)
            reading = reader.conclude(text, parsed, context=None, fixed_before=last.fixed, memorable=not groups)
        self._report(text, reading)
        return reading

    def _read_tagged(self, text: Text) -> Reading:
        """Its dynamic blocks already close it. As a slot, they can still go past the history."""
        size = len(text.raw)
        start, end = (size - text.tagged.dynamic, size - text.tagged.query) if text.tagged else (size, size)
        fixed = fingerprint(memoryview(text.raw)[:start])
        filled = []
        if 0 < start < end == size and not self.options.annotate:
            history = self.planner.tagged_slots.get(fixed) or SlotHistory(is_statement=False)
            self.planner.tagged_slots.put(fixed, history)
            value = fingerprint(text.raw[start:end])
            space = len(text.raw[:start]) - len(_without_trailing_space(text.raw[:start]))
            slot = Slot(b"tagged", Shape.CONTAINER, history, None, 0, True, space)
            filled.append(Filled(slot, start, end, value, history.see(value)))
        return Reading(filled, 0, fixed, start, True, Reason.NO_GAIN)

    def _read_user(self, text: Text, system: Reading | None, layouts: list[Layout], is_new: bool) -> Reading | None:
        if text.tagged is not None or (rb"\n" not in text.raw and len(text.parts) == 1):
            return None
        prompt, reader = self.prompt, self.planner.reader
        # What it shares with other requests is of use only behind the same earlier text.
        earlier = [
            prompt.turn(index).identity for index in {0, prompt.turn_count - 2} if 0 <= index < prompt.turn_count - 1
        ]
        scope = fingerprint(b"".join([b"user", self.scope, system.fixed if system else b"", *earlier]))
        if self.options.reorder_documents and is_new:
            self._order_documents(text, scope, self._context(), layouts)
        reading = reader.recognise(text, scope) or reader.conclude(
            text, reader.learn(text, scope), context=self._context()
        )
        self._report(text, reading)
        return reading

    def _order_documents(self, text: Text, scope: bytes, elsewhere: str, layouts: list[Layout]) -> None:
        check_size(text.raw)
        result = self.planner.documents.plan(
            text.chars, scope, elsewhere, text is self.prompt.system, self.options.annotate
        )
        if result is not None:
            self._apply(text, result, layouts)

    def _place_system(
        self, system: Reading, slots: list[Filled], user_text: Text | None, user: Reading | None
    ) -> tuple[tuple[Placed, ...], dict[Placed, list[bytes]]]:
        """Lay the system text out. Returns where each slot went, and the values to insert into other messages."""
        prompt, options, last, text = self.prompt, self.options, self.last, self.prompt.system
        assert text is not None
        may_leave = self.has_history or prompt.tools or user or (user_text and user_text.tagged)
        homes = self._homes(system, slots, user_text, user, len(text.raw)) if may_leave and system.steady else {}
        staying = [one for one in slots if one.slot.key not in homes] if homes else slots
        leaving = [one for one in slots if one.slot.key in homes] if homes else []
        moved = worth_moving(staying, options.min_block_length, last.placed if last else ())
        notes: dict[Placed, list[bytes]] = {}
        for one in leaving:
            home = homes[one.slot.key]
            notes.setdefault(Placed(b"", b"", home.home, home.tail), []).append(text.raw[one.start : one.end])
        if moved or leaving:
            if self.planner.explain:
                self._found(text, moved + leaving)
            self._apply(text, rearrange(text.raw, system.tail, moved, leaving, options.annotate), [])
        return (*[Placed(one.slot.key, one.value) for one in moved or staying], *homes.values()), notes

    def _homes(
        self, system: Reading, slots: list[Filled], user_text: Text | None, user: Reading | None, size: int
    ) -> dict[bytes, Placed]:
        """Where the slots go that leave the system text."""
        query_size = -1  # unless the user message holds static text, which a slot must then follow
        if user_text is not None and user_text.tagged is not None:
            query_size = user_text.tagged.query if user_text.tagged.query < len(user_text.raw) else -1
        elif user is not None and user.tail and user.static_size >= self.options.min_block_length:
            query_size = user.tail if user.verdict is not Reason.TEXT_UNDER_WORK else -1
        static_follows = bool(self.prompt.tools) or query_size >= 0
        would_empty_it = (
            sum(one.end - one.start + one.slot.space_before + one.slot.space_after for one in slots) + 4 >= size
        )
        homes: dict[bytes, Placed] = {}
        for one in () if would_empty_it else slots:
            if one.slot.light and belongs_past_history(one, self.last, self.has_history, static_follows):
                if not self.options.into_turn:
                    self.plan.turn_would_help = True
                elif not system.assigns_work and (home := home_for(one, self.prompt, self.last, query_size)):
                    homes[one.slot.key] = home
        return homes

    def _place_user(
        self, text: Text, user: Reading, system_slots: list[Filled], placed: tuple[Placed, ...], layouts: list[Layout]
    ) -> None:
        ahead = {one.key for one in placed if one.home == IN_SYSTEM}
        if any(one.slot.history.restless and one.slot.key in ahead for one in system_slots):
            return  # the engine starts afresh before it reaches this message
        moved = worth_moving([one for one in user.filled if one.slot.refusal is None], self.options.min_block_length)
        if moved:
            if self.planner.explain:
                self._found(text, moved)
            self._apply(text, rearrange(text.raw, user.tail, moved, [], self.options.annotate), layouts)

    def _repeat(self, earlier: Rewritten) -> None:
        if earlier.index < self.prompt.turn_count:
            turn = self.prompt.turn(earlier.index)
            if turn.identity == earlier.identity and turn.texts:
                for layout in earlier.layouts:
                    self._apply(turn.texts[0], layout, [])

    def _apply(self, text: Text, result: Layout | Reason, layouts: list[Layout]) -> bool:
        if not isinstance(result, Layout):
            self.plan.note(result)
            return False
        text.apply(result)
        layouts.append(result)
        self.plan.outcome = Reason.REORDERED
        return True

    def _report(self, text: Text, reading: Reading) -> None:
        if reading.verdict is not Reason.NO_GAIN:
            self.plan.note(reading.verdict)
        if self.planner.explain:
            self.plan.findings += (
                (text.raw[o.start : o.end], o.slot.refusal or Reason.NO_GAIN) for o in reading.filled
            )

    def _found(self, text: Text, moved: list[Filled]) -> None:
        self.plan.findings[:0] = ((text.raw[one.start : one.end], Reason.REORDERED) for one in moved)

    def _context(self) -> str:
        """What else may say how the newest user text is to be treated."""
        prompt = self.prompt
        first = max(0, prompt.turn_count - 3)
        others = [text for index in range(first, prompt.turn_count) for text in prompt.turn(index).texts]
        others.remove(prompt.turn(prompt.turn_count - 1).texts[0])
        texts = [prompt.system, *others] if prompt.system else others
        return "\n".join([*(text.chars for text in texts), prompt.surroundings()])

    def _user_words(self) -> str:
        turns = [self.prompt.turn(index) for index in {0, self.prompt.turn_count - 1}]
        return "\n".join([text.chars for turn in turns if turn.role == "user" for text in turn.texts])


def _without_trailing_space(raw: bytes) -> bytes:
    while raw.endswith((rb"\n", rb"\r")) and not raw.endswith((rb"\\n", rb"\\r")):
        raw = raw[:-2]
    return raw
