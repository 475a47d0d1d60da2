"""Hooks on the tokenizers of transformers, which note the lengths of the first documents before they are cut."""

from __future__ import annotations

import functools
import os
from collections import Counter, deque
from typing import Any

from .. import event_log
from ..event_log import never_raises
from ..events.text_events import START_TOKENS, Document
from ..protocol import CLOSE_WATCH, READER
from ..script import user_code

MOST_DOCUMENTS = 48  # for each length limit, in one process
MOST_LIMITS = 64  # a script may work out a limit for each document
# A long document takes longer to measure, so it counts as up to this many.
MOST_WEIGHT = 4
TOKENS_PER_WEIGHT = 1000
FAST_CLASSES = ("TokenizersBackend", "PreTrainedTokenizerFast")  # the names in transformers 5 and 4

# A script may drop its tokenizer once its dataset is tokenised, and the page still needs it.
latest_tokenizers: deque[Any] = deque(maxlen=2)
_counts: Counter[int | None] = Counter()


@never_raises
def install(module: Any) -> None:
    """Wraps the method through which each document of a fast tokenizer passes, however the script called it."""
    tokenizer_class = next(vars(module)[name] for name in FAST_CLASSES if name in vars(module))
    if hasattr(tokenizer_class._convert_encoding, "__wrapped__"):  # the other module has the same class
        return
    original_init = tokenizer_class.__init__
    original_convert = tokenizer_class._convert_encoding

    @functools.wraps(original_init)
    def watched_init(tokenizer: Any, *arguments: Any, **options: Any) -> None:
        original_init(tokenizer, *arguments, **options)
        latest_tokenizers.append(tokenizer)

    @functools.wraps(original_convert)
    def watched_convert(tokenizer: Any, *arguments: Any, **options: Any) -> Any:
        _note_document(tokenizer, options)
        return original_convert(tokenizer, *arguments, **options)

    tokenizer_class.__init__ = watched_init
    tokenizer_class._convert_encoding = watched_convert
    os.register_at_fork(after_in_child=_counts.clear)


@never_raises
def _note_document(tokenizer: Any, options: dict[str, Any]) -> None:
    truncation = tokenizer._tokenizer.truncation
    limit = truncation["max_length"] if truncation else None
    if _counts[limit] >= MOST_DOCUMENTS or (limit not in _counts and len(_counts) >= MOST_LIMITS):
        return
    if not _counts[limit] and _is_a_later_epochs_worker():
        _counts[limit] = MOST_DOCUMENTS
        return
    _counts[limit] += 1
    encoding = options.get("encoding")
    if encoding is None or encoding.n_sequences > 1:  # the overflow of a pair repeats tokens
        return
    mask = encoding.attention_mask
    first = mask.index(1) if 1 in mask else 0
    length = sum(mask)
    for overflow in encoding.overflowing:
        length += overflow.special_tokens_mask.count(0) - truncation["stride"]
    _counts[limit] += min(length // TOKENS_PER_WEIGHT, MOST_WEIGHT - 1)
    places, _ = user_code.callers()
    document = Document(
        start=encoding.ids[first : first + START_TOKENS],
        length=length,
        limit=limit,
        keeps_overflow=bool(options.get("return_overflowing_tokens")),
        place=places[0],
    )
    event_log.write(document)


def _is_a_later_epochs_worker() -> bool:
    """Returns whether a training has started this process for an epoch that is not closely watched."""
    parent = os.getppid()
    parent_reads_batches = os.path.exists(event_log.path(f"{parent}{READER}"))
    return parent_reads_batches and not os.path.exists(event_log.path(f"{parent}{CLOSE_WATCH}"))
