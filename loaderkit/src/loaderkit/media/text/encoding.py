"""Turning a dataset's documents into tokens with any library, and always getting the reference's ids.

The scan tokenises every document with the reference, and keeps a checksum of its tokens. Another library's tokens are
used only if they have that checksum. Otherwise the reference tokenises that document.
"""

import warnings
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from loaderkit.dataset.source import Options
from loaderkit.media.text.tokenizing import LIBRARIES, REFERENCE, Reference, Tokenize, is_library_failure

# The files in a dataset's folder.
TOKENIZER = "tokenizer.json"  # it has this name on the Hugging Face Hub too
CHECKSUMS = "tokens.crc32"  # one for each document, in the order of their ids
CHECKSUM_TYPE = "<u4"


def token_type(settings: Options) -> type:
    """Returns the smallest NumPy type that holds every token of a dataset with these settings."""
    return np.uint16 if settings["vocabulary"] <= 2**16 else np.int32


def ended(tokens: np.ndarray, settings: Options) -> np.ndarray:
    """Returns a document's tokens followed by the end token, in the dataset's `token_type`."""
    document: np.ndarray = np.empty(len(tokens) + 1, token_type(settings))
    document[:-1] = tokens
    document[-1] = settings["end"]
    return document


def checksum_of(document: np.ndarray) -> int:
    """Returns the checksum of what `ended` gives."""
    return zlib.crc32(document.data)


def read_checksums(folder: Path) -> np.ndarray:
    """Returns the checksum of each document's tokens, by the document's id."""
    return np.fromfile(folder / CHECKSUMS, CHECKSUM_TYPE)


class Encoder:
    """Tokenises the documents of the dataset in `folder` with one library. Each document ends with the end token."""

    def __init__(self, folder: Path, library: str, end: int, vocabulary: int) -> None:
        self.folder = folder
        self.library = library
        self._settings = {"end": end, "vocabulary": vocabulary}
        self._has_warned = False
        if library == REFERENCE:
            self._tokenize: Tokenize = self._reference.as_array  # this loads it, before the workers are forked
        else:
            self._tokenize = LIBRARIES[library](folder / TOKENIZER)
            self._checksums = read_checksums(folder)

    def __reduce__(self) -> tuple[Callable[..., "Encoder"], tuple[object, ...]]:
        # Most libraries' tokenizers can't be pickled, and the reference's forgets its settings.
        return _shared_encoder, (self.folder, self.library, self._settings["end"], self._settings["vocabulary"])

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.folder / TOKENIZER)

    def as_list(self, text: str) -> list[int]:
        """Returns a document's tokens from the reference, in the way that a usual script gets them."""
        return [*self._reference.as_list(text), self._settings["end"]]

    def as_array(self, document_id: int, text: str) -> np.ndarray:
        """Returns a document's tokens, in the dataset's `token_type`."""
        document = self.if_right(document_id, text)
        if document is not None:
            return document
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self.library} gives other ids than {REFERENCE} for some documents, so {REFERENCE} tokenises those. "
                "Your batches are right, but come more slowly",
                stacklevel=1,
            )
        return self.from_reference(text)

    def if_right(self, document_id: int, text: str) -> np.ndarray | None:
        """Returns the library's own tokens for a document, or None if it fails or they are not the reference's."""
        if self.library == REFERENCE:
            return self.from_reference(text)
        try:
            document = ended(self._tokenize(text), self._settings)
        except BaseException as error:
            if not is_library_failure(error):
                raise
            return None
        return document if checksum_of(document) == self._checksums[document_id] else None

    def from_reference(self, text: str) -> np.ndarray:
        """Returns the reference's tokens for a document."""
        return ended(self._reference.as_array(text), self._settings)


@cache
def _shared_encoder(folder: Path, library: str, end: int, vocabulary: int) -> Encoder:
    return Encoder(folder, library, end, vocabulary)


def encoder_of(folder: Path, library: str, settings: Options) -> Encoder:
    """Returns the encoder of the dataset that has this folder and these settings. Each process loads it only once."""
    return _shared_encoder(folder, library, settings["end"], settings["vocabulary"])


def new_encoder(folder: Path, library: str, settings: Options) -> Encoder:
    """Returns an encoder that has seen no text yet, so that its library's cache of words is empty."""
    return Encoder(folder, library, settings["end"], settings["vocabulary"])
