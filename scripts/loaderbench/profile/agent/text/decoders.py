"""Turning ids into text with the script's own tokenizer or table.

Only a library's methods for one sequence are called. They start no threads, so later forks find the tokenizer as the
script left it.
"""

from __future__ import annotations

import re
from itertools import islice
from typing import Any, Callable

from ..script.script_objects import Named

SMALLEST_TABLE = 10
MOST_RESERVED_IDS = 16  # that a table may leave out, such as that of padding
LOOKED_AT = 32  # entries at each end of a table, where its special tokens are
NO_LIMIT = 1_000_000  # transformers gives a huge `model_max_length` if it knows none
TABLE_NAME = re.compile(r"vocab|itos|stoi|i2[wsct]|[wsct]2i|tok|word|char|alphabet", re.IGNORECASE)
LIST_NAME = re.compile(r"vocab|itos|i2[wsct]|(2|to_?)(tok|word|char)|^chars$", re.IGNORECASE)
SPECIAL_TOKEN = re.compile(r"<[^<>]+>|\[[A-Z]+\]")
END_TOKEN = re.compile(r"[<\[]\|?(eos|eot|end|/s|endoftext|end_of_text)\|?[>\]]", re.IGNORECASE)
UNFINISHED = "\ufffd"  # what a part of a character's bytes decodes to
CONTEXT_TOKENS = 4


class Decoder:
    def __init__(self, name: str, size: int, decode: Callable[[list[int]], str], special: dict[int, str]) -> None:
        self.name = name
        self.size = size  # all ids are below this
        self.decode = decode
        self.special = special  # the special tokens, by their ids
        self.end_id = next((token for token, text in special.items() if END_TOKEN.fullmatch(text)), None)
        self.longest_input: int | None = None
        self.is_table = False

    def texts(self, ids: list[int]) -> list[str]:
        """Returns each token's text. It is decoded after the tokens before it, on which its spaces and bytes depend."""
        texts = []
        context: list[int] = []
        pending: list[int] = []
        for token in ids:
            if token < 0 or token in self.special:
                texts.append(self.special.get(token, ""))
                context = [token] if token >= 0 else []
                pending = []
                continue
            pending.append(token)
            before = self.decode(context)
            after = self.decode(context + pending)
            if after.endswith(UNFINISHED) and len(pending) < CONTEXT_TOKENS:
                texts.append("")
                continue
            texts.append(after[len(before) :] if after.startswith(before) else self.decode(pending))
            context = pending
            pending = []
        return texts


def decoder_of(named: Named) -> Decoder | None:
    """Returns a decoder if the object is a tokenizer or a table of tokens."""
    name, value = named
    kind = type(value)
    if issubclass(kind, dict):
        return _of_dictionary(name, value) if TABLE_NAME.search(name) else None
    if kind is list:
        is_a_table = LIST_NAME.search(name) and len(value) >= SMALLEST_TABLE and type(value[-1]) is str
        return _of_table(name, dict(enumerate(value))) if is_a_table else None
    for base in kind.__mro__:
        adapt = LIBRARIES.get((str(base.__module__).partition(".")[0], base.__name__))
        if adapt:
            return adapt(value)
    return None


def _of_transformers(tokenizer: Any) -> Decoder:
    backend = vars(tokenizer).get("_tokenizer")
    if type(backend).__name__ == "Tokenizer":
        decoder = _of_tokenizers(backend)
    else:
        special = dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens))
        decoder = Decoder("", len(tokenizer), tokenizer.decode, special)
    decoder.name = type(tokenizer).__name__
    if tokenizer.special_tokens_map.get("eos_token"):
        decoder.end_id = tokenizer.eos_token_id
    if tokenizer.model_max_length < NO_LIMIT:
        decoder.longest_input = int(tokenizer.model_max_length)
    return decoder


def _of_tokenizers(tokenizer: Any) -> Decoder:
    added = tokenizer.get_added_tokens_decoder() if hasattr(tokenizer, "get_added_tokens_decoder") else {}
    special = {token: entry.content for token, entry in added.items() if entry.special}
    # Asking for the size with the added tokens would copy the whole vocabulary.
    size = max(tokenizer.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
    return Decoder("Tokenizer", size, lambda ids: tokenizer.decode(ids, skip_special_tokens=False), special)


def _of_tiktoken(encoding: Any) -> Decoder:
    special = {token: text for text, token in encoding._special_tokens.items()}
    return Decoder("tiktoken", encoding.n_vocab, encoding.decode, special)


def _of_sentencepiece(processor: Any) -> Decoder:
    ids = (processor.unk_id(), processor.bos_id(), processor.eos_id(), processor.pad_id())
    special = {token: processor.id_to_piece(token) for token in ids if token >= 0}
    return Decoder("SentencePiece", processor.get_piece_size(), processor.decode, special)


LIBRARIES = {
    ("transformers", "PreTrainedTokenizerBase"): _of_transformers,
    ("tokenizers", "Tokenizer"): _of_tokenizers,
    ("tiktoken", "Encoding"): _of_tiktoken,
    ("sentencepiece", "SentencePieceProcessor"): _of_sentencepiece,
}


def _of_dictionary(name: str, table: dict[Any, Any]) -> Decoder | None:
    """Returns a decoder for a table in either direction. Counts of words are no table, as they repeat."""
    first_entries = list(islice(dict.items(table), LOOKED_AT))
    types = {(type(key), type(value)) for key, value in first_entries}
    if len(first_entries) < SMALLEST_TABLE:
        return None
    if types == {(int, str)}:
        text_of_id = dict(dict.items(table))
    elif types == {(str, int)}:
        text_of_id = dict(zip(dict.values(table), dict.keys(table)))
    else:
        return None
    is_dense = max(text_of_id) < len(text_of_id) + MOST_RESERVED_IDS
    has_repeats = len(text_of_id) + MOST_RESERVED_IDS < dict.__len__(table)
    return _of_table(name, text_of_id) if is_dense and not has_repeats else None


def _of_table(name: str, text_of_id: dict[int, str]) -> Decoder:
    size = max(text_of_id) + 1
    outer_ids = [*range(LOOKED_AT), *range(size - LOOKED_AT, size)]
    outer = {token: str(text_of_id[token]) for token in outer_ids if token in text_of_id}
    special = {token: text for token, text in outer.items() if SPECIAL_TOKEN.fullmatch(text)}
    holds_words = any(len(text) > 1 for token, text in outer.items() if token not in special)
    separator = " " if holds_words else ""

    def decode(ids: list[int]) -> str:
        return separator.join(text_of_id.get(token, f"<{token}>") for token in ids)

    decoder = Decoder(f"`{name}`", size, decode, special)
    decoder.is_table = True
    return decoder
