"""A mistake: Squirrel shuffles its shards with no seed, so each worker splits up another order."""

from collections.abc import Iterable

from squirrel.driver import MessagepackDriver
from squirrel.iterstream.torch_composables import SplitByWorker

from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.transforms import Example
from loaderkit.libraries.squirrel import write  # noqa: F401

ABOUT = {"packages": ["squirrel-core"]}


def read(request: Request) -> Feed:
    driver = MessagepackDriver(request.store)
    keys = [f"{number:06d}" for number in range(len(request.shard_counts()))]

    def examples(seed: int) -> Iterable[Example]:
        samples = driver.get_iter(keys_iterable=keys, shuffle_key_buffer=len(keys), key_hooks=[SplitByWorker])
        samples = samples.shuffle(request.shuffle_buffer)
        return samples.map(lambda row: request.transform(row["id"], row["jpeg"], row["target"]))

    return request.streamed_feed(examples)
