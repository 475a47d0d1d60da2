"""The consumer that drops each batch, so that the loader alone sets the pace."""

from collections.abc import Callable
from typing import Any

from loaderbench.schema.parts import Consumer
from loaderkit.dataset.manifest import Dataset


def build(settings: Consumer, dataset: Dataset, device: Any, ranks: int) -> Callable[[Any], None]:
    return lambda batch: None
