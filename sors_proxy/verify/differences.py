"""How often a layout changes a model's reply, beside how often mere white space does."""

from typing import NamedTuple

from sors_proxy.verify.replies import Reply
from sors_proxy.verify.verdicts import LOSES, SAFE, Pair, judge

_VERDICTS = {LOSES: "more than white space", SAFE: "like white space"}


class Answered(NamedTuple):
    request: int
    conversation: bytes
    as_sent: Reply
    laid_out: Reply
    control: Reply

    @property
    def calls_a_tool(self) -> bool:
        return bool(self.as_sent.calls or self.laid_out.calls or self.control.calls)

    @property
    def is_evidence(self) -> bool:
        """Three empty replies agree about nothing: a reasoning model has run out of tokens."""
        return not self.as_sent.refusal and {self.as_sent, self.laid_out, self.control} != {Reply()}

    def differs(self, reply: Reply) -> bool:
        """Where a tool is called, the words around the call do not count."""
        if self.calls_a_tool:
            return (reply.calls, reply.refusal) != (self.as_sent.calls, self.as_sent.refusal)
        return reply != self.as_sent


class Difference(NamedTuple):
    requests: int
    laid_out: int  # replies that differ from the one to the request as sent
    control: int
    low: float  # the 95% interval of the first share less the second
    high: float
    verdict: str


def compare(answers: list[Answered]) -> dict[str, Difference]:
    return {
        "tool_call": _difference([one for one in answers if one.calls_a_tool]),
        "answer": _difference([one for one in answers if not one.calls_a_tool]),
    }


def differing(answers: list[Answered]) -> list[Answered]:
    """The most telling first: those that white space left alone, and among them tool calls."""
    found = [one for one in answers if one.differs(one.laid_out)]
    return sorted(found, key=lambda one: (one.differs(one.control), not one.calls_a_tool))


def _difference(answers: list[Answered]) -> Difference:
    # Keeping the reply counts as being right, and the control takes the place of the request as sent.
    pairs = [Pair(one.conversation, not one.differs(one.control), not one.differs(one.laid_out)) for one in answers]
    result = judge(pairs)
    return Difference(
        len(pairs),
        sum(not pair.laid_out for pair in pairs),
        sum(not pair.as_sent for pair in pairs),
        -result.high,
        -result.low,
        _VERDICTS.get(result.verdict, result.verdict),
    )
