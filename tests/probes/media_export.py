"""Beside an export of any medium: reads its epochs, resumes it, validates, and prints what it saw."""

import hashlib
import io
import json
import os
import warnings
from functools import partial
from itertools import islice

import load_data
import torch

make_loader = partial(load_data.make_loader, max_unreadable=0.25)  # the tests' files are broken in many ways


def digests(batches):
    """Of what doesn't depend on a random crop."""
    parts = ((batch.ids, batch.labels, *[batch.inputs] * (batch.inputs.ndim == 2)) for batch in batches)
    return [
        hashlib.md5(repr([getattr(each, "tolist", each.__repr__)() for each in own]).encode()).hexdigest()
        for own in parts
    ]


def validated_on(rank, ranks):
    """Its `len`, its batches, and whether it said that it has none."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
    with warnings.catch_warnings(record=True) as said:
        loader = make_loader(train=False)
        return [len(loader), len(list(loader)), any("gets no batch" in str(each.message) for each in said)]


if __name__ == "__main__":
    if torch.distributed.is_torchelastic_launched():
        torch.distributed.init_process_group()
    loader, seen = make_loader(), {}
    seen["len"] = len(loader)
    epochs = [digests(loader.batches()) for _ in range(2)]
    seen |= {"steps": len(epochs[0]), "differ": epochs[0] != epochs[1], "resumed": []}
    seen["parts"] = [list(getattr(part, "shape", [len(part)])) for part in next(iter(loader))]
    for stop in (1, seen["steps"] // 2, seen["steps"]) if hasattr(loader, "state_dict") else ():
        loader.set_epoch(0)
        before = digests(islice(batches := loader.batches(), stop))
        torch.save(loader.state_dict(), file := io.BytesIO())
        (later := make_loader()).load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
        later.set_epoch(0)
        seen["resumed"].append([before + digests(later.batches()), digests(later.batches())] == epochs)
        later.close()
    validation = make_loader(train=False)
    once, again = (list(validation.batches()) for _ in range(2))
    seen["validation"] = [sum(len(batch.ids) for batch in once), len(validation.dataset)]
    seen["steady"] = all(torch.equal(one.inputs, other.inputs) for one, other in zip(once, again, strict=True))
    if validation.dataset.manifest.medium == "text":
        seen["shares"] = [validated_on(*place) for place in ((0, 2), (39, 40), (0, 79), (99, 100))]
    print(json.dumps(seen), flush=True)
