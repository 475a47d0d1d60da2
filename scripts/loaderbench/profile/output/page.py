"""A profile as one HTML page that needs no network."""

from pathlib import Path
from typing import NamedTuple

import jinja2

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.conclusions import Conclusions
from loaderbench.profile.failures import noting_failure
from loaderbench.profile.output import data_rows, field_table, help_rows, patch_text, text, time_rows, timeline
from loaderbench.profile.output.image_preview import ImagePreview, image_previews
from loaderbench.profile.output.text_preview import TextPreview, text_previews
from loaderbench.profile.output.waveform_preview import WaveformPreview, waveform_previews
from loaderbench.profile.types import LoaderProfile, Profile


class Samples(NamedTuple):
    """The first batch of one loader."""

    loader: LoaderProfile
    images: list[ImagePreview]
    texts: list[TextPreview]
    waveforms: list[WaveformPreview]


class Page(NamedTuple):
    html: str
    has_samples: bool


def render_page(profile: Profile, conclusions: Conclusions, shows_samples: bool) -> Page:
    """Returns the page. The loaders that the script has not read come last in the profile, and have no timeline."""
    templates = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=templates, autoescape=True, trim_blocks=True)
    loaders = conclusions.loaders
    time_zero = min((loader.epochs[0].start.began for loader in loaders), default=0.0)
    recorded = [*loaders, *(loader.rehearsed for loader in conclusions.unread)]
    samples = _samples(profile, recorded, conclusions.recording) if shows_samples else []
    html = environment.get_template("page.html.j2").render(
        profile=profile,
        samples=samples,
        overviews=[timeline.overview(loader, time_zero) for loader in loaders],
        close_ups=[timeline.close_up(loader, time_zero) for loader in loaders],
        words=text,
        data_words=data_rows,
        field_words=field_table,
        help_words=help_rows,
        patch_words=patch_text,
        time_words=time_rows,
    )
    return Page(html, has_samples=bool(samples))


def _samples(profile: Profile, recorded: list[Loader | None], recording: Recording) -> list[Samples]:
    found = []
    for loader_profile, loader in zip(profile.loaders, recorded, strict=True):
        if not loader:
            continue
        with noting_failure(profile.notes, f"Drawing a batch of the loader at {loader_profile.line}"):
            images = image_previews(loader.fields)
            texts = text_previews(loader, recording)
            waveforms = waveform_previews(loader.fields)
            if images or texts or waveforms:
                found.append(Samples(loader_profile, images, texts, waveforms))
    return found
