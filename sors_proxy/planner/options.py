"""What the operator decides about planning."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Options:
    """The defaults live with the settings."""

    tags: bool
    auto_detect: bool
    into_turn: bool
    reorder_documents: bool
    annotate: bool
    tools_position: str
    stability_threshold: float
    min_hits: int
    min_block_length: int
    max_fingerprints: int
