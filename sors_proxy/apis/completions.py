"""OpenAI's `/v1/completions`: a raw prompt, or a list of them."""

import re
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Raw

from sors_proxy.apis.base import Envelope, ParsedBody, depends_on_layout, scope_of
from sors_proxy.apis.chat import Chat
from sors_proxy.apis.wire import Array, Node, Splice, StringPart, is_array, is_string, split_array
from sors_proxy.planner.text.prompt import Turn
from sors_proxy.planner.text.strings import Text, unescape

# A chat template's token, with the role name and the line breaks that belong to it.
_TOKEN = (
    r"(?:LTBAR[^|<> ]{1,60}?BARGT|LT(?:\\?/?s|(?:start|end)_of_turn|[be]os|LT\\?/?SYSGT)GT"
    r"|\[\\?/?(?:INST|SYSTEM_PROMPT)\])"
    r"(?:(?:system|developer|user|assistant|model)(?=\\n|LTBAR))?(?:\\n)*"
)
_AS_JSON = {"LT": r"(?:<|\\u003[cC])", "GT": r"(?:>|\\u003[eE])", "BAR": r"(?:\||\xef\xbd\x9c|\\u[fF][fF]5[cC])"}
_TEMPLATE_TOKEN = re.compile(re.sub("LT|GT|BAR", lambda found: _AS_JSON[found[0]], _TOKEN).encode())
_MAY_OPEN_TOKEN = re.compile(rb"<|\[|\\u003[cC]")
_OPENS_SYSTEM_TEXT = re.compile(rb"(?:system|developer)[^ ]{0,40}$|(?<!/)SYS")
_MOST_PROMPTS = 1024


class _Body(Envelope):
    prompt: Raw = Raw()


_decode = msgspec.json.Decoder(_Body).decode


def _walls(raw: bytes) -> list[tuple[int, int]]:
    walls: list[tuple[int, int]] = []
    if b"<" in raw or b"[" in raw or rb"\u003" in raw:
        for opening in _MAY_OPEN_TOKEN.finditer(raw):
            if (not walls or opening.start() >= walls[-1][1]) and (
                token := _TEMPLATE_TOKEN.match(raw, opening.start())
            ):
                walls.append(token.span())
    return walls


class RawPrompt:
    """Template tokens are walls. The longest stretch between two of them is planned, as system text if it is that."""

    conversational = stored = chained = False
    tools = b""
    model = ""
    turn_count = 1

    def __init__(self, node: Node, envelope: Envelope) -> None:
        self.scope = scope_of(b"completions", envelope)
        self.size = len(node.raw)
        self.layout_matters = depends_on_layout(envelope)
        whole = StringPart(node)
        walls = _walls(whole.raw)
        edges = [0, *(edge for wall in walls for edge in wall), len(whole.raw)]
        stretches = sorted(zip(edges[::2], edges[1::2], strict=True), key=lambda span: span[0] - span[1])
        texts = [
            Text([StringPart(node, None, a, b - a) if walls else whole]) for a, b in stretches if a < b or not walls
        ]
        start, end = stretches[0]
        self._around = whole.raw[:start] + rb"\n" + whole.raw[end:]
        is_system = bool(texts) and _OPENS_SYSTEM_TEXT.search(whole.raw[max(0, start - 60) : start].split(b" ")[-1])
        self.system: Sequence[Text] = texts[:1] if is_system else ()
        self._turn = Turn("user", () if is_system else texts[:1])
        self._others = Turn("user", texts[1:])

    def turn(self, index: int) -> Turn:
        return self._turn

    def turns_matching(self, pattern: re.Pattern[bytes]) -> Iterable[Turn]:
        return self._turn, self._others

    def surroundings(self) -> str:
        return re.sub(r"<[|｜][^ ]*?[|｜]>\w*|\[/?INST\]", "\n", unescape(self._around))

    def size_of(self, start: int, end: int) -> int:
        return sum(len(text.chars) for text in self._turn.texts) if start < end else 0

    def tools_splice(self, tools: bytes) -> Splice:
        raise LookupError("a raw prompt has no tools")


class Completions(Chat):
    path = "/v1/completions"
    takes_batches = True

    def parse(self, body: bytes) -> ParsedBody:
        envelope, root = _decode(body), Node(body, body)
        nodes = []
        if is_string(envelope.prompt):
            nodes = [root.member(b"prompt", envelope.prompt)]
        elif is_array(envelope.prompt):
            array = Array(root, b"prompt", split_array(envelope.prompt))
            # Strings among token ids are pieces of one prompt.
            if len(array.items) <= _MOST_PROMPTS and all(map(is_string, array.items)):
                nodes = [array.node(index) for index in range(len(array.items))]
        return ParsedBody(envelope, [RawPrompt(node, envelope) for node in nodes])
