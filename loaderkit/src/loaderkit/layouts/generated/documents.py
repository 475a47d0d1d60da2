"""Made-up text, which costs about as much to tokenise as real text."""

from functools import cache
from itertools import product

import numpy as np

from loaderkit.dataset.index import UNLABELLED
from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.layouts.generated.importing import import_files
from loaderkit.media.text.texts import TOKENIZER

DEFAULTS = {"samples": 2000, "task": "language", "classes": [UNLABELLED], "encoding": ""}
WORD_COUNT = 30_000
PUNCTUATION = ".,\n"
PUNCTUATED_EVERY = 11  # one in this many words of the vocabulary ends in punctuation
TOKEN_COUNT = 8192
TRAINING_DOCUMENTS = 300  # for the tokenizer


def likely_bytes(source: Source) -> float:
    return 4000


def generate(source: Source, importer: Importer) -> None:
    if "tokenizer" not in source.own:
        _train_tokenizer(str(importer.folder / TOKENIZER))
    import_files(source, importer, lambda generator, label: _make_document(generator).encode())


@cache
def _language() -> np.ndarray:
    """Returns the words of a made-up language, the commonest first. As in a real one, those are the shortest."""
    generator = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]
    syllable_counts = 1 + np.log10(np.arange(1, WORD_COUNT + 1)) // 1.5
    words = []
    for rank, count in enumerate(syllable_counts):
        word = "".join(generator.choice(syllables, int(count)))
        if rank % PUNCTUATED_EVERY == 0:
            word += PUNCTUATION[rank % len(PUNCTUATION)]
        words.append(word)
    return np.array(words, object)


def _make_document(generator: np.random.Generator) -> str:
    length = int(generator.lognormal(6, 1)) + 1
    ranks = WORD_COUNT ** generator.random(length) - 1  # this follows Zipf's law
    return " ".join(_language()[ranks.astype(int)])


def _train_tokenizer(file: str) -> None:
    """Trains and saves a tokenizer of GPT-2's kind, so that nothing has to be downloaded."""
    from tokenizers import ByteLevelBPETokenizer

    documents = (_make_document(np.random.default_rng(seed)) for seed in range(TRAINING_DOCUMENTS))
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(documents, TOKEN_COUNT, show_progress=False, special_tokens=["<|endoftext|>"])
    tokenizer.save(file)
