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

from loaderkit import UserError

make_loader = partial(load_data.make_loader, max_unreadable=0.25)  # the tests' files are broken in many ways


def digests(batches):
    """Returns a digest of each batch's ids, labels and values."""
    result = []
    for batch in batches:
        labels = batch.labels.tolist() if torch.is_tensor(batch.labels) else batch.labels
        content = repr([batch.ids.tolist(), labels]).encode() + batch.inputs.numpy().tobytes()
        result.append(hashlib.sha256(content).hexdigest())
    return result


def resumes(loader, stop, epochs):
    """Returns whether a new loader gives the rest of these two epochs, from a state after so many batches."""
    loader.set_epoch(0)
    batches = loader.batches()
    before = digests(islice(batches, stop))
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    later = make_loader()
    later.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    later.set_epoch(0)
    resumed = [before + digests(later.batches()), digests(later.batches())]
    later.close()
    return resumed == epochs


def validated_on(rank, ranks):
    """Returns that rank's `len`, its number of batches, and whether it warned that it has none."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
    with warnings.catch_warnings(record=True) as caught:
        loader = make_loader(train=False)
        return [len(loader), len(list(loader)), any("gets no batch" in str(warning.message) for warning in caught)]


def check_drop_last():
    """Checks that make_loader either refuses `drop_last` itself, or gives a loader that obeys it."""
    try:
        loader = make_loader(drop_last=True, num_workers=0)
    except UserError:
        return
    assert [len(batch[0]) for batch in loader] == [loader.batch_size] * len(loader)


def main():
    if torch.distributed.is_torchelastic_launched():
        torch.distributed.init_process_group()
    loader = make_loader()
    assert len(loader.dataset.targets) == len(loader.dataset)
    seen = {"len": len(loader)}
    epochs = [digests(loader.batches()) for _ in range(2)]
    steps = len(epochs[0])
    seen |= {"steps": steps, "differ": epochs[0] != epochs[1]}
    seen["parts"] = [list(getattr(part, "shape", [len(part)])) for part in next(iter(loader))]
    stops = (1, steps // 2, steps) if hasattr(loader, "state_dict") else ()
    seen["resumed"] = [resumes(loader, stop, epochs) for stop in stops]

    check_drop_last()

    validation = make_loader(train=False)
    batches = list(validation.batches())
    seen["validation"] = [sum(len(batch.ids) for batch in batches), len(validation.dataset)]
    seen["steady"] = digests(batches) == digests(validation.batches())
    samples = next(iter(make_loader(train=False, num_workers=0, collate_fn=list)))
    assert torch.equal(torch.stack([sample[0] for sample in samples]), batches[0].inputs)
    if validation.dataset.manifest.medium == "text":
        seen["shares"] = [validated_on(*place) for place in ((0, 2), (39, 40), (0, 79), (99, 100))]
    print(json.dumps(seen), flush=True)


if __name__ == "__main__":
    main()
