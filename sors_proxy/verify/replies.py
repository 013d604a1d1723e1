"""What a model answered, on any API, without the ids, reasoning and spacing that say nothing."""

import json
import re
from typing import Any, NamedTuple

from sors_proxy.apis import MESSAGES, RESPONSES, Api
from sors_proxy.apis.ollama import OllamaChat

_REASONING = re.compile(r"(?s)<think>.*?(?:</think>|\Z)")


class Reply(NamedTuple):
    text: str = ""
    calls: tuple[str, ...] = ()  # each as name(arguments)
    refusal: str = ""  # the engine's error, in place of an answer

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.refusal, self.text, *self.calls))) or "(nothing)"


def without_reasoning(text: str) -> str:
    return _REASONING.sub("", text)


def read_reply(api: Api, answer: Any) -> Reply:
    """Raises LookupError, TypeError or AttributeError for anything but an answer of that API."""
    if api is MESSAGES:
        texts = [block["text"] for block in answer["content"] if block["type"] == "text"]
        calls = [block for block in answer["content"] if block["type"] == "tool_use"]
    elif api is RESPONSES:
        parts = [part for item in answer["output"] if item["type"] == "message" for part in item["content"]]
        texts = [part.get("text") or part.get("refusal") for part in parts]
        calls = [item for item in answer["output"] if item["type"].endswith("_call")]
    elif isinstance(api, OllamaChat):
        message = answer.get("message") or {"content": answer["response"]}
        texts, calls = [message["content"]], [call["function"] for call in message.get("tool_calls") or ()]
    else:
        messages = [choice.get("message") or {"content": choice["text"]} for choice in answer["choices"]]
        texts = [message.get("content") for message in messages]
        calls = [call.get("function") or call["custom"] for one in messages for call in one.get("tool_calls") or ()]
    words = without_reasoning("\n".join(filter(None, texts))).split()
    return Reply(" ".join(words), tuple(map(_spelled, calls)))


def _spelled(call: dict[str, Any]) -> str:
    arguments = call.get("arguments", call.get("input", ""))
    try:
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
        arguments = json.dumps(value, sort_keys=True, ensure_ascii=False)
    except ValueError:  # free text, or JSON that the token limit cut off
        pass
    return f"{call['name']}({arguments})"
