"""Why a request was, or was not, rewritten. Headers, metrics, logs and `sors analyze` all use these strings."""

from enum import StrEnum


class Reason(StrEnum):
    REORDERED = "reordered"
    TAGS_REMOVED = "tags_removed"
    NO_GAIN = "no_gain"
    LEARNING = "learning"
    TURN_WOULD_HELP = "turn_would_help"
    PINNED_BY_REFERENCE = "pinned_by_reference"
    PINNED_BY_SEQUENCE = "pinned_by_sequence"
    PINNED_BY_COUNT = "pinned_by_count"
    INSIDE_CODE = "inside_code"
    NOT_SELF_CONTAINED = "not_self_contained"
    TEXT_UNDER_WORK = "text_under_work"
    NO_QUERY = "no_query"
    LAYOUT_DEPENDENT = "layout_dependent"
    OPTED_OUT = "opted_out"
    DISABLED = "disabled"
    DRY_RUN = "dry_run"
    TOO_LARGE = "too_large"
    UNPARSED = "unparsed"
    PLANNER_ERROR = "planner_error"
    REPLAYED = "replayed"
    REFUSED = "refused"
    PASSTHROUGH = "passthrough"
