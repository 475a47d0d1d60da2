"""What is known of each medium without its libraries.

A *first look*, below, is the quick check of some samples that `loaderbench inspect` makes.
"""

from typing import Any, NamedTuple

SAMPLE_RATE = 16_000  # of every waveform that a loader gives
USUAL_TOKENIZER = "openai-community/gpt2"
TASK_TOKENS = 1 << 17  # for a worker at once; handing a task over costs as much as tokenising 30,000
USUAL_MEDIUM = "image"  # what a loader's ABOUT, a preset or a model is for, unless it names another


class Traits(NamedTuple):
    module: str  # in media/
    noun: str  # for one sample
    plural: str  # for the medium as a whole, as in "this is not for images"
    suffix: str  # of a file in a store. Decoders go by its content.
    unit: str  # of its rates
    transform: str
    batch_size: int
    shrinks: tuple[str, ...]  # the formats that it can be shrunk to
    counted_in: int = 1  # how many of a batch's `units` make one `unit`: for audio, the samples in a second
    packages: tuple[str, ...] = ()  # the Python packages needed to load it
    tuned: str = ""  # what the tuned recipe does, whatever the loader
    tuned_options: tuple[tuple[str, Any], ...] = ()  # the options of the tuned recipe, whatever the loader
    bundled: bool = False  # its samples are small, so a dataset keeps them all in one file
    padded: bool = False  # its batches are padded to their longest sample, so they differ in what they hold
    long_files: bool = False  # one sample may have gigabytes
    frames: int = 1  # in one sample, unless the dataset says otherwise
    is_still: bool = False  # a sample is one picture, so its size tells what a shrunk copy takes
    decoder: str | None = None  # the module that opens a sample, if a first look has to install one
    tokenizer: str | None = None  # on the Hugging Face Hub, for a user's data that names none
    fewest_opened: int = 16  # samples that a first look opens, however long that takes
    converted_to: str | None = None  # in words, if odd samples are all converted to one form
    has_other_transforms: bool = False  # whether it takes other presets than `transform`, and the user's own
    classifying_transform: str | None = None  # what people usually train a classifier with, if not `transform`
    small_model: str | None = None  # the one that loaderbench ships for it. Without one, it takes torchvision's.
    trained_by: str | None = None  # the module of loaderbench's consumers/ that trains its models
    # How much of a dataset is enough to time loaders on, and how long a run must be to tell a rate.
    trial_samples: int = 2048
    trial_batches_per_worker: int = 16  # so that starting an epoch is a small part of it
    trial_bytes: float = 1e9  # at most, as every loader gets a copy
    trial_seconds: float | None = None

    @property
    def rate(self) -> str:
        """The unit of its rates, as people read it."""
        return "samples/s" if self.unit == "images" else f"{self.unit}/s"


TRAITS = {
    "image": Traits(
        module="image.images",
        noun="image",
        plural="images",
        suffix=".jpg",
        unit="images",
        transform="paper",
        batch_size=64,
        shrinks=("jpeg", "raw"),
        is_still=True,
        converted_to="plain RGB",
        has_other_transforms=True,
        classifying_transform="imagenet",
    ),
    "text": Traits(
        module="text.texts",
        noun="document",
        plural="text",
        suffix=".text",
        unit="tokens",
        transform="tokenise",
        batch_size=8,
        shrinks=("tokens",),
        packages=("tokenizers",),
        tuned=(
            "tokenises with the fastest library that gives the same ids; hands its workers larger tasks; "
            "prefetches more of them; keeps its workers between epochs"
        ),
        tuned_options=(("task_tokens", TASK_TOKENS),),
        bundled=True,
        tokenizer=USUAL_TOKENIZER,
        small_model="tiny-gpt",
        trained_by="language",
    ),
    "audio": Traits(
        module="audio.sounds",
        noun="recording",
        plural="audio",
        suffix=".audio",
        unit="audio seconds",
        transform="waveform",
        batch_size=16,
        shrinks=(),
        counted_in=SAMPLE_RATE,
        packages=("soundfile", "soxr", "torchcodec"),
        tuned=(
            "decodes with libsndfile and resamples with soxr; batches recordings of similar length; "
            "keeps its workers between epochs"
        ),
        padded=True,
        long_files=True,
        decoder="soundfile",
        small_model="tiny-speech",
        trained_by="speech",
        trial_bytes=300e6,
    ),
    "video": Traits(
        module="video.videos",
        noun="video",
        plural="video",
        suffix=".video",
        unit="clips",
        transform="clip",
        batch_size=8,
        shrinks=("h264", "jpeg", "raw"),
        packages=("av", "torchcodec"),
        tuned=(
            "decodes with PyAV, skipping frames that no clip needs; scales frames before it converts their colours; "
            "keeps them as uint8 until they are batched"
        ),
        long_files=True,
        frames=16,
        decoder="av",
        fewest_opened=1,
        small_model="tiny-video",
        trained_by="action",
        trial_samples=96,  # each takes as long as dozens of photos
        trial_batches_per_worker=4,
        trial_seconds=4.5,  # its batches come about a second apart, and an interval needs several
    ),
}


def refusal_of(about: dict[str, Any], medium: str) -> str:
    """Returns why a loader with this ABOUT can't read the medium, or an empty text if it can."""
    if medium == USUAL_MEDIUM:
        return about.get("unsupported", {}).get("images", "")
    return "" if medium in about.get("media", {}) else f"its adapter doesn't read {medium}"


def about_for(about: dict[str, Any], medium: str) -> dict[str, Any]:
    """Returns a loader's ABOUT for this medium. Its entry under "media" overrides the keys, which are for images."""
    if medium == USUAL_MEDIUM:
        return about
    traits = TRAITS[medium]
    of_any_loader = {"tuned": traits.tuned if about.get("tuned") else "", "nvjpeg": "", "resumes_with_other": []}
    of_this_loader = about.get("media", {}).get(medium, {})
    packages = [*about.get("packages", []), *traits.packages]
    merged = about | of_any_loader | of_this_loader
    tuned_options = dict(traits.tuned_options) | merged.get("tuned_options", {})
    return merged | {"packages": packages, "tuned_options": tuned_options}
