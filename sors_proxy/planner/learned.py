"""Lays out the system text and the newest user text by what was learned."""

from sors_proxy.planner.choice import choose, moments_of, report
from sors_proxy.planner.finder import Reading, Subject
from sors_proxy.planner.learn.conversations import ALIKE, Memory, Rewritten
from sors_proxy.planner.learn.ledger import UNDECIDED, Decision, Piece, Visit
from sors_proxy.planner.learn.templates import offset_of
from sors_proxy.planner.moves.destinations import with_homes
from sors_proxy.planner.moves.mover import carry_out, move
from sors_proxy.planner.request import NO_MEMORY, Request
from sors_proxy.planner.retrieval import order_found_documents
from sors_proxy.planner.safety.reasons import Reason
from sors_proxy.planner.text.edits import UNEDITED, Edits, Move
from sors_proxy.planner.text.strings import Text, fingerprint
from sors_proxy.planner.tool_order import steady_tools

_NO_PIECE = (b"", 0)


def lay_out(request: Request) -> Memory:
    """Edits the prompt, and returns what its conversation must remember."""
    conversations, plan = request.knowledge.conversations, request.plan
    same = request.last if request.steady else None
    if same is None and len(request.continued) in (0, ALIKE):
        # Clients rewrite history, and conversations open alike. The engine still holds the text as it last went.
        same = conversations.with_system_text(request.lesson.scope, request.whole)
    system = _read_system(request, request.system, same is None) if request.system and not request.steady else None
    if system is not None and len(request.continued) > 1:
        request.link_by(system.names)
    last = request.last
    tools = steady_tools(request, (same if same and request.has_history else last).tools) if request.tools.order else ()

    context = last.context if request.steady else system.template.id if system and system.template else request.whole
    user = None if request.continued else _read_user(request, context)
    if (own := system if request.system else user) is not None and own.findings:
        plan.group = own.application.id if own.application else own.findings[-1].application
    query_size = _query_size(request, user) if system and system.template else -1
    decision, edits = _choose_for_system(request, system, same, query_size) if system else (UNDECIDED, UNEDITED)
    edits = same.edits if same else edits
    if edits.moves and request.options.into_turn:
        edits = Edits(
            edits.reorders, with_homes(request.prompt, edits.moves, last.edits.moves, request.newest, query_size)
        )

    rewritten = last.rewritten
    if rewritten:
        repeat(request, rewritten)
    elif user is not None:
        rewritten = _lay_out_user(request, user, context, system, edits.moves)
    if edits is not UNEDITED:
        done = len(system.reorders) if system else 0
        remaining = Edits(edits.reorders[done:], edits.moves) if done else edits
        if carry_out(request.prompt, request.prompt.system, remaining, request.options.annotate) or done:
            plan.outcome = Reason.REORDERED
    elif request.steady and last.outcome:
        plan.note(Reason(last.outcome))
    if plan.turn_would_help and plan.outcome is Reason.NO_GAIN:
        plan.outcome = Reason.TURN_WOULD_HELP
    if system is not None and not (edits.reorders or request.explain or plan.rules):
        # Text that changes and stays is checked on every request, as a template's slots are if more than digits differ.
        only_slots = system.template is None or len(system.template.slots) == len(system.gaps)
        plan.gaps = system.gaps if only_slots else None
    application = system.findings[0].application if system and system.template else last.application
    outcome = "" if plan.outcome is Reason.REORDERED or plan.outcome is Reason.LEARNING else plan.outcome
    return Memory(
        request.thread, last.requests + 1, request.size, request.whole, edits, system.names if system else last.values,
        context, application, rewritten, tools, decision.restless, outcome,
    )  # fmt: skip


def repeat(request: Request, rewritten: tuple[Rewritten, ...]) -> None:
    """User messages go as they first did, unless they have been edited."""
    prompt = request.prompt
    for earlier in rewritten:
        turn = prompt.turn(earlier.index) if earlier.index < prompt.turn_count else None
        if turn is not None and turn.identity == earlier.identity and turn.role == "user" and turn.texts:
            if earlier.respelled:
                turn.texts[0].respell()
            carry_out(prompt, turn.texts[:1], earlier.edits, request.options.annotate)
            request.plan.outcome = Reason.REORDERED


def _read_system(request: Request, text: Text, is_new: bool) -> Reading | None:
    finder, options, messages = request.knowledge.finder, request.options, request.prompt.system
    subject = Subject(
        messages, text, request.whole, request.lesson.scope + request.tools.names, True, request.user_words, is_new
    )
    if (tagged := text.tagged) is not None:
        if not 0 < tagged.dynamic < len(text.raw) or tagged.query or options.annotate:
            return None
        return _noted(request, finder.read_tagged(subject, len(text.raw) - tagged.dynamic))
    if not options.auto_detect or (len(messages) > 1 and any(message.tagged for message in messages)):
        return None
    return _noted(request, finder.read(subject))


def _read_user(request: Request, context: bytes) -> Reading | None:
    turn, options = request.prompt.turn(request.newest), request.options
    if turn.role != "user" or not turn.texts:
        return None
    text = turn.texts[0]
    if len(text.raw) <= options.min_block_length or rb"\n" not in text.raw or text.tagged or not options.auto_detect:
        return None
    # What it shares with other requests is of use only behind the same earlier text.
    scope = fingerprint(
        b"".join([b"user", request.lesson.scope, request.tools.names, context, request.earlier_messages()])
    )
    subject = Subject([text], text, turn.identity, scope, False, request.words_around_the_user_text)
    subject.only_for_a_header = not options.into_turn and not options.reorder_documents
    subject.names_its_application = not request.system
    return _noted(request, request.knowledge.finder.read(subject))


def _noted(request: Request, reading: Reading) -> Reading:
    request.lesson.findings += reading.findings
    if reading.verdict is not Reason.NO_GAIN:
        request.plan.note(reading.verdict)
    return reading


def _choose_for_system(
    request: Request, reading: Reading, same: Memory | None, query_size: int
) -> tuple[Decision, Edits]:
    template, last = reading.template, request.last
    decision: Decision = UNDECIDED
    moves: tuple[Move, ...] = ()
    if template is not None and template.slots:
        if request.options.reorder_documents and same is None:
            order_found_documents(request, reading, template)
        visit = Visit(
            template.id, request.whole, reading.values, b"", (request.tools.id, len(request.prompt.tools)),
            request.thread, _opening(request, query_size), last.size, request.size,
            request.has_history and last is NO_MEMORY, moments_of(reading, template),
        )  # fmt: skip
        decision, moves = choose(request, reading, template, visit)
        request.plan.turn_would_help = decision.turn_would_help
    if not moves or same or request.explain:
        report(request, reading, decision, same.edits.moves if same else moves)
    return decision, Edits(reading.reorders, moves) if moves or reading.reorders else UNEDITED


def _lay_out_user(
    request: Request, reading: Reading, context: bytes, system: Reading | None, system_moves: tuple[Move, ...]
) -> tuple[Rewritten, ...]:
    # A message that has been sent before goes as it did then, unless other instructions now apply to it.
    for earlier in request.knowledge.conversations.at(request.key):
        if earlier.context == context:
            repeat(request, earlier.rewritten)
            return earlier.rewritten
    template, subject = reading.template, reading.subject
    decision: Decision = UNDECIDED
    moves: tuple[Move, ...] = ()
    if template is not None and template.slots:
        if request.options.reorder_documents:
            order_found_documents(request, reading, template)
        leaving = {one.value for one in system_moves if one.home}
        ahead = b"".join([name for name in system.names if name not in leaving]) if system else b""
        if any(slot.landing for slot in template.slots):
            visit = Visit(
                template.id, subject.whole, reading.values, ahead, _NO_PIECE, moments=moments_of(reading, template)
            )
            decision, moves = choose(request, reading, template, visit)
    if not moves or request.explain:
        report(request, reading, decision, moves)
    if not (moves and move(request.prompt, subject.messages, moves, request.options.annotate)) and not reading.reorders:
        return ()
    request.plan.outcome = Reason.REORDERED
    return (Rewritten(request.newest, subject.whole, Edits(reading.reorders, moves)),)


def _query_size(request: Request, user: Reading | None) -> int:
    """How much of the newest message must follow a value: -1 for all, unless it holds static text."""
    if user is None:
        return tagged_query_size(request)
    if user.template is None or user.template.query is None or user.refusal:
        return -1
    return len(user.subject.text.raw) - offset_of(user.template.query, user.gaps)


def tagged_query_size(request: Request) -> int:
    texts = request.prompt.turn(request.newest).texts
    tagged = texts[0].tagged if texts else None
    return tagged.query if tagged and tagged.query < len(texts[0].raw) else -1


def _opening(request: Request, query_size: int) -> Piece:
    """What other conversations may share with this one: examples, or static text ahead of the query."""
    if request.last is not NO_MEMORY or not (request.newest or query_size >= 0):
        return _NO_PIECE
    texts = request.prompt.turn(request.newest).texts
    raw = texts[0].raw if texts else b""
    static = raw[: len(raw) - query_size] if query_size >= 0 else b""
    return fingerprint(request.earlier_messages() + static), max(0, request.size - len(raw)) + len(static)
