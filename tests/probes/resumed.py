"""Stops an export's loader as training scripts do, and goes on in another. It runs in the export's folder."""

import io
import json
import sys
from itertools import islice

import torch
from load_data import make_loader


def ids(batches):
    return [batch.ids.tolist() for batch in batches]


def saved(loader):
    torch.save(loader.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def main():
    loader = make_loader()
    if not hasattr(loader, "state_dict"):
        return None
    epochs, states = [], {"before": saved(loader)}
    for number in range(3):
        epochs.append([])
        for batch in loader.batches():
            epochs[-1].append(batch.ids.tolist())
            states[number, len(epochs[-1])] = saved(loader)
        states[number] = saved(loader)
    steps = len(epochs[0])

    def goes_on(state, *passes):
        loader.load_state_dict(states[state])
        found = [loader.epoch]
        for number in passes:
            if number is not None:
                loader.set_epoch(number)
            found.append(ids(loader.batches()))
        return found

    seen = {
        "in the middle": goes_on((1, 3), None, None) == [1, epochs[1][3:], epochs[2]],
        "on the last batch": goes_on((0, steps), None) == [1, epochs[1]],
        "on the last batch, with its epoch set": goes_on((0, steps), 0, 1) == [1, [], epochs[1]],
        "after an epoch": goes_on(0, 1) == [1, epochs[1]],
        "before any": goes_on("before", None) == [0, epochs[0]],
    }
    loader.load_state_dict(states[1, 2])
    seen["saved again at once"] = saved(loader)["step"] == 2
    ids(islice(loader.batches(), 1))
    states["left"] = saved(loader)
    seen["after a break"] = goes_on("left", 1) == [1, epochs[1][3:]]
    loader.load_state_dict(states[1, 3])
    next(iter(loader))
    seen["after a peek"] = (loader.epoch, ids(loader.batches()), loader.epoch) == (1, epochs[1][3:], 2)
    try:
        loader.load_state_dict(states[1, 2] | {"setting": states[1, 2]["setting"] | {"seed": 7, "global batch": 9}})
    except Exception as error:
        seen["another seed"] = "global batch (9 then, 8 now), seed (7 then, 0 now)" in str(error)
    return seen


if __name__ == "__main__":
    json.dump(main(), sys.stdout)
