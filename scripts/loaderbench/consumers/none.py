"""Takes each batch and drops it, so that the loader alone sets the pace."""

from collections.abc import Callable
from typing import Any

from loaderbench.manifest import Dataset
from loaderbench.schema.parts import Consumer


def build(settings: Consumer, dataset: Dataset, device: Any, ranks: int) -> Callable[[Any], None]:
    return lambda batch: None
