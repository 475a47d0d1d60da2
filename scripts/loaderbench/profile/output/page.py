"""A profile as one HTML page that needs no network."""

from pathlib import Path

import jinja2

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.output import data_rows, help_rows, patch_text, text, time_rows, timeline
from loaderbench.profile.types import Profile


def render_page(profile: Profile, loaders: list[Loader]) -> str:
    """Returns the page. `loaders` are the recordings of the profile's loaders, in the same order.

    The loaders that the script has not read come last in the profile, and have no recording.
    """
    templates = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=templates, autoescape=True, trim_blocks=True)
    time_zero = min((loader.epochs[0].start.began for loader in loaders), default=0.0)
    return environment.get_template("page.html.j2").render(
        profile=profile,
        overviews=[timeline.overview(loader, time_zero) for loader in loaders],
        close_ups=[timeline.close_up(loader, time_zero) for loader in loaders],
        words=text,
        data_words=data_rows,
        help_words=help_rows,
        patch_words=patch_text,
        time_words=time_rows,
    )
