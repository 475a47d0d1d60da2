"""LitData forgets its epoch when it resumes for the second time. This needs only `litdata`."""

import tempfile
from copy import deepcopy
from itertools import islice

from litdata import StreamingDataLoader, StreamingDataset, optimize


def make_loader(folder: str) -> StreamingDataLoader:
    return StreamingDataLoader(StreamingDataset(folder, shuffle=True), batch_size=10, num_workers=2)


with tempfile.TemporaryDirectory() as data:
    optimize(int, list(range(1000)), data, chunk_size=100, num_workers=1, start_method="fork", verbose=False)
    loader = make_loader(data)
    list(loader)  # the first epoch

    # In the second epoch, stop and resume twice: after 49 batches, and after one more.
    seen = []
    for steps in (49, 1):
        for batch in islice(loader, steps):
            seen += batch.tolist()
        state = deepcopy(loader.state_dict())
        loader = make_loader(data)
        loader.load_state_dict(state)
    for batch in loader:
        seen += batch.tolist()

    distinct = len(set(seen))
    print(f"{1000 - distinct} lost, {len(seen) - distinct} repeated")
