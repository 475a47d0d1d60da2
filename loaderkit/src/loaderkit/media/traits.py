"""What is known of each medium without its libraries."""

from typing import Any, NamedTuple

SAMPLE_RATE = 16_000  # of every waveform that a loader gives


class Traits(NamedTuple):
    module: str  # in media/
    noun: str  # for one sample
    suffix: str  # of a file in a store. Decoders go by its content.
    unit: str  # of its rates
    transform: str
    batch_size: int
    shrinks: tuple[str, ...]  # the formats that it can be shrunk to
    counted_in: int = 1  # so many of what a batch counts make one unit
    packages: tuple[str, ...] = ()  # that load it
    tuned: str = ""  # what that recipe does, whatever the loader
    bundled: bool = False  # its samples are small, so a dataset keeps them all in one file
    long_files: bool = False  # one sample may have gigabytes
    decoder: str | None = None  # the module that opens a sample, if a first look has to install one
    fewest_opened: int = 16  # samples that a first look opens, however long that takes
    converted_to: str | None = None  # in words, if odd samples are all converted to one form
    has_other_transforms: bool = False  # than `transform`: further presets, and the user's own

    @property
    def rate(self) -> str:
        """As people read it."""
        return "samples/s" if self.unit == "images" else f"{self.unit}/s"


TRAITS = {
    "image": Traits(
        *("image.images", "image", ".jpg", "images", "paper", 64, ("jpeg", "raw")),
        converted_to="plain RGB",
        has_other_transforms=True,
    ),
    "text": Traits(
        *("text.texts", "document", ".text", "tokens", "tokenise", 8, ("tokens",)),
        packages=("tokenizers",),
        tuned="tokenises without offsets, into arrays; a deeper queue, and workers that live on",
        bundled=True,
    ),
    "audio": Traits(
        *("audio.sounds", "recording", ".audio", "audio seconds", "waveform", 16, ()),
        counted_in=SAMPLE_RATE,
        packages=("soundfile", "soxr", "torchcodec"),
        long_files=True,
        decoder="soundfile",
        tuned="libsndfile and soxr, batches of like durations, and workers that live on",
    ),
    "video": Traits(
        *("video.videos", "video", ".video", "clips", "clip", 8, ("h264", "jpeg", "raw")),
        packages=("av", "torchcodec"),
        long_files=True,
        decoder="av",
        fewest_opened=1,
        tuned="PyAV skips frames that nothing needs, and scales before it converts colours; uint8 until the batch",
    ),
}


def about_for(about: dict[str, Any], medium: str) -> dict[str, Any]:
    """A loader's ABOUT, with what it says of this medium in place of the rest."""
    if medium == "image":
        return about
    traits, own = TRAITS[medium], about.get("media", {}).get(medium, {})
    usual = {"tuned": traits.tuned * bool(about.get("tuned")), "nvjpeg": "", "resumes_with_other": []}
    return about | usual | own | {"packages": [*about.get("packages", []), *traits.packages]}
