"""The exact-match response cache: its key, its stores and its snapshots."""

from sors_proxy.cache.entries import CachedResponse, Entry, ImportReport, PromptCacheConfig
from sors_proxy.cache.key import digest_request, owner_of
from sors_proxy.cache.memory import PromptCache

__all__ = ["CachedResponse", "Entry", "ImportReport", "PromptCache", "PromptCacheConfig", "digest_request", "owner_of"]
