"""Each document's tokens and an end token, packed into windows."""

from typing import Any

import numpy as np

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.dataset.source import Options
from loaderkit.feeding.batching import Example
from loaderkit.media.staged import InStages
from loaderkit.media.text import race
from loaderkit.media.text.encoding import Encoder, encoder_of, token_type
from loaderkit.media.text.packing import Packing
from loaderkit.media.text.tokenizing import REFERENCE

TASKS = ("language",)
MEDIUM = "text"


class Tokenise(InStages):
    batching = Packing()
    decoder_name = "Python"
    encoder: Encoder  # `for_recipe` loads it, once the library is known and before any worker is forked

    def __init__(self, dataset: Dataset, tuned: bool = False, options: Options | None = None) -> None:
        self.dataset = dataset
        self.tuned = tuned
        self.shape = (dataset.settings["window"],)
        self.library: str | None = None  # a dataset that was shrunk to tokens needs none
        step = "nothing"
        if dataset.encoding != "tokens":
            self.library = race.chosen_library(dataset.settings, tuned, options or {})
            step = race.describe_step(self.library)
        self.where = f"per document: {step}; in the training process: packing"

    def for_recipe(self, tuned: bool, options: Options) -> "Tokenise":
        transform = Tokenise(self.dataset, tuned, options)
        if transform.library:
            transform.encoder = encoder_of(self.dataset.folder, transform.library, self.dataset.settings)
        return transform

    def decode(self, sample_id: int, source: bytes, target: Target) -> str | np.ndarray:
        if self.library:
            return str(source, "utf-8")
        return np.frombuffer(source, token_type(self.dataset.settings))

    def convert(self, sample_id: int, decoded: Any, target: Target) -> Example:
        if not self.library:
            tokens = decoded
        elif self.library == REFERENCE and not self.tuned:
            tokens = self.encoder.as_list(decoded)
        else:
            tokens = self.encoder.as_array(sample_id, decoded)
        return {"id": sample_id, "values": tokens, "label": 0}


def build(dataset: Dataset) -> Tokenise:
    return Tokenise(dataset)
