"""LitData forgets its epoch when it resumes for the second time. This needs only `litdata`."""

import tempfile
from copy import deepcopy
from itertools import islice

from litdata import StreamingDataLoader, StreamingDataset, optimize


def make_loader(folder: str) -> StreamingDataLoader:
    return StreamingDataLoader(StreamingDataset(folder, shuffle=True), batch_size=10, num_workers=2)


with tempfile.TemporaryDirectory() as data:
    optimize(int, list(range(1000)), data, chunk_size=100, num_workers=1, start_method="fork", verbose=False)
    loader, seen = make_loader(data), []
    list(loader)  # the first epoch
    for steps in (49, 1):
        seen += [row for batch in islice(loader, steps) for row in batch.tolist()]
        state, loader = deepcopy(loader.state_dict()), make_loader(data)
        loader.load_state_dict(state)
    seen += [row for batch in loader for row in batch.tolist()]
    print(f"{1000 - len(set(seen))} lost, {len(seen) - len(set(seen))} repeated")
