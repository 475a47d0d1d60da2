"""Each document's tokens and an end token, packed into windows."""

import numpy as np

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.media.staged import InStages
from loaderkit.media.text import texts
from loaderkit.media.text.packing import Packing

TASKS = ("language",)
MEDIUM = "text"


class Tokenise(InStages):
    batching = Packing()
    decoder_name = "Python"

    def __init__(self, dataset: Dataset, tuned: bool = False) -> None:
        self.dataset = dataset
        self.tuned = tuned
        self.shape = (dataset.settings["window"],)
        # A dataset that was shrunk to tokens needs no tokenizer.
        self.encoder = None if dataset.encoding == "tokens" else texts.encoder_at(dataset.folder / texts.TOKENIZER)
        self.where = f"per document: {'tokenising' if self.encoder else 'nothing'}; in the training process: packing"

    def for_recipe(self, tuned: bool, options: Options) -> "Tokenise":
        return Tokenise(self.dataset, tuned)

    def decode(self, sample_id: int, source: bytes, target: Target) -> str | np.ndarray:
        if self.encoder:
            return str(source, "utf-8")
        return np.frombuffer(source, texts.token_type(self.dataset.settings))

    def convert(self, sample_id: int, decoded: str, target: Target) -> Example:
        tokens: object = decoded
        if self.encoder and self.tuned:
            tokens = texts.ended(self.encoder.quick(decoded), self.dataset.settings)
        elif self.encoder:
            tokens = [*self.encoder.plain(decoded), self.dataset.settings["end"]]
        return {"id": sample_id, "values": tokens, "label": 0}


def build(dataset: Dataset) -> Tokenise:
    return Tokenise(dataset)
