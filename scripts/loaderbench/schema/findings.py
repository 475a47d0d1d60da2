"""What is found about a cell. Programs tell findings apart by `code`, and `message` is only for people."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto


class Code(StrEnum):
    # Why a cell is invalid.
    MISSING = auto()
    DUPLICATES = auto()
    UNEXPECTED = auto()
    UNEVEN_RANKS = auto()
    SAME_ORDER_EVERY_EPOCH = auto()
    POORLY_SHUFFLED = auto()
    WRONG_SHAPE = auto()
    NOT_NORMALISED = auto()
    SHORT_BATCHES = auto()
    WRONG_LABEL = auto()
    WRONG_BOXES = auto()
    WRONG_PIXELS = auto()
    CHANNELS_SWAPPED = auto()
    STEP_DIFFERS = auto()
    WRONG_TOKENS = auto()
    WRONG_WAVEFORM = auto()
    WRONG_FRAMES = auto()
    # What `profile` finds in a script. It also uses three of the codes above.
    DUPLICATES_ACROSS_WORKERS = auto()
    DUPLICATES_ACROSS_RANKS = auto()
    SAME_RANDOMNESS_ACROSS_WORKERS = auto()
    MEMORY_GROWTH = auto()
    SAMPLES_NEVER_COME = auto()
    SHARED_OPEN_FILE = auto()
    STALE_DATASET = auto()
    REPLAYED_BATCHES = auto()
    SAME_RANDOMNESS_EVERY_EPOCH = auto()
    SAME_RANDOMNESS_ACROSS_RANKS = auto()
    VALIDATION_OVERLAPS_TRAINING = auto()
    RANDOM_VALIDATION = auto()
    AUGMENTATION_LOST = auto()
    SCALED_DIFFERENTLY = auto()
    CLASSES_DIFFER = auto()
    NOT_FINITE = auto()
    CONSTANT_INPUT = auto()
    SCALED_TWICE = auto()
    MASK_INTERPOLATED = auto()
    MASK_MISALIGNED = auto()
    MOSTLY_PADDING = auto()
    MOSTLY_TRUNCATED = auto()
    END_TOKEN_MASKED = auto()
    IDLE_WORKERS = auto()
    WORKERS_SHARE_A_CORE = auto()
    SMALL_SHARED_MEMORY = auto()
    # What the audit could not tell.
    NOT_CHECKED = auto()
    # Why a cell is unsupported.
    NO_S3 = auto()
    TOO_FEW_GPUS = auto()
    NO_CLUSTER = auto()
    # What keeps a cell from being picked.
    NOT_RESUMABLE = auto()
    # Why a job failed.
    MISSING_MODULE = auto()
    S3_AS_FILE = auto()
    DAMAGED_STORE = auto()
    # Why a run was not interleaved with its reference.
    WAITS = auto()
    NO_REFERENCE = auto()
    # Why to doubt a number.
    IMPRECISE = auto()
    QUEUED = auto()
    TOO_SHORT = auto()
    EPOCH_RESTARTS = auto()
    REPEATED_TEXT = auto()
    PARTLY_WARM = auto()
    PARTLY_COLD = auto()
    BUSY_MACHINE = auto()
    ONE_REPEAT = auto()
    UNSTABLE = auto()
    MIXED_HARDWARE = auto()
    UNLIKE_NODES = auto()
    UNLIKE_LOADING_NODES = auto()
    TARGET_MISSED = auto()
    PARTIAL = auto()
    OUTDATED = auto()
    ABOVE_CEILING = auto()
    NOT_AUDITED = auto()
    # Anything else.
    OTHER = auto()

    @classmethod
    def _missing_(cls, value: object) -> "Code":
        """Read a code that only a later release knows as OTHER."""
        return cls.OTHER


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str


def messages(findings: Iterable[Finding]) -> str:
    """Return the findings' messages as one text, each message once."""
    return "; ".join(dict.fromkeys(finding.message for finding in findings))
