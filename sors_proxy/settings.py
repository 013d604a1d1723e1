"""Every setting, defined once. `--help`, `.env.example` and the docs are held to this file."""

import re
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from sors_proxy import values as v
from sors_proxy.errors import ConfigurationError
from sors_proxy.planner import Options

T = TypeVar("T")

# The inference and tokenising routes of vLLM, SGLang, llama.cpp and Ollama.
_INFERENCE_ROUTES = (
    "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses", "/v1/embeddings", "/v1/rerank",
    "/v1/reranking", "/v1/score", "/v1/classify", "/v1/decisions", "/v1/systemone", "/v1/audio/transcriptions",
    "/v1/audio/translations", "/v1/tokenize", "/v1/detokenize", "/v2/embed", "/v2/rerank", "/cohere/v2/chat",
    "/inference/v1/generate", "/generate", "/encode", "/chat/completions", "/responses", "/completion", "/completions",
    "/infill", "/embedding", "/embeddings", "/reranking", "/audio/transcriptions", "/apply-template", "/tokenize",
    "/detokenize", "/parse_function_call", "/separate_reasoning", "/v1/audio/speech", "/v1/streams/lookup",
    "/v1/stream", "/v1/images/generations", "/v1/images/edits", "/api/chat", "/api/generate", "/api/embed",
    "/api/embeddings", "/api/show",
)  # fmt: skip
_DANGEROUS_ROUTES = (
    # vLLM checks its API key only under /v1 and a few other prefixes. These run inference or control it without one.
    "/invocations", "/pooling", "/classify", "/score", "/generative_scoring", "/sleep", "/wake_up",
    "/pause", "/resume", "/abort_requests", "/collective_rpc", "/reset_prefix_cache", "/reset_mm_cache",
    "/reset_encoder_cache", "/start_profile", "/stop_profile", "/scale_elastic_ep", "/update_weights",
    "/init_weight_transfer_engine", "/server_info",
    # SGLang obeys these on a GET too.
    "/flush_cache", "/open_session", "/close_session", "/configure_logging", "/set_trace_level", "/freeze_gc",
    "/slow_down", "/release_memory_occupation", "/resume_memory_occupation", "/get_weights_by_name",
    "/weights_checker", "/start_expert_distribution_record", "/stop_expert_distribution_record",
    "/dump_expert_distribution_record", "/get_server_info", "/clear_hicache_storage_backend",
    # A GET of these makes the engine reach the network.
    "/cors-proxy", "/api/experimental/model-recommendations",
    # These change an engine, and would come with an ALLOWED_PATHS of /v1.
    "/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/fault_tolerance/apply",
)  # fmt: skip


def _setting(default: T, kind: v.Kind, about: str) -> T:
    return field(default=default, repr=kind not in (v.REDIS_URL, v.TEXT), metadata={"kind": kind, "about": about})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A field is its setting's name in lower case. It takes the value itself, or text as in the environment."""

    vllm_backend: str = _setting(
        "http://localhost:8000", v.HTTP_URL, "The engine. Any OpenAI-compatible server; https and a path prefix work."
    )
    proxy_host: str = _setting(
        "127.0.0.1", v.HOST, "The address to listen on. 0.0.0.0 opens the engine to the network."
    )
    proxy_port: int = _setting(9000, v.whole(0, 65535), "The port to listen on; 0 takes a free one.")
    proxy_workers: int = _setting(
        1, v.whole(1, 256), "Processes on that port. Above 1, auto-detect and the response cache need REDIS_URL."
    )
    redis_url: str = _setting(
        "", v.REDIS_URL, "Redis or Valkey, through which workers and replicas share what they learn and cache."
    )
    redis_namespace: str = _setting(
        "", v.WORD, "Only processes of one namespace share through Redis. If empty, it follows from VLLM_BACKEND."
    )

    enable_auto_detect: bool = _setting(True, v.SWITCH, "Learn from traffic what changes, and move it.")
    enable_tag_mode: bool = _setting(True, v.SWITCH, "Follow static, dynamic and query tags, and remove them.")
    dynamic_placement: str = _setting(
        "system",
        v.one_of("system", "turn"),
        "Where changing system text goes. With turn it goes past the history, which can change answers.",
    )
    enable_document_reorder: bool = _setting(
        False, v.SWITCH, "Reorder retrieved documents to repeat an order already sent, which can change answers."
    )
    enable_order_annotations: bool = _setting(
        False, v.SWITCH, "Add one line that gives the original order, behind the static text."
    )
    rules_file: str = _setting(
        "", v.TEXT, "Moves that you have reviewed. If empty, sors.toml if it is there; none for no rules."
    )
    review: str = _setting(
        "auto",
        v.SWITCH_OR_AUTO,
        "Hold recent requests in memory, and propose rules from them. With auto, only when started at a terminal.",
    )
    tools_position: str = _setting(
        "auto",
        v.one_of("auto", "after", "before"),
        "Where the chat template prints tools, relative to the system text. With auto, Sors asks the engine.",
    )
    share_learning: bool = _setting(
        False, v.SWITCH, "Pool what is learned across API keys. Callers can then tell what others have sent."
    )
    skip_models: tuple[str, ...] = _setting(
        (), v.NAMES, "Models whose requests are forwarded byte for byte; * matches any text."
    )
    stability_threshold: float = _setting(
        0.5, v.SHARE, "The share of an application's recent, different texts that must hold a line for it to be static."
    )
    min_hits_for_static: int = _setting(
        2, v.whole(1, 10_000), "In how many different texts a line must have been seen to be static."
    )
    min_block_length: int = _setting(
        50, v.whole(1), "The least static text, in characters, for which something is moved."
    )
    max_block_history: int = _setting(
        10_000, v.whole(1), "Fingerprints held. The other tables of the planner are sized from it."
    )

    enable_prompt_cache: bool = _setting(False, v.SWITCH, "Replay the stored response to an exact repeat.")
    prompt_cache_capacity: int = _setting(1024, v.whole(1), "Entries in the response cache.")
    prompt_cache_ttl: float = _setting(300.0, v.seconds(), "How long an entry lives.")
    prompt_cache_max_bytes: int = _setting(256 << 20, v.SIZE, "Requests and responses in the cache, in all.")
    prompt_cache_key_headers: tuple[str, ...] = _setting(
        (), v.NAMES, "Further request headers that change your engine's answer."
    )
    admin_token: str = _setting(
        "", v.TEXT, "The bearer token for the review and the cache's admin routes. The review makes one if need be."
    )

    backend_timeout: float = _setting(
        0.0,
        v.TIME_LIMIT,
        "Silence from the engine after which a request fails. With 0, Sors waits as long as the client.",
    )
    body_timeout: float = _setting(60.0, v.seconds(), "Silence from a client amid its body after which it gets 408.")
    idle_timeout: float = _setting(
        75.0, v.seconds(), "How long a connection may go without a request's whole headers before it is closed."
    )
    max_request_bytes: int = _setting(
        64 << 20, v.SIZE, "The largest body on the routes that are parsed, also after decompression."
    )
    max_buffered_bytes: int = _setting(1 << 30, v.SIZE, "All request bodies held at once by one process. Past it, 503.")
    allowed_paths: tuple[str, ...] = _setting(
        _INFERENCE_ROUTES, v.PATHS, "Paths that take methods other than GET, HEAD and OPTIONS, with all below them."
    )
    blocked_paths: tuple[str, ...] = _setting(
        _DANGEROUS_ROUTES, v.PATHS, "Paths refused with 403 whatever the method, with all below them."
    )
    shutdown_timeout: float = _setting(
        60.0, v.seconds(zero=True), "How long running requests get to finish after SIGTERM."
    )

    dry_run: bool = _setting(
        False,
        v.SWITCH,
        "Forward every request byte for byte, with the response cache off, and report what Sors would save.",
    )
    record_file: str = _setting("", v.TEXT, "Append incoming requests to this file, for sors analyze.")
    record_max_bytes: int = _setting(1 << 30, v.SIZE, "The size at which recording stops.")
    enable_metrics: bool = _setting(True, v.SWITCH, "Serve the metrics and the dashboard.")
    log_level: str = _setting(
        "info", v.one_of("debug", "info", "warning", "error", warn="warning"), "debug logs a JSON line a request."
    )

    def __post_init__(self) -> None:
        for setting in SETTINGS:
            object.__setattr__(self, setting.name, _read(setting, getattr(self, setting.name)))
        if self.proxy_workers > 1 and not self.redis_url and (self.enable_auto_detect or self.enable_prompt_cache):
            raise ConfigurationError(
                f"PROXY_WORKERS={self.proxy_workers} needs REDIS_URL while auto-detect or the response cache is on: "
                "each worker would lay a conversation out in its own way"
            )

    @classmethod
    def load(cls, environment: Mapping[str, str], env_file: Path | None = None, **flags: Any) -> "Settings":
        """From the flags, then the environment, then the file."""
        found = {**(_read_env_file(env_file) if env_file else {}), **environment}
        given: dict[str, Any] = {
            setting.name: found[setting.name.upper()] for setting in SETTINGS if setting.name.upper() in found
        }
        return cls(**given | flags)

    @property
    def rules_path(self) -> Path | None:
        return None if self.rules_file.lower() == "none" else Path(self.rules_file or "sors.toml").expanduser()

    @property
    def why_no_review(self) -> str:
        """Nothing, if there is one."""
        if self.proxy_workers > 1:
            return "With several workers the review is off. Set RECORD_FILE, and run sors tune on the recording."
        if self.review != "true":
            return "The review is off. Start Sors at a terminal, or with REVIEW=true."
        return "" if self.admin_token else "The review needs ADMIN_TOKEN."

    def planner_options(self) -> Options:
        return Options(
            tags=self.enable_tag_mode,
            auto_detect=self.enable_auto_detect,
            into_turn=self.dynamic_placement == "turn",
            reorder_documents=self.enable_document_reorder,
            annotate=self.enable_order_annotations,
            tools_position=self.tools_position,
            stability_threshold=self.stability_threshold,
            min_hits=self.min_hits_for_static,
            min_block_length=self.min_block_length,
            max_fingerprints=self.max_block_history,
        )


SETTINGS = fields(Settings)


def shown_default(setting: Field[Any]) -> str:
    return str(setting.metadata["kind"].show(setting.default))


def _read(setting: Field[Any], value: object) -> Any:
    kind: v.Kind = setting.metadata["kind"]
    typed = (",".join(value) if isinstance(value, list | tuple) else str(value)).strip()
    # Docker's --env-file keeps the quotes and the trailing comments that other readers drop.
    text = typed if kind is v.TEXT else re.sub(r"\s+#.*", "", typed)
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    if not text and kind is not v.PATHS:
        return setting.default
    if kind is v.PATHS:  # so that adding one path needs no copy of the list
        text = re.sub(r"(?i)(?<![^,\s])default(?![^,\s])", shown_default(setting), text)
    try:
        return kind.read(text)
    except (ValueError, KeyError):
        shown = re.sub(r"(?<=password=)[^&]*", "***", re.sub(r"[^/]*@", "***@", typed))
        raise ConfigurationError(f"{setting.name.upper()}={shown!r} is not allowed: use {kind.allowed}") from None


def _read_env_file(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from io import StringIO

    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = path.read_text(encoding="utf-8-sig")
    except (UnicodeDecodeError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8; save it as UTF-8"
        raise ConfigurationError(f"cannot read {path}: {cause}") from None
    for line in parse_stream(StringIO(text)):
        if line.error or (line.key is not None and line.value is None):
            blank = line.original.string[: -len(line.original.string.lstrip())].count("\n")
            raise ConfigurationError(
                f"{path}, line {line.original.line + blank}: expected NAME=value, with any quote closed"
            )
    return {name.upper(): value or "" for name, value in dotenv_values(stream=StringIO(text)).items()}
