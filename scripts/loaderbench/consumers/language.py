"""A GPT of two layers with random weights, or the user's own model, learning the next token."""

import math
from typing import Any

import torch
from torch import nn

from loaderbench.manifest import Dataset
from loaderbench.schema.parts import Consumer
from loaderbench.timing.training import Trainer, outputs_for, own_model

WIDTH, HEADS, LAYERS = 64, 2, 2


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.asking = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merging = nn.Linear(WIDTH, WIDTH)
        self.mixing = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        asked = self.asking(states).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heard = nn.functional.scaled_dot_product_attention(*asked, is_causal=True)
        states = states + self.merging(heard.transpose(1, 2).flatten(2))
        return states + self.mixing(states)


class TinyGPT(nn.Module):
    """Gives its loss. It predicts a token's group, and then its place in that group.

    A batch's logits over GPT-2's whole vocabulary would take 3 GB, and an adaptive softmax would wait for the GPU.
    """

    def __init__(self, vocabulary: int, window: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.places = nn.Embedding(window, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.group_size = math.ceil(math.sqrt(vocabulary))  # and there are as many groups
        self.groups = nn.Embedding(self.group_size, WIDTH)
        self.group_head = nn.Linear(WIDTH, self.group_size)
        self.member_head = nn.Linear(WIDTH, self.group_size)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        states = self.blocks(self.tokens(tokens) + self.places.weight).flatten(0, 1)
        groups = labels.flatten() // self.group_size
        members = labels.flatten() % self.group_size
        group_loss = nn.functional.cross_entropy(self.group_head(states), groups)
        member_loss = nn.functional.cross_entropy(self.member_head(states + self.groups(groups)), members)
        return group_loss + member_loss


def build(settings: Consumer, dataset: Dataset, device: torch.device, ranks: int) -> Trainer:
    if settings.file:
        return Trainer(own_model(settings, outputs_for(dataset)), torch.optim.AdamW, _loss, settings, device, ranks)
    model = TinyGPT(outputs_for(dataset), dataset.settings["window"])
    return Trainer(
        model, torch.optim.AdamW, lambda own, batch: own(batch.inputs, batch.labels), settings, device, ranks
    )


def _loss(model: nn.Module, batch: Any) -> torch.Tensor:
    output = model(batch.inputs)
    return nn.functional.cross_entropy(getattr(output, "logits", output).flatten(0, 1), batch.labels.flatten())
