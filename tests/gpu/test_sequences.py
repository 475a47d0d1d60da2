"""Batches of tokens and of waveforms are the same on the GPU as on the CPU."""

from types import SimpleNamespace

import material
import numpy as np
import pytest
import torch

from loaderkit.feeding.request import Feed
from loaderkit.feeding.sequences import joined
from loaderkit.media.audio.padding import Padding
from loaderkit.media.text.packing import Packing

LENGTHS = [50 + 13 * (number % 7) for number in range(30)]
KINDS = {
    "tokens": (Packing, np.int32, lambda number: 0),
    "classes": (Padding, np.float32, lambda number: number % 3),
    "transcripts": (Padding, np.float32, lambda number: f"number {number}"),
}


@pytest.mark.parametrize("recipe", ["default", "tuned"])
@pytest.mark.parametrize("kind", KINDS)
def test_sequences_are_those_of_the_cpu(gpu, tmp_path, kind, recipe):
    batching, dtype, label_of = KINDS[kind]
    examples = [
        {"id": number, "values": np.arange(number, number + length, dtype=dtype), "label": label_of(number)}
        for number, length in enumerate(LENGTHS)
    ]
    dataset = SimpleNamespace(
        count=len(LENGTHS), units=sum(LENGTHS), units_per_sample=np.mean(LENGTHS), settings={"window": 32}, encoding=""
    )

    def read(request):
        starts = range(0, len(examples), request.batch_size)
        return Feed(lambda number: (joined(examples[start:][: request.batch_size]) for start in starts), 0)

    def epoch_on(device):
        return batching().feed(read, material.request_for(dataset, device, tmp_path / device.type, recipe)).epoch(0)

    expected = list(epoch_on(torch.device("cpu")))
    with material.never_waiting():
        on_gpu = [batch.to(gpu) for batch in epoch_on(gpu)]
    assert len(expected) > 5
    for delivered, batch in zip(material.as_steps_saw(on_gpu, gpu), expected, strict=True):
        for part, expected_part in zip(delivered, batch, strict=True):
            assert torch.equal(part, expected_part) if torch.is_tensor(part) else part == expected_part
