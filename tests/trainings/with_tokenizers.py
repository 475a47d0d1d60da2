"""Batches of transformers' tokenizers and collators. A case is named for its fault, or starts with `fine_`."""

import tokenizers
import torch
import torch.nn.functional as F
from texts import options, sentences
from torch.utils.data import DataLoader
from transformers import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq, PreTrainedTokenizerFast

END = "<|endoftext|>"
backend = tokenizers.Tokenizer(tokenizers.models.BPE())
backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
backend.decoder = tokenizers.decoders.ByteLevel()
alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
trainer = tokenizers.trainers.BpeTrainer(special_tokens=[END, "<mask>"], initial_alphabet=alphabet, show_progress=False)
backend.train_from_iterator(sentences(50, 60), trainer)
tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=END, pad_token=END, mask_token="<mask>")


def train(loader):
    model = torch.nn.Embedding(len(tokenizer), len(tokenizer))
    for batch in loader:
        ids = batch["input_ids"]
        if "labels" in batch and batch["labels"].shape == ids.shape:
            loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), batch["labels"][:, 1:].flatten())
        else:
            loss = model(ids).mean()
        loss.backward()
        print(f"loss {loss.item().hex()}")


def rows(encoded):
    pairs = zip(encoded["input_ids"], encoded["attention_mask"], strict=True)
    return [{"input_ids": ids, "attention_mask": mask} for ids, mask in pairs]


def pad(samples):
    return tokenizer.pad(samples, return_tensors="pt")


class Generated:
    """It holds no texts, like a Dataset that reads files."""

    def __len__(self):
        return 64

    def __getitem__(self, index):
        [text] = sentences(300, 400 + index, count=1)
        return {"input_ids": torch.tensor(tokenizer.encode(text)[:40])}


def mostly_padding__on_the_left():
    def collate(texts):
        return tokenizer(texts, padding="max_length", max_length=512, padding_side="left", return_tensors="pt")

    train(DataLoader(sentences(10, 40), **options(collate_fn=collate)))


def mostly_truncated__beforehand():
    encoded = tokenizer(sentences(300, 500), truncation=True, max_length=64)
    train(DataLoader(rows(encoded), **options(collate_fn=pad)))


def mostly_truncated__in_a_worker():
    train(DataLoader(Generated(), **options(num_workers=1)))


def fine_overflow():
    encoded = tokenizer(sentences(300, 600), truncation=True, max_length=96, stride=8, return_overflowing_tokens=True)
    train(DataLoader(rows(encoded), **options(collate_fn=pad)))


def end_token_masked__by_the_collator():
    encoded = tokenizer([f"é <b> {text}{END}" for text in sentences(120, 200)])
    train(DataLoader(rows(encoded), **options(collate_fn=DataCollatorForLanguageModeling(tokenizer, mlm=False))))


def fine_masked_by_position():
    def collate(texts):
        batch = tokenizer([text + END for text in texts], padding=True, return_tensors="pt")
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        return batch

    train(DataLoader(sentences(10, 40), **options(collate_fn=collate)))


def fine_masked_language_modelling():
    encoded = tokenizer([text + END for text in sentences(20, 40)])
    train(DataLoader(rows(encoded), **options(collate_fn=DataCollatorForLanguageModeling(tokenizer))))


def fine_summaries():
    pairs = zip(sentences(40, 80), sentences(5, 12), strict=True)
    samples = [tokenizer(text, text_target=summary + END) for text, summary in pairs]
    train(DataLoader(samples, **options(collate_fn=DataCollatorForSeq2Seq(tokenizer))))


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, case in list(globals().items()):
        if name.startswith(("fine_", "mostly_", "end_token_")):
            case()
