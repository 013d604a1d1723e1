"""The errors that Sors itself answers with, in the shape of the API that was called."""

from aiohttp import web

from sors_proxy.apis import CHAT, MESSAGES, OLLAMA_CHAT, Api


class Failure(Exception):
    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers

    def response(self, request: web.BaseRequest, api: Api | None = None) -> web.Response:
        if api is None and request.path.startswith("/api/"):
            api = OLLAMA_CHAT
        elif api is None:
            api = MESSAGES if "anthropic-version" in request.headers or request.path.startswith(MESSAGES.path) else CHAT
        body = api.error_body(self.status, self.code, str(self))
        return web.Response(status=self.status, body=body, headers=self.headers, content_type="application/json")


def too_large(limit: int, setting: str = "MAX_REQUEST_BYTES") -> Failure:
    return Failure(
        413, "request_too_large", f"The request body is larger than {limit} bytes, the limit set by {setting}."
    )


def overloaded(limit: int) -> Failure:
    message = f"Sors already holds {limit} bytes of request bodies, the limit set by MAX_BUFFERED_BYTES. Try again."
    return Failure(503, "overloaded", message, {"Retry-After": "1"})


def draining() -> Failure:
    return Failure(503, "shutting_down", "Sors is shutting down.", {"Retry-After": "1", "Connection": "close"})


def engine_failed(cause: str) -> Failure:
    return Failure(502, "backend_unreachable", f"Sors got no answer from the engine (VLLM_BACKEND): {cause}.")


def engine_silent(seconds: float) -> Failure:
    # An SDK would send the request twice more, to an engine that is already behind.
    message = f"The engine was silent for {seconds:g} seconds, the limit set by BACKEND_TIMEOUT."
    return Failure(504, "backend_timeout", message, {"x-should-retry": "false"})


def client_silent(seconds: float) -> Failure:
    message = f"No part of the request body arrived for {seconds:g} seconds, the limit set by BODY_TIMEOUT."
    return Failure(408, "request_timeout", message)
