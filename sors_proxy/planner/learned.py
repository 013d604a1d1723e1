"""Lays out the system text and the newest user text by what was learned."""

from collections.abc import Sequence

from msgspec.structs import replace

from sors_proxy.planner.cost.ledger import UNDECIDED, Candidate, Decision, Entry, History, Ledger, Sized
from sors_proxy.planner.find.templates import Slot, Template, offset_of
from sors_proxy.planner.memory.conversations import Conversation, SystemText
from sors_proxy.planner.moves.destinations import with_arrivals
from sors_proxy.planner.reading import Reading
from sors_proxy.planner.request import NEW_CONVERSATION, Request
from sors_proxy.planner.safety.allow_list import may_hold_a_header
from sors_proxy.planner.safety.moments import keeps_advancing, moment_in
from sors_proxy.planner.safety.order import documents_in
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.safety.roles import value_may_leave
from sors_proxy.planner.safety.verdicts import objection_to_the_rest, still_holds
from sors_proxy.planner.text.edits import Layout, Move
from sors_proxy.planner.text.prompt import Content, Destination
from sors_proxy.planner.text.strings import fingerprint

_NOTHING: Sized = (b"", 0)
_LONGEST_CLOCK = 2000  # characters of fields in which a time is looked for


def lay_out_as_learned(request: Request, earlier: Conversation | None) -> tuple[SystemText, tuple[int, Layout] | None]:
    """Returns what the conversation must remember. `earlier` had the same system text, and its layout is repeated."""
    plan, system = request.plan, earlier.system if earlier else SystemText(Layout(request.system_text))
    plan.application = (earlier or request.last).application if request.system_text or request.continued else b""
    reading = None if request.steady else _read_system_text(request, earlier)
    if reading is not None:
        values = tuple([fingerprint(reading.text[start:end])[:8] for start, end in reading.gaps])
        system = SystemText(system.layout, values, reading.template.id if reading.template else b"")
        request.link_by(values)
    user = None if request.continued else _read_user_text(request, system.rest or request.system_text)

    layout, query_size = system.layout, _query_size(request, user)
    if reading is not None:
        moves = _choose_for_system_text(reading, query_size, may_change=earlier is None)
        layout = layout if earlier else Layout(layout.text, reading.reorders, moves)
    if layout.moves and request.options.into_turn:
        before = request.last.system.layout.moves
        layout = replace(layout, moves=with_arrivals(request.prompt, layout.moves, before, request.newest, query_size))

    # A user's text is laid out before a value is put into it.
    user_layout = request.last.user
    if user is not None:
        leaving = any(one.arrival for one in layout.moves)
        user_layout = _lay_out_user_text(user, system.rest, b"" if leaving else b"".join(system.values))
    else:
        request.repeat_user_layout(user_layout)
    request.mover.lay_out(request.prompt.system, layout if earlier else replace(layout, reorders=()))

    if reading is None and system.outcome:
        plan.note(Reason(system.outcome))
    if plan.turn_would_help and plan.outcome is Reason.NO_GAIN:
        plan.outcome = Reason.TURN_WOULD_HELP
    outcome = "" if plan.outcome is Reason.LEARNING else plan.outcome
    return SystemText(layout, system.values, system.rest, outcome), user_layout


def _read_system_text(request: Request, earlier: Conversation | None) -> Reading | None:
    messages, options = request.prompt.system, request.options
    known = request.knowledge.applications.get(earlier.application) if earlier else None
    if not messages or (known is not None and not known.templates):  # so far, its text has never changed
        return None
    reading = Reading(request, messages, request.system_text, request.lesson.scope + request.tools.application)
    if not any(text in request.edits.tagged for text in messages):
        if not options.auto_detect:
            return None
        request.plan.application = b""
        reading.read(may_settle=earlier is None)
    else:
        tagged = request.edits.tagged[messages[0]] if len(messages) == 1 else None
        if tagged is None or not 0 < tagged.dynamic < len(reading.text) or tagged.query or options.annotate:
            return None
        reading.read_tagged(tagged.dynamic)
    request.plan.application = request.plan.application or reading.finding.application
    return reading


def _read_user_text(request: Request, system_text: bytes) -> Reading | None:
    text, options, plan = request.user_text, request.options, request.plan
    if text is None or not options.auto_detect or text in request.edits.tagged:
        return None
    if rb"\n" not in text.raw or len(text.chars) <= options.min_block_length:
        return None
    may_parse = options.into_turn or options.reorder_documents or may_hold_a_header(text.chars)
    if request.system_text and not may_parse:
        return None
    # What it shares with other requests is of use only behind the same earlier text.
    ahead = (b"user", request.lesson.scope, request.tools.application, system_text, request.earlier_messages())
    reading = Reading(request, [text], request.edits.identify([text]), fingerprint(b"".join(ahead))).read(may_parse)
    plan.application = plan.application or reading.finding.application
    return reading


def _query_size(request: Request, user: Reading | None) -> int:
    """How much of the newest message must follow a value: -1 for all, unless it holds static text."""
    if user is None:
        return request.tagged_query_size() if request.edits.tagged else -1
    template = user.template
    if template is None or template.query is None or objection_to_the_rest(template, user.text, user.gaps, ()):
        return -1
    return len(user.text) - offset_of(template.query, user.gaps)


def _choose_for_system_text(reading: Reading, query_size: int, may_change: bool) -> tuple[Move, ...]:
    request = reading.request
    if may_change:
        _order_documents(reading)
    if not _has_a_slot_to_move(reading):
        return ()
    is_new = request.last is NEW_CONVERSATION
    midway, decision = (
        request.has_history and is_new,
        reading.application.decision if reading.application else UNDECIDED,
    )
    if reading.application is None or reading.application.wants_an_entry:
        before, size = request.measure()
        opening, tools = (
            _opening(request, query_size, size) if is_new else _NOTHING,
            (request.tools.id, request.tools.size),
        )
        ahead, behind = (tools, _NOTHING) if request.tools_first else (_NOTHING, tools)
        decision = _decide(reading, ahead, behind, History(request.thread_id, opening, before, size, midway))
    request.plan.turn_would_help = decision.turn_would_help
    return _moves(reading, decision) if may_change and (decision.applies_midway or not midway) else ()


def _opening(request: Request, query_size: int, size: int) -> Sized:
    """What other conversations may share with this one: examples, or static text ahead of the query."""
    if not request.newest and query_size < 0:
        return _NOTHING
    text = request.edits.read(request.user_text) if request.user_text else ""
    static = text[: len(text) - query_size] if query_size >= 0 else ""
    return fingerprint(request.earlier_messages() + static.encode()), max(0, size - len(text)) + len(static)


def _lay_out_user_text(reading: Reading, system_text: bytes, ahead: bytes) -> tuple[int, Layout] | None:
    request = reading.request
    # A message that has been sent before goes as it did then, unless other instructions now apply to it.
    for earlier in request.knowledge.conversations.at(request.key):
        if earlier.system.layout.text == request.system_text or (system_text and earlier.system.rest == system_text):
            request.repeat_user_layout(earlier.user)
            return earlier.user
    _order_documents(reading)
    moves = _moves(reading, _decide(reading, (ahead, 0), _NOTHING, History())) if _has_a_slot_to_move(reading) else ()
    request.mover.move(reading.messages, moves)
    layout = Layout(reading.fingerprint, reading.reorders, moves)
    return (request.newest, layout) if moves or reading.reorders else None


def _has_a_slot_to_move(reading: Reading) -> bool:
    """If not, the plan says why."""
    if reading.template is None:
        return False
    if any(slot.landing for slot in reading.template.slots):
        return True
    reading.request.plan.note(Reason(reading.template.refusal or Reason.NO_GAIN))
    return False


def _decide(reading: Reading, ahead: Sized, behind: Sized, history: History) -> Decision:
    """Enters the request in its application's ledger, and asks that which layout pays, if it is due."""
    application, template, text, gaps = reading.application, reading.template, reading.text, reading.gaps
    if application is None or template is None or not application.wants_an_entry:
        return application.decision if application else UNDECIDED
    timed = ((slot.key, text[slice(*gaps[slot.gap])]) for slot in template.slots if slot.verdict.must_advance)
    moments = tuple([(key, moment_in(value)) for key, value in timed if len(value) < _LONGEST_CLOCK])
    entry = Entry(template.id, reading.fingerprint, template.pieces(text, gaps), ahead, behind, history, moments)
    reading.finding.entry, decision = entry, application.decision
    if application.requests_until_a_decision <= 0:
        entries, options = (*application.entries, entry), reading.request.options
        slots = _candidates((template, *application.templates), entries, dict(decision.placement))
        unentered = {sample.text for sample in application.samples} - {one.text for one in application.entries}
        decision = reading.finding.decision = Ledger(entries, slots, unentered).decide(
            decision.placement, options.into_turn, application.has_conversations, options.min_block_length
        )
    return decision


def _candidates(
    templates: Sequence[Template], entries: Sequence[Entry], moving: dict[bytes, Destination]
) -> dict[bytes, Candidate]:
    def is_proven(slot: Slot) -> bool:
        moments = dict.fromkeys(moment for entry in entries for key, moment in entry.moments if key == slot.key)
        return not slot.verdict.must_advance or slot.key in moving or keeps_advancing(list(moments))

    verdicts: dict[bytes, Candidate] = {}
    for slot in (slot for template in templates for slot in template.slots if slot.landing):
        if slot.key not in verdicts and is_proven(slot):
            verdict = slot.verdict
            verdicts[slot.key] = Candidate(verdict.may_leave, verdict.content >= Content.CLOCK, verdict.ticks)
    return verdicts


def _moves(reading: Reading, decision: Decision) -> tuple[Move, ...]:
    """A known template excuses no new content, so what is about to move is judged again."""
    template, text, gaps, moves = reading.template, reading.text, reading.gaps, []
    if template is None or not decision.placement:
        refusal = Reason(template.refusal) if template and template.refusal else Reason.NO_GAIN
        reading.request.plan.note(Reason.LEARNING if decision.learning else refusal)
        return ()
    slots = {slot.key: slot for slot in template.slots}
    moving = [slots[key] for key, _ in decision.placement if key in slots and slots[key].landing]
    if reason := objection_to_the_rest(template, text, gaps, moving):
        reading.request.plan.note(reason)
        return ()
    for key, to in decision.placement:
        if (slot := slots.get(key)) is None or slot.landing is None:
            continue
        (start, end), leaves = slot.extent(gaps), to is not Destination.SYSTEM and slot.verdict.may_leave
        if reading.is_tagged:  # the author vouches for its structure
            leaves = leaves and value_may_leave(text[start:end])
        else:
            fits, leaves = still_holds(template, slot, text, gaps, leaves)
            if not fits:
                reading.finding.misfit = True
                reading.request.plan.note(Reason.NOT_SELF_CONTAINED)
                continue
        to = to if leaves else Destination.SYSTEM
        moves.append(Move(start, end, to, offset_of(slot.landing, gaps), fingerprint(text[start:end])[:8]))
    return tuple(moves)


def _order_documents(reading: Reading) -> None:
    request, template = reading.request, reading.template
    if template is None or not request.options.reorder_documents:
        return
    asked = request.user_words() if reading.is_system else None
    for slot in (slot for slot in template.slots if slot.verdict.holds_documents):
        found = documents_in(template, slot, reading.text, reading.gaps, asked)
        if isinstance(found, Reason):
            request.plan.note(found)
        elif change := request.order_documents(request.lesson.scope + template.id + slot.key, reading.text, *found):
            reading.reorder(change)
            if (gaps := template.locate(reading.text)) is None:
                reading.template = None
                return
            reading.gaps = gaps
