"""Hugging Face Datasets loses its shuffle buffer when it resumes. This needs only `datasets`."""

from itertools import islice

from datasets import Dataset, IterableDataset


def stream() -> IterableDataset:
    rows = Dataset.from_dict({"id": range(10_000)}).to_iterable_dataset(num_shards=10)
    return rows.shuffle(seed=0, buffer_size=1000)


first, second = stream(), stream()
seen = [row["id"] for row in islice(first, 2500)]
second.load_state_dict(first.state_dict())
seen += [row["id"] for row in second]
print(f"{10_000 - len(set(seen))} lost, {len(seen) - len(set(seen))} repeated")
