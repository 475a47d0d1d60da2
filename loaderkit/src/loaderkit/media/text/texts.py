"""The medium `text`. A sample is a document in UTF-8. Its length is its number of tokens, with the end token."""

import json
import shutil
from array import array
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loaderkit.dataset.index import Sample
from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.source import Options, Source, content_hash
from loaderkit.errors import UserError
from loaderkit.files.retrying import is_temporary_status, with_retries
from loaderkit.media import medium
from loaderkit.media.checked import UNKNOWN_SIZE, Checked, Content
from loaderkit.media.text import race
from loaderkit.media.text.encoding import (
    CHECKSUM_TYPE,
    CHECKSUMS,
    TOKENIZER,
    checksum_of,
    encoder_of,
    ended,
    token_type,
)
from loaderkit.media.text.tokenizing import Reference
from loaderkit.media.traits import USUAL_TOKENIZER

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

WINDOW = 2048  # tokens, unless the dataset sets `window`
END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>", "[EOS]", "[SEP]")
LARGEST_DOCUMENT = 16_000_000  # bytes; tokenising takes a hundred times a document's size in memory
TOO_LARGE = f"it has over {LARGEST_DOCUMENT // 10**6} MB; `documents: paragraphs` or `lines` cuts a text file up"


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


class Documents(medium.Oddities):
    """Collects the checksum of each document's tokens during a scan, and the first documents for the race."""

    def __init__(self) -> None:
        self.folder: Path | None = None  # the dataset's; it and the settings are set when the scan starts
        self.settings: Options = {}
        self._checksums = array("I")
        self._first: list[race.Document] = []
        self._first_bytes = 0

    def note(self, sample: Sample, content: Content, tally: Counter[str]) -> Target:
        if self.folder is None:
            return sample.target
        if sample.data is not None and self._first_bytes < race.RACE_BYTES:
            self._first.append((len(self._checksums), sample.data.decode()))
            self._first_bytes += len(sample.data)
        target = dict(sample.target)
        self._checksums.append(target.pop("checksum"))
        return target

    def finish(self) -> Options:
        """Writes the checksums, and returns the results of the race."""
        if self.folder is None:
            return {}
        np.array(self._checksums, CHECKSUM_TYPE).tofile(self.folder / CHECKSUMS)
        return race.race(self.folder, self.settings, self._first)


class Medium(medium.Medium):
    def __init__(self) -> None:
        self._reference: Reference | None = None  # set by `start`; `inspect` has none, and so counts no tokens
        self._documents = Documents()
        self._shrinking_library: str | None = None

    def start(self, source: Source, folder: Path) -> Options:
        """Loads the tokenizer, copies it into the dataset's folder, and returns the dataset's settings."""
        name = source.own.get("tokenizer", USUAL_TOKENIZER)
        copy = folder / TOKENIZER
        file = copy if copy.exists() else tokenizer_file(name)
        try:
            description = json.loads(file.read_bytes())
            has_dropout = bool(description["model"].get("dropout"))
            self._reference = None if has_dropout else Reference(file)
        except Exception as error:  # the library raises no narrower type
            raise UserError(f"{name} is no {TOKENIZER} of Hugging Face's tokenizers: {error}") from None
        if has_dropout:
            raise UserError(
                f"{name} has BPE dropout, so its tokens are random, and can't be counted or audited; "
                f'set "dropout" to null in its {TOKENIZER}'
            )
        if file.parent != folder:
            shutil.copyfile(file, copy)

        settings = {"window": source.own.get("window", WINDOW)}
        settings |= _settings_of_vocabulary(name, description, source.own.get("end_token"))
        self._documents.folder = folder
        self._documents.settings = settings
        return settings

    def oddities(self) -> Documents:
        return self._documents

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        assert isinstance(file, bytes)
        if len(file) > LARGEST_DOCUMENT:
            return TOO_LARGE
        facts = {}
        if self._reference:
            document = ended(self._reference.as_array(file.decode()), self._documents.settings)
            facts = {"length": len(document), "checksum": checksum_of(document)}
        content = Content(b"", UNKNOWN_SIZE, format="UTF-8")
        return Checked(content, content_hash(file), length=len(file), original_length=len(file), facts=facts)

    def options_of_state(self, state: Options) -> Options:
        """Returns the size of tasks that the state was saved with, as a library counts its place in tasks.

        A state from before there was an option for that gives None, which stands for the size of that time.
        """
        return {} if state["library"] is None else {"task_tokens": state.get("task_tokens")}

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> medium.Shrunk:
        """Returns the document as the bytes of its tokens."""
        if self._shrinking_library is None:
            self._shrinking_library = race.chosen_library(dataset.settings, tuned=True, options={})
        encoder = encoder_of(dataset.folder, self._shrinking_library, dataset.settings)
        tokens = encoder.as_array(entry.id, dataset.read(entry).decode())
        return tokens.tobytes(), UNKNOWN_SIZE, entry.target

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        return dataset.units * np.dtype(token_type(dataset.settings)).itemsize


def _settings_of_vocabulary(name: str, description: Options, named_end_token: str | None) -> Options:
    """Returns the end token's id and the size of the vocabulary. `description` is the tokenizer's JSON."""
    special_ids = {token["content"]: token["id"] for token in description.get("added_tokens") or ()}
    all_ids = _ids_in(description["model"]["vocab"]) | special_ids
    end_token = named_end_token or _usual_end_token(special_ids) or _usual_end_token(all_ids)
    if end_token is None or end_token not in all_ids:
        lack = f"no token {named_end_token!r}" if named_end_token else "none of the usual tokens that end a document"
        raise UserError(f"{name} has {lack}; set `end_token` to one of its own, such as {list(special_ids)[:5]}")
    return {"end": all_ids[end_token], "vocabulary": max(all_ids.values()) + 1}


def _ids_in(vocabulary: dict[str, int] | list[list[Any]]) -> dict[str, int]:
    """Returns each token's id. A Unigram model's vocabulary is a list that has each token with its score."""
    if isinstance(vocabulary, dict):
        return vocabulary
    return {entry[0]: token_id for token_id, entry in enumerate(vocabulary)}


def _usual_end_token(ids: dict[str, int]) -> str | None:
    return next((token for token in END_TOKENS if token in ids), None)
