"""Sors: a reverse proxy that lays prompts out so that an engine's prefix cache hits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sors_proxy.cache import CachedResponse, PromptCache, PromptCacheConfig, digest_request, owner_of
    from sors_proxy.errors import ConfigurationError, SorsError, ValidationError
    from sors_proxy.server.routes.hooks import CompletedResponse, IncomingRequest
    from sors_proxy.server.runtime.app import create_app
    from sors_proxy.settings import Settings

__all__ = [
    "CachedResponse",
    "CompletedResponse",
    "ConfigurationError",
    "IncomingRequest",
    "PromptCache",
    "PromptCacheConfig",
    "Settings",
    "SorsError",
    "ValidationError",
    "create_app",
    "digest_request",
    "owner_of",
]


def __getattr__(name: str) -> Any:
    # On demand, so that commands that serve nothing do not pay for importing aiohttp.
    for home in ("errors", "settings", "cache", "server.routes.hooks", "server.runtime.app") if name in __all__ else ():
        if hasattr(module := import_module(f"sors_proxy.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'sors_proxy' has no attribute {name!r}")
