"""A loader whose state is right, or wrong as its `fault` option says: in each of the ways that trackers report."""

import random
import time
from itertools import islice

from loaderbench.toolkit.api import Feed, collate
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"format": "files", "resume": "a count of batches"}


def read(request):
    dataset, fault, size = FileDataset(request), request.options.get("fault"), request.batch_size
    at, loaded = {"done": 0}, []

    def epoch(number):
        state = loaded.pop() if loaded else {"done": 0}
        order = list(range(len(dataset)))
        random.Random(request.seed + number * (not (fault == "first order" and state["done"]))).shuffle(order)
        own = order[request.rank :: request.ranks]
        batches = [own[start : start + size] for start in range(0, len(own), size)]
        at["done"] = 0 if fault == "counts from the resume" else state["done"]
        time.sleep(state["done"] * request.options.get("replay_s", 0))
        for indices in islice(batches, state["done"], None):
            at["done"] += 1
            yield collate([dataset[index] for index in indices])

    def state_dict():
        return {"done": at["done"] + 2 * (fault == "counts ahead")}

    return Feed(epoch, 0, state_dict=state_dict, load_state_dict=loaded.append)
