"""A request as an engine's chat template would print it: system text, then tools, then each message."""

from typing import Any, NamedTuple

import orjson

from sors_proxy.apis.surrogates import hide_lone_surrogates
from sors_proxy.planner.cost.prefix_cache import Piece
from sors_proxy.planner.text.edits import Edits

_MESSAGE_OVERHEAD = 24  # characters that a template prints around a message
_LEADING = ("system", "tools")


class Segment(NamedTuple):
    role: str
    text: str


class Rendered(NamedTuple):
    scope: str  # engines keep a cache for each model and salt
    segments: list[Segment]

    @property
    def lead(self) -> int:
        """How many segments, of system text and tools, come ahead of the messages."""
        return next((i for i, one in enumerate(self.segments) if one.role not in _LEADING), len(self.segments))

    @property
    def size(self) -> int:
        return sum([len(text) + _MESSAGE_OVERHEAD for _, text in self.segments])

    def pieces(self, tools_first: bool = False) -> list[Piece]:
        """For the model of a prefix cache."""
        segments, lead = self.segments, self.lead if tools_first else 0
        pieces: list[Piece] = [((self.scope,), 0)]
        for role, text in sorted(segments[:lead], key=lambda segment: segment.role != "tools") + segments[lead:]:
            pieces += (((role,), _MESSAGE_OVERHEAD), (text, len(text)))
        return pieces

    def edited(self, edits: Edits) -> "Rendered":
        """The same as to render the edited body, but far quicker."""
        segments = list(self.segments)
        for text in edits.texts:
            old, places = text.chars, range(len(segments))
            whole = (index for index in places if self.segments[index].text == old)
            # A value goes to the first message or the newest, and the newest may repeat an earlier one.
            found = list(whole) or [index for index in places if old in segments[index].text]
            for index in found[-1:]:
                segments[index] = segments[index]._replace(text=segments[index].text.replace(old, edits.read(text), 1))
        if edits.tools:
            segments = [_tools(orjson.loads(edits.tools)) if one.role == "tools" else one for one in segments]
        return Rendered(self.scope, segments)


def render(body: bytes) -> Rendered:
    """For any API. Raises ValueError for a body that is no request."""
    try:
        return _render(orjson.loads(body))
    except orjson.JSONDecodeError:
        if (readable := hide_lone_surrogates(body)) is body:
            raise
        return render(readable)
    except (RecursionError, orjson.JSONEncodeError):
        raise ValueError("nested too deeply") from None


def _render(request: Any) -> Rendered:
    if not isinstance(request, dict):
        raise ValueError("not a JSON object")
    items = request.get("messages") or request.get("input") or request.get("prompt")
    if isinstance(items, str):
        items = [items]
    if not isinstance(items, list):
        raise ValueError("no messages, input or prompt")
    lead = request.get("system") or request.get("instructions")
    if isinstance(lead, list):  # vLLM drops Claude Code's billing line
        lead = [block for block in lead if not _text(block).startswith("x-anthropic-billing-header:")]
    segments = [Segment("system", _text(lead))] if lead else []
    if items and isinstance(items[0], int):
        items = [_json(items)]
    segments += map(_segment, items)
    if tools := request.get("tools"):
        leading = next((i for i, segment in enumerate(segments) if segment.role != "system"), len(segments))
        segments.insert(leading, _tools(tools))
    return Rendered(f"{request.get('model')}\0{request.get('cache_salt')}", segments)


def _tools(tools: Any) -> Segment:
    listed = [_unmarked(tool) for tool in tools] if isinstance(tools, list) else [tools]
    return Segment("tools", "\n".join(map(_json, listed)))


def _segment(item: Any) -> Segment:
    if not isinstance(item, dict):
        return Segment("user", _text(item))
    role = item.get("role")
    if not isinstance(role, str):
        return Segment("tool" if "output" in item else "assistant", _json(item))
    calls, content = item.get("tool_calls"), item.get("content")
    text = content if isinstance(content, str) else _text(content)
    if isinstance(images := item.get("images"), list):  # Ollama's
        text = _text([{"type": "image", "data": image} for image in images]) + text
    # Once for every message of every layout, and twice as quick as calling the class.
    return tuple.__new__(Segment, ("system" if role == "developer" else role, text + _json(calls) if calls else text))


def _text(content: Any) -> str:
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list):
        return "\n\n".join(map(_text, content))
    if isinstance(content, dict):
        inner = content.get("text", content.get("content"))
        if inner is not None:
            return _text(inner)
        # An image costs some hundreds of tokens, whatever the length of its encoding.
        if "image" in str(content.get("type")) or "audio" in str(content.get("type")):
            return f"[media {hash(_json(_unmarked(content))):x}]".ljust(1000)
    return _json(_unmarked(content))


def _unmarked(value: Any) -> Any:
    return {k: v for k, v in value.items() if k != "cache_control"} if isinstance(value, dict) else value


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def as_text(prompt: Rendered) -> str:
    return "\n".join(f"[{role}]\n{text}" for role, text in prompt.segments)
