"""A request as an engine's chat template would print it: system text, then tools, then each message."""

from typing import Any, NamedTuple

import orjson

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

    def with_tools_first(self) -> "Rendered":
        lead = self.lead
        tools_first = sorted(self.segments[:lead], key=lambda segment: segment.role != "tools")
        return Rendered(self.scope, tools_first + self.segments[lead:])


def render(body: bytes) -> Rendered:
    """For any API. Raises ValueError for a body that is no request."""
    try:
        return _render(orjson.loads(body))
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
        listed = [_unmarked(tool) for tool in tools] if isinstance(tools, list) else [tools]
        segments.insert(leading, Segment("tools", "\n".join(map(_json, listed))))
    return Rendered(f"{request.get('model')}\0{request.get('cache_salt')}", segments)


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
        return "\n".join(map(_text, content))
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
