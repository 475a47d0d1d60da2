"""What an export is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from loaderbench.advise.export_folder import SCRIPT, SHRUNK_SCRIPT
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.parts import TransformRef
from loaderbench.study.entries import Loader
from loaderkit.dataset.source import Source


@dataclass(frozen=True)
class Export:
    """The settings of one pick, from which one script is written."""

    source: Source  # with its classes
    loader: Loader
    recipe: str
    workers: int
    batch_size: int
    device: str
    transform: TransformRef
    packages: list[str]  # that the user's transform needs
    shrink: str = "none"
    storage: str = AS_IS
    formats: Sequence[str] = ()  # of the images

    @property
    def script(self) -> str:
        return SCRIPT if self.shrink == "none" else SHRUNK_SCRIPT
