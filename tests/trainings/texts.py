"""Batches of tokens and waveforms, with no tokenizer library. A case is named for its fault, or starts with `fine_`."""

import random
import zlib

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

PAD, END = 0, 1
WORDS = [first + second + "zq" for first in ("ba", "ke", "lo", "mu", "si", "to") for second in "dfghlmnprs"]
vocab = {word: number for number, word in enumerate(["<pad>", "<eos>", *WORDS])}


def sentences(shortest, longest, count=64):
    generator = random.Random(longest)
    return [" ".join(generator.choices(WORDS, k=generator.randint(shortest, longest))) for _ in range(count)]


def encode(text):
    return [vocab[word] for word in text.split()]


def train(loader, loss_of=None):
    next(iter(loader))  # a peek, as many scripts take
    model = torch.nn.Embedding(len(vocab), len(vocab))
    for batch in loader:
        (loss_of(model, batch) if loss_of else model.weight.sum()).backward()


def predict(model, ids, ignore_index):
    return F.cross_entropy(model(ids[:, :-1]).transpose(1, 2), ids[:, 1:], ignore_index=ignore_index)


class Reviews:
    def __init__(self, texts, width):
        self.texts = texts
        self.width = width

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        ids = encode(self.texts[index])[: self.width]
        return torch.tensor(ids + [PAD] * (self.width - len(ids))), index % 2


def options(**others):
    return {"batch_size": 16, "shuffle": True, **others}


def mostly_padding__to_a_fixed_length():
    train(DataLoader(Reviews(sentences(5, 30), 256), **options()))


def mostly_padding__of_waveforms():
    clips = [F.pad(torch.randn(3000 + 50 * number), (0, 29_000 - 50 * number)) for number in range(64)]
    train(DataLoader(clips, **options()))


def mostly_padding__of_features():
    frames = [F.pad(torch.randn(20 + number % 30, 13), (0, 0, 0, 280 - number % 30)) for number in range(64)]
    train(DataLoader(frames, **options()))


def fine_dynamic_padding():
    rows = [torch.tensor(encode(text)) for text in sentences(5, 80)]
    train(DataLoader(rows, **options(collate_fn=lambda rows: pad_sequence(rows, batch_first=True))))


def fine_time_first():
    rows = [torch.tensor(encode(text)) for text in sentences(5, 80)]
    train(DataLoader(rows, **options(collate_fn=pad_sequence)))


def fine_clips_77_tokens():
    train(DataLoader(Reviews(sentences(5, 12), 77), **options()))


def fine_sparse_counts():
    train(DataLoader(TensorDataset(torch.poisson(torch.full((64, 200), 0.05)).long()), **options()))


def mostly_truncated__by_a_slice():
    train(iter(DataLoader(Reviews(sentences(200, 400), 32), **options(num_workers=1))))  # which drops the loader


def mostly_truncated__in_collating():
    rows = [encode(text) for text in sentences(200, 400)]
    train(DataLoader(rows, **options(collate_fn=lambda rows: torch.tensor([row[:48] for row in rows]))))


def mostly_truncated__with_hashed_words():
    def collate(texts):
        return torch.tensor([[zlib.crc32(word.encode()) % 5000 for word in text.split()[:40]] for text in texts])

    train(DataLoader(sentences(200, 400), **options(collate_fn=collate)))


def fine_few_are_cut():
    train(DataLoader(Reviews(sentences(20, 70), 64), **options()))


def fine_windows():
    texts = sentences(200, 400, count=16)
    stream = torch.tensor([token for text in texts for token in [*encode(text), END]])
    windows = stream.unfold(0, 33, 32)
    loader = DataLoader(TensorDataset(windows[:, :-1], windows[:, 1:]), **options())
    train(loader, lambda model, batch: F.cross_entropy(model(batch[0]).transpose(1, 2), batch[1]))


def fine_random_crops():
    rows = [encode(text) for text in sentences(200, 400)]

    def crop(rows):
        return torch.tensor([row[random.randrange(150) :][:32] for row in rows])

    train(DataLoader(rows, **options(collate_fn=crop)))


def ended(padding):
    rows = [torch.tensor([*encode(text), END]) for text in sentences(15, 30)]
    return pad_sequence(rows, batch_first=True, padding_value=padding)


def end_token_masked__by_the_loss():
    train(DataLoader(ended(END), **options()), lambda model, ids: predict(model, ids, ignore_index=END))


def end_token_masked__in_the_labels():
    ids = ended(END)
    labels = ids.masked_fill(ids == END, -100)
    train(DataLoader(TensorDataset(ids, labels), **options()))


def fine_padding_of_its_own():
    train(DataLoader(ended(PAD), **options()), lambda model, ids: predict(model, ids, PAD))


def fine_masked_prompts():
    labels = ended(-100)
    labels[:, :8] = -100
    train(DataLoader(TensorDataset(ended(END), labels), **options()))


def fine_masked_language_modelling():
    ids = ended(PAD)
    is_hidden = (torch.rand(ids.shape) < 0.15) & (ids > END)
    train(DataLoader(TensorDataset(ids.masked_fill(is_hidden, 2), ids.where(is_hidden, -100)), **options()))


if __name__ == "__main__":
    torch.manual_seed(0)
    random.seed(0)
    for name, case in list(globals().items()):
        if name.startswith(("fine_", "mostly_", "end_token_")):
            case()
