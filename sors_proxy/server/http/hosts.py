"""An engine tells web pages apart by `Host` and `Origin`. It must judge them through Sors as it would direct."""

from ipaddress import ip_address

from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from sors_proxy.server.http.engine import end_to_end
from sors_proxy.server.http.engine_facts import EngineFacts
from sors_proxy.settings import Settings


class Hosts:
    def __init__(self, settings: Settings) -> None:
        backend = URL(settings.vllm_backend)
        self._origin = str(backend.origin())
        self._all_on_loopback = _is_loopback(settings.proxy_host) and _is_loopback(backend.host or "")

    def headers(self, request: web.Request, facts: EngineFacts) -> CIMultiDict[str]:
        """For the engine. Where they name no `Host`, it gets its own."""
        headers, host = end_to_end(request.headers), request.headers.get(hdrs.HOST, "")
        if facts.may_be_ollama and self._all_on_loopback and host:
            # Ollama refuses a foreign name there: it is a page that has pointed its own name at this machine.
            headers[hdrs.HOST] = host
        elif hdrs.ORIGIN in headers and headers[hdrs.ORIGIN].partition("://")[2] == host and not facts.ollama:
            headers[hdrs.ORIGIN] = self._origin  # the engine's own page; Ollama has none
        return headers


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
