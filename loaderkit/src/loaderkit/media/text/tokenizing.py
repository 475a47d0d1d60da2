"""The libraries that can run a tokenizer.json.

Hugging Face's `tokenizers` is the reference, whose ids are right by definition. The others are faster, and install
beside `transformers`. None of them is trusted: `encoding.py` checks their ids for every document.

A document is never truncated or padded, and a special token that it spells out is only text.
"""

import json
import os
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

REFERENCE = "tokenizers"
MOST_CACHED_TOKENS = 16_000_000  # for these, tokie's cache takes 60 MB on English, and 250 MB if no word recurs

Tokenize = Callable[[str], np.ndarray]  # from a document to its ids


class Reference:
    """A tokenizer in whichever version of `tokenizers` is installed."""

    def __init__(self, file: Path) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the workers are what runs in parallel
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_file(str(file))
        # Version 1 of tokenizers compiles. The earlier API is needed too, as transformers doesn't take version 1 yet.
        self._is_compiled = hasattr(self._tokenizer, "compile")
        if self._is_compiled:
            self._tokenizer = self._tokenizer.compile()
            return
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True
        # The form that computes no character offsets came with version 0.20.
        self._encode_batch = getattr(self._tokenizer, "encode_batch_fast", self._tokenizer.encode_batch)

    def as_list(self, text: str) -> list[int]:
        """Returns the ids as a list, in the way that a usual script gets them."""
        return self._encoding(text).ids

    def as_array(self, text: str) -> np.ndarray:
        """Returns the ids as an array. Other threads can run meanwhile."""
        if self._is_compiled:
            return np.from_dlpack(self._encoding(text).ids_dlpack)
        [encoding] = self._encode_batch([text], add_special_tokens=False)
        return np.array(encoding.ids, np.int32)

    def _encoding(self, text: str) -> Any:
        if not self._is_compiled:
            return self._tokenizer.encode(text, add_special_tokens=False)
        return self._tokenizer.encode(
            text, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None
        )


def _load_reference(file: Path) -> Tokenize:
    return Reference(file).as_array


def _load_fastokens(file: Path) -> Tokenize:
    os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")  # the workers are what runs in parallel
    import fastokens

    tokenizer = fastokens.Tokenizer.from_json_str(_for_plain_text(file))

    def tokenize(text: str) -> np.ndarray:
        ids, _ = tokenizer.encode_batch_flat([text])
        return np.frombuffer(ids, "<u4")

    return tokenize


class _Tokie:
    """tokie's tokenizer. For a Unigram model it caches every word without limit, so it is loaded anew at times."""

    def __init__(self, file: Path) -> None:
        self._description = _for_plain_text(file)
        self._is_unigram = isinstance(json.loads(self._description)["model"]["vocab"], list)
        self._load()

    def _load(self) -> None:
        import tokie

        with tempfile.TemporaryDirectory() as folder:  # it loads only from a file
            file = Path(folder, "tokenizer.json")
            file.write_text(self._description)
            self._tokenizer = tokie.Tokenizer.from_json(str(file))
        self._tokens_since_loading = 0

    def __call__(self, text: str) -> np.ndarray:
        if self._is_unigram and self._tokens_since_loading > MOST_CACHED_TOKENS:
            self._load()
        ids, _ = self._tokenizer.encode_batch_flat([text], add_special_tokens=False)
        self._tokens_since_loading += len(ids)
        return ids


def _for_plain_text(file: Path) -> str:
    """Returns a tokenizer's JSON without all that adds, matches or removes special tokens, and without truncation.

    Not every library has switches for those.
    """
    description = json.loads(file.read_bytes())
    added_tokens = description.get("added_tokens") or []
    description["added_tokens"] = [token for token in added_tokens if not token.get("special")]
    return json.dumps(description | {"post_processor": None, "truncation": None, "padding": None})


# Each function loads a tokenizer's file. The keys are the names of the packages on PyPI.
LIBRARIES: dict[str, Callable[[Path], Tokenize]] = {
    REFERENCE: _load_reference,
    "fastokens": _load_fastokens,
    "tokie": _Tokie,
}


def installed_version(library: str) -> str | None:
    """Returns a library's version without importing it, or None if it is not installed."""
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def is_library_failure(error: BaseException) -> bool:
    """Returns whether this is a library's error, and not an interrupt. A panic in Rust is no `Exception`."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"
