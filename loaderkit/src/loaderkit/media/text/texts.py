"""Text: a sample is a document in UTF-8, and its work is its tokens, with the one that ends it."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loaderkit.dataset.manifest import Dataset, Entry, Options, Source, UserError, content_hash
from loaderkit.files.retrying import is_temporary_status, with_retries
from loaderkit.media import medium
from loaderkit.media.image.checking import Checked
from loaderkit.media.image.images import Picture

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

TOKENIZER, USUAL_TOKENIZER, WINDOW = "tokenizer.json", "openai-community/gpt2", 2048
END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>", "[EOS]", "[SEP]")
LARGEST_DOCUMENT = 16_000_000  # bytes; tokenising takes a hundred times a document's size in memory
TOO_LARGE = f"it has over {LARGEST_DOCUMENT // 10**6} MB; `documents: paragraphs` or `lines` cuts a text file up"


class Encoder:
    """Never truncates or pads. A special token that a document spells out is only text."""

    def __init__(self, file: Path) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the workers are what runs in parallel
        import tokenizers

        self.file, self.tokenizer = file, tokenizers.Tokenizer.from_file(str(file))
        self.compiled = hasattr(self.tokenizer, "compile")  # from version 1 on, which transformers doesn't take yet
        if self.compiled:
            self.tokenizer = self.tokenizer.compile()
        else:
            self.tokenizer.no_truncation()
            self.tokenizer.no_padding()
            self.tokenizer.encode_special_tokens = True

    def __reduce__(self) -> tuple[Callable[[Path], "Encoder"], tuple[Path]]:
        return encoder_at, (self.file,)  # a pickled tokenizer forgets its settings

    def plain(self, text: str) -> list[int]:
        return self._encoding(text).ids

    def quick(self, text: str) -> np.ndarray:
        """It lets other threads run meanwhile."""
        if self.compiled:
            return np.from_dlpack(self._encoding(text).ids_dlpack)
        return np.array(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids, np.int32)

    def _encoding(self, text: str) -> Any:
        settings = {"encode_special_tokens": True, "padding": None, "truncation": None} if self.compiled else {}
        return self.tokenizer.encode(text, add_special_tokens=False, **settings)


@cache
def encoder_at(file: Path) -> Encoder:
    return Encoder(file)


def tokenizer_file(name: str) -> Path:
    """A file, a folder that has one, or a name on the Hugging Face Hub, which is asked only if it isn't cached."""
    if (path := Path(name)).is_absolute():
        return path / TOKENIZER if path.is_dir() else path
    from huggingface_hub import hf_hub_download

    name = USUAL_TOKENIZER if name == "gpt2" else name
    with suppress(OSError, ValueError):
        return Path(hf_hub_download(name, TOKENIZER, local_files_only=True))
    try:
        return Path(with_retries(lambda: hf_hub_download(name, TOKENIZER), _is_server_error))
    except Exception as error:  # its kinds differ from release to release, and its words may quote a signed URL
        raise UserError(
            f"cannot get the {TOKENIZER} of {name!r} from the Hugging Face Hub ({type(error).__name__}). Check the "
            "name, run `loaderbench fetch` where there is a network, or set `tokenizer` to a file"
        ) from None


def _is_server_error(error: Exception) -> bool:
    """Hugging Face's client retries a failed connection itself, but not a 5xx."""
    response = getattr(error, "response", None)
    return response is not None and is_temporary_status(response.status_code)


def token_type(settings: Options) -> type:
    return np.uint16 if settings["vocabulary"] <= 2**16 else np.int32


def ended(tokens: np.ndarray, settings: Options) -> np.ndarray:
    whole: np.ndarray = np.empty(len(tokens) + 1, token_type(settings))
    whole[:-1], whole[-1] = tokens, settings["end"]
    return whole


class Medium(medium.Medium):
    encoder: Encoder | None = None  # a first look does without

    def start(self, source: Source, folder: Path) -> Options:
        name = source.own.get("tokenizer", USUAL_TOKENIZER)
        file = folder / TOKENIZER if (folder / TOKENIZER).exists() else tokenizer_file(name)
        try:
            self.encoder, content = Encoder(file), json.loads(file.read_bytes())
        except Exception as error:  # the library raises no narrower kind
            raise UserError(f"{name} is no {TOKENIZER} of Hugging Face's tokenizers: {error}") from None
        if file.parent != folder:
            shutil.copyfile(file, folder / TOKENIZER)
        vocabulary = content["model"]["vocab"]
        ids = vocabulary if isinstance(vocabulary, dict) else {each[0]: at for at, each in enumerate(vocabulary)}
        special = {each["content"]: each["id"] for each in content.get("added_tokens") or ()}
        ids, wanted = ids | special, source.own.get("end_token")
        end = wanted or next((token for known in (special, ids) for token in END_TOKENS if token in known), None)
        if end not in ids:
            lacks = f"no token {wanted!r}" if wanted else "none of the usual tokens that end a document"
            raise UserError(f"{name} has {lacks}; set `end_token` to one of its own, such as {[*special][:5]}")
        return {"window": source.own.get("window", WINDOW), "end": ids[end], "vocabulary": max(ids.values()) + 1}

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        assert isinstance(file, bytes)
        if len(file) > LARGEST_DOCUMENT:
            return TOO_LARGE
        facts = {"length": len(self.encoder.quick(file.decode())) + 1} if self.encoder else {}
        return Checked(Picture(b"", (0, 0), format="UTF-8"), content_hash(file), len(file), len(file), facts)

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> medium.Shrunk:
        tokens = encoder_at(dataset.folder / TOKENIZER).quick(dataset.read(entry).decode())
        return ended(tokens, dataset.settings).tobytes(), (0, 0), entry.target

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        return dataset.units * np.dtype(token_type(dataset.settings)).itemsize
