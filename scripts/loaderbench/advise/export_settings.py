"""What an export is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loaderbench.advise.export_folder import SCRIPT, SHRUNK_SCRIPT
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.parts import TransformRef
from loaderbench.study.entries import Loader
from loaderkit.dataset.source import Source
from loaderkit.media.text import race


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

    def with_steps(self, transform_steps: str) -> "Export":
        """Returns the export with the tokenizing library that these audited steps name, if there was a choice."""
        library = race.library_in(transform_steps)
        if library is None or self.recipe == "default":
            return self
        return replace(self, loader=replace(self.loader, options=self.loader.options | {race.OPTION: library}))
