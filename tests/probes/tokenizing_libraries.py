"""In an env for text: scans odd documents with many kinds of tokenizer, and prints what every library made of them.

Run it in an empty folder. Tokenizers that lie there already are tried beside those that it trains.
"""

import json
import os
import pickle
import random
import warnings
from pathlib import Path

import numpy as np
import tokenizers

from loaderkit.dataset.index import Sample
from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.media.text import race, texts, tokenizing
from loaderkit.media.text.encoding import encoder_of, new_encoder, token_type
from loaderkit.media.text.tokenizing import LIBRARIES, REFERENCE

WORDS = ["the", "The", "loader", "loads", "tokens", "it's", "I'LL", "naïve", "123", "45678", "中文", "한글", "a_b"]
SPACES = [" ", "  ", " " * 40, "\n", "\r\n", "\t", "\xa0", "\u2003", "\u3000", "\x85", "\x1c", "\u200b", "\ufeff"]
ODD = ["'s", "'", "!!", "\x00", "e\u0301", "\u0130", "\u017f", "\ufb01", "²", "\u0663", "\u2167", "\ufffd", "▁", "Ġ"]
MARKUP = ["</s>", "<unk>", "</s", "<tool>", "s>x", "loader</s>", "👩\u200d👩\u200d👧"]
SPECIAL = ["<unk>", "</s>"]


def make_documents():
    generator = random.Random(0)

    def piece():
        if generator.random() < 0.05:
            return chr(generator.choice([generator.randrange(0xD800), generator.randrange(0xE000, 0x20000)]))
        return generator.choice(generator.choice([WORDS, WORDS, SPACES, ODD, MARKUP]))

    documents = ["".join(piece() for _ in range(generator.randrange(1, 14))) for _ in range(400)]
    documents += [" ".join(generator.choices(WORDS, k=30)) for _ in range(800)]
    generator.shuffle(documents)
    return [*documents, " ", "\x00", " " * 50_000 + "the", "a" * 20_000, "\n".join(documents) * 2]


def train_tokenizers(documents):
    def save(name, tokenizer, **settings):
        tokenizer.train_from_iterator(documents[:200], vocab_size=600, special_tokens=SPECIAL, **settings)
        tokenizer.save(f"{name}.json")
        return tokenizer

    quiet = {"show_progress": False}
    save("bytes", tokenizers.ByteLevelBPETokenizer(), **quiet)
    save("prefix", tokenizers.ByteLevelBPETokenizer(add_prefix_space=True, unicode_normalizer="nfkc"), **quiet)
    save("pieces", tokenizers.SentencePieceBPETokenizer(), **quiet)
    save("unigram", tokenizers.SentencePieceUnigramTokenizer(), unk_token="<unk>", **quiet)
    save("wordpiece", tokenizers.BertWordPieceTokenizer(unk_token="<unk>"), **quiet)

    with_dropout = tokenizers.Tokenizer.from_file("bytes.json")
    with_dropout.model.dropout = 0.1
    with_dropout.save("dropout.json")

    added = tokenizers.Tokenizer.from_file("bytes.json")
    added.add_tokens([tokenizers.AddedToken("<tool>", lstrip=True, rstrip=True), "s>x", "  "])
    added.save("added.json")
    cut = tokenizers.Tokenizer.from_file("bytes.json")
    cut.enable_truncation(8)
    cut.enable_padding(length=16)
    cut.save("truncating.json")


def right_ids(file, documents):
    """Returns each document's ids, from code that loaderkit has no part in. Another version's answer is reused."""
    answer = file.with_suffix(".ids")
    if not answer.exists():
        description = json.loads(file.read_text()) | {"truncation": None, "padding": None}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
        tokenizer.encode_special_tokens = True
        answer.write_text(json.dumps([tokenizer.encode(text, add_special_tokens=False).ids for text in documents]))
    return json.loads(answer.read_text())


def scan(file, documents):
    folder = Path(f"{file.stem}-{os.getpid()}").absolute()
    folder.mkdir()
    own = {"tokenizer": str(file.absolute())}
    source = Source(kind="text", path="", task="language", size=0, mean=[], std=[], classes=["-"], encoding="", own=own)
    importer = Importer(source, folder)
    importer.start()
    importer.take(Sample(str(number), {"label": 0}, text.encode()) for number, text in enumerate(documents))
    importer.close()
    return importer.finish(source.classes)


def try_tokenizer(file, documents):
    dataset = scan(file, documents)
    expected = [[*ids, dataset.settings["end"]] for ids in right_ids(file, documents)]
    medium = texts.Medium()
    shrunk = [medium.shrunk(dataset, entry, None)[0] for entry in dataset.entries()]
    seen = {
        "counts": [entry.target["length"] for entry in dataset.entries()] == list(map(len, expected)),
        "shrunk": [np.frombuffer(data, token_type(dataset.settings)).tolist() for data in shrunk] == expected,
        "libraries": {},
    }
    for library, result in race.results_in(dataset.settings).items():
        if result.refusal and "load" in result.refusal:
            continue
        encoder = pickle.loads(pickle.dumps(encoder_of(dataset.folder, library, dataset.settings)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given = [encoder.as_array(number, text).tolist() for number, text in enumerate(documents)]
        redone = sum(encoder.if_right(number, text) is None for number, text in enumerate(documents))
        seen["libraries"][library] = {"right": given == expected, "redone": redone}
    return seen


def race_against(libraries, documents):
    """Scans the documents with these stand-ins for the fast libraries, and returns the dataset."""
    LIBRARIES.update(libraries)
    file = Path(f"faulty{len(list(Path().glob('faulty*')))}.json")
    file.write_bytes(Path("bytes.json").read_bytes())
    dataset = scan(file, documents)
    file.unlink()
    return dataset


def try_faulty_libraries(documents):
    """Returns what becomes of libraries that are sometimes wrong, always raise, or end their process."""

    def sometimes_wrong(file):
        tokenize = LIBRARIES[REFERENCE](file)
        return lambda text: tokenize(text)[::-1] if "\t" in text else tokenize(text)

    broken = race_against({"fastokens": lambda file: lambda text: 1 / 0, "tokie": lambda file: os._exit(1)}, documents)
    dataset = race_against({"fastokens": sometimes_wrong}, documents)
    encoder = new_encoder(dataset.folder, "fastokens", dataset.settings)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        given = [encoder.as_array(number, text).tolist()[:-1] for number, text in enumerate(documents)]
    return {
        "right": given == right_ids(Path("bytes.json"), documents),
        "warnings": [str(warning.message) for warning in warned],
        "refusal": race.results_in(dataset.settings)["fastokens"].refusal,
        "refusals": {library: result.refusal for library, result in race.results_in(broken.settings).items()},
    }


def try_reloading(documents):
    """Returns how many of tokie's tokenizers served these documents, for each model, with room for few tokens."""
    tokenizing.MOST_CACHED_TOKENS = 5000
    counts = {}
    for kind in ("unigram", "bytes"):
        tokenize = LIBRARIES["tokie"](Path(f"{kind}.json"))
        used = []
        for text in documents[:500]:
            tokenize(text)
            used.append(tokenize._tokenizer)
        counts[kind] = len(set(map(id, used)))
    return counts


def main():
    documents = make_documents()
    if not Path("bytes.json").exists():
        train_tokenizers(documents)
    seen = {}
    for file in sorted(Path().glob("*.json")):
        try:
            seen[file.stem] = try_tokenizer(file, documents)
        except UserError as error:
            seen[file.stem] = str(error)
    seen["reloading"] = try_reloading(documents)
    seen["faulty"] = try_faulty_libraries(documents)
    print(json.dumps(seen))


main()
