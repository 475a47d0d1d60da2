"""Hugging Face Datasets loses its shuffle buffer when it resumes. This needs only `datasets`."""

from itertools import islice

from datasets import Dataset, IterableDataset


def stream() -> IterableDataset:
    rows = Dataset.from_dict({"id": range(10_000)}).to_iterable_dataset(num_shards=10)
    return rows.shuffle(seed=0, buffer_size=1000)


# Read a quarter of an epoch, and go on from the saved state in a new stream.
first = stream()
seen = [row["id"] for row in islice(first, 2500)]
second = stream()
second.load_state_dict(first.state_dict())
seen += [row["id"] for row in second]
distinct = len(set(seen))
print(f"{10_000 - distinct} lost, {len(seen) - distinct} repeated")
