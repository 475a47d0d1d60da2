"""The medium `text`. A sample is a document in UTF-8. Its length is its number of tokens, with the end token."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loaderkit.dataset.manifest import Dataset, Entry
from loaderkit.dataset.source import Options, Source, content_hash
from loaderkit.errors import UserError
from loaderkit.files.retrying import is_temporary_status, with_retries
from loaderkit.media import medium
from loaderkit.media.checked import UNKNOWN_SIZE, Checked, Content
from loaderkit.media.traits import USUAL_TOKENIZER

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

TOKENIZER = "tokenizer.json"  # the file's name on the Hugging Face Hub, and in a dataset's folder
WINDOW = 2048  # tokens, unless the dataset sets `window`
END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>", "[EOS]", "[SEP]")
LARGEST_DOCUMENT = 16_000_000  # bytes; tokenising takes a hundred times a document's size in memory
TOO_LARGE = f"it has over {LARGEST_DOCUMENT // 10**6} MB; `documents: paragraphs` or `lines` cuts a text file up"


class Encoder:
    """Tokenises documents. It never truncates or pads, and a special token that a document spells out is only text."""

    def __init__(self, file: Path) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the workers are what runs in parallel
        import tokenizers

        self.file = file
        self.tokenizer = tokenizers.Tokenizer.from_file(str(file))
        # Version 1 of tokenizers compiles. The earlier API is needed too, as transformers doesn't take version 1 yet.
        self.compiled = hasattr(self.tokenizer, "compile")
        if self.compiled:
            self.tokenizer = self.tokenizer.compile()
        else:
            self.tokenizer.no_truncation()
            self.tokenizer.no_padding()
            self.tokenizer.encode_special_tokens = True

    def __reduce__(self) -> tuple[Callable[[Path], "Encoder"], tuple[Path]]:
        return encoder_at, (self.file,)  # a pickled tokenizer forgets its settings

    def plain(self, text: str) -> list[int]:
        """Returns the tokens as a list, in the way that a usual script gets them."""
        return self._encoding(text).ids

    def quick(self, text: str) -> np.ndarray:
        """Returns the tokens as an array. Other threads can run meanwhile."""
        if self.compiled:
            return np.from_dlpack(self._encoding(text).ids_dlpack)
        [encoding] = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return np.array(encoding.ids, np.int32)

    def _encoding(self, text: str) -> Any:
        settings = {"encode_special_tokens": True, "padding": None, "truncation": None} if self.compiled else {}
        return self.tokenizer.encode(text, add_special_tokens=False, **settings)


@cache
def encoder_at(file: Path) -> Encoder:
    """Returns the encoder of a tokenizer's file, which each process loads only once."""
    return Encoder(file)


def tokenizer_file(name: str) -> Path:
    """Returns the file of a tokenizer that is given as a file, a folder, or a name on the Hugging Face Hub.

    The Hub is asked only if the file isn't in its cache.
    """
    path = Path(name)
    if path.is_absolute():
        return path / TOKENIZER if path.is_dir() else path
    from huggingface_hub import hf_hub_download

    if name == "gpt2":
        name = USUAL_TOKENIZER
    with suppress(OSError, ValueError):
        return Path(hf_hub_download(name, TOKENIZER, local_files_only=True))
    try:
        return Path(with_retries(lambda: hf_hub_download(name, TOKENIZER), _is_server_error))
    except Exception as error:  # the types differ from release to release, and the message may quote a signed URL
        raise UserError(
            f"cannot get the {TOKENIZER} of {name!r} from the Hugging Face Hub ({type(error).__name__}). Check the "
            "name, run `loaderbench fetch` where there is a network, or set `tokenizer` to a file"
        ) from None


def _is_server_error(error: Exception) -> bool:
    """Returns whether to try again. Hugging Face's client retries a failed connection itself, but not a 5xx."""
    response = getattr(error, "response", None)
    return response is not None and is_temporary_status(response.status_code)


def token_type(settings: Options) -> type:
    """Returns the smallest NumPy type that holds every token of a dataset with these settings."""
    return np.uint16 if settings["vocabulary"] <= 2**16 else np.int32


def ended(tokens: np.ndarray, settings: Options) -> np.ndarray:
    """Returns a document's tokens followed by the end token, in the dataset's `token_type`."""
    document: np.ndarray = np.empty(len(tokens) + 1, token_type(settings))
    document[:-1] = tokens
    document[-1] = settings["end"]
    return document


class Medium(medium.Medium):
    encoder: Encoder | None = None  # set by `start`; `inspect` has none, and so counts no tokens

    def start(self, source: Source, folder: Path) -> Options:
        """Loads the tokenizer, copies it into the dataset's folder, and returns the dataset's settings."""
        name = source.own.get("tokenizer", USUAL_TOKENIZER)
        copy = folder / TOKENIZER
        file = copy if copy.exists() else tokenizer_file(name)
        try:
            self.encoder = Encoder(file)
            description = json.loads(file.read_bytes())
        except Exception as error:  # the library raises no narrower type
            raise UserError(f"{name} is no {TOKENIZER} of Hugging Face's tokenizers: {error}") from None
        if file.parent != folder:
            shutil.copyfile(file, copy)

        special_ids = {token["content"]: token["id"] for token in description.get("added_tokens") or ()}
        all_ids = _ids_in(description["model"]["vocab"]) | special_ids
        wanted = source.own.get("end_token")
        end_token = wanted or _usual_end_token(special_ids) or _usual_end_token(all_ids)
        if end_token is None or end_token not in all_ids:
            lack = f"no token {wanted!r}" if wanted else "none of the usual tokens that end a document"
            raise UserError(f"{name} has {lack}; set `end_token` to one of its own, such as {list(special_ids)[:5]}")
        return {
            "window": source.own.get("window", WINDOW),
            "end": all_ids[end_token],
            "vocabulary": max(all_ids.values()) + 1,
        }

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        assert isinstance(file, bytes)
        if len(file) > LARGEST_DOCUMENT:
            return TOO_LARGE
        facts = {}
        if self.encoder:
            facts["length"] = len(self.encoder.quick(file.decode())) + 1  # with the end token
        content = Content(b"", UNKNOWN_SIZE, format="UTF-8")
        return Checked(content, content_hash(file), length=len(file), original_length=len(file), facts=facts)

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> medium.Shrunk:
        """Returns the document as the bytes of its tokens."""
        tokens = encoder_at(dataset.folder / TOKENIZER).quick(dataset.read(entry).decode())
        return ended(tokens, dataset.settings).tobytes(), UNKNOWN_SIZE, entry.target

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        return dataset.units * np.dtype(token_type(dataset.settings)).itemsize


def _ids_in(vocabulary: dict[str, int] | list[list[Any]]) -> dict[str, int]:
    """Returns each token's id. A Unigram model's vocabulary is a list that has each token with its score."""
    if isinstance(vocabulary, dict):
        return vocabulary
    return {entry[0]: token_id for token_id, entry in enumerate(vocabulary)}


def _usual_end_token(ids: dict[str, int]) -> str | None:
    return next((token for token in END_TOKENS if token in ids), None)
