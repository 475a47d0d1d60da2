"""The events about batches of tokens. Their text is the user's data, and only the page may show it."""

from __future__ import annotations

from typing import NamedTuple

START_TOKENS = 12  # by which a document is recognised in a row
MATCHED_ROWS = 32  # of a batch, whose documents are looked for
SHOWN_ROWS = 4  # of each field, on the page
# The page shows this many tokens at the start and at the end of a long row.
SHOWN_START = 100
SHOWN_END = 50


class Vocabulary(NamedTuple):
    """What the script's tokenizer says of one field of a loader's first batch."""

    epoch: int
    field: str
    name: str | None  # of the tokenizer's class, or of the variable that holds a table; None if none was found
    end_id: int | None
    special_ids: list[int]
    longest_input: int | None  # that the tokenizer's model takes
    texts: list[list[str]]  # for each token of the first rows, as the batch has them


class Collator(NamedTuple):
    epoch: int
    place: str  # where the user's code defines the loader's `collate_fn`


class Document(NamedTuple):
    """A text or a list of ids, as it was before anything cut it."""

    start: list[int]  # its first tokens
    length: int  # in tokens; an estimate if it was never tokenised whole
    limit: int | None  # at which the tokenizer was told to cut
    keeps_overflow: bool  # the script asked for the tokens beyond the limit too
    place: str | None  # where the script tokenised it


class HeldTexts(NamedTuple):
    """The script holds about one text for each sample, and no tokenizer was found to compare them with the rows."""

    epoch: int
    typical_words: int


class LossTargets(NamedTuple):
    """The targets of a cross-entropy that the script has called `backward` on."""

    epoch: int
    ignore_index: int
    is_reduced: bool  # if not, the script may weigh each token's loss itself
    targets: int  # ignored or not
    counted: int
    counted_ids: list[int]
    mean_run: float  # how many targets in a row count; masked language modelling has short runs
