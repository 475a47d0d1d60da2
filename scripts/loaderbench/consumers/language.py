"""A GPT of two layers with random weights, or the user's own model, learning the next token."""

import math
from typing import Any

import torch
from torch import nn

from loaderbench.schema.parts import Consumer
from loaderbench.timing.training import Trainer, output_count, own_model
from loaderkit.dataset.manifest import Dataset

WIDTH = 64
HEADS = 2
LAYERS = 2


class Block(nn.Module):
    """A transformer block with causal attention."""

    def __init__(self) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        qkv = self.to_qkv(states).unflatten(2, (3, HEADS, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)  # each is batch × heads × tokens × features
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        states = states + self.projection(attended.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class TinyGPT(nn.Module):
    """A GPT that returns its loss. It predicts a token's group, and then its place in that group.

    A batch's logits over GPT-2's whole vocabulary would take 3 GB, and an adaptive softmax would wait for the GPU.
    """

    def __init__(self, vocabulary: int, window: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(window, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.group_size = math.ceil(math.sqrt(vocabulary))  # and there are as many groups
        self.groups = nn.Embedding(self.group_size, WIDTH)
        self.group_head = nn.Linear(WIDTH, self.group_size)
        self.member_head = nn.Linear(WIDTH, self.group_size)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        states = self.blocks(self.tokens(tokens) + self.positions.weight).flatten(0, 1)
        groups = labels.flatten() // self.group_size
        members = labels.flatten() % self.group_size
        group_loss = nn.functional.cross_entropy(self.group_head(states), groups)
        member_loss = nn.functional.cross_entropy(self.member_head(states + self.groups(groups)), members)
        return group_loss + member_loss


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    vocabulary = output_count(dataset)
    if settings.file:
        return Trainer(own_model(settings, vocabulary), torch.optim.AdamW, _loss_from_logits, settings, device, ranks)
    model = TinyGPT(vocabulary, dataset.settings["window"])
    return Trainer(model, torch.optim.AdamW, _tiny_gpt_loss, settings, device, ranks)


def _tiny_gpt_loss(model: nn.Module, batch: Any) -> torch.Tensor:
    return model(batch.inputs, batch.labels)


def _loss_from_logits(model: nn.Module, batch: Any) -> torch.Tensor:
    output = model(batch.inputs)
    logits = getattr(output, "logits", output)  # a Hugging Face model wraps them
    return nn.functional.cross_entropy(logits.flatten(0, 1), batch.labels.flatten())
