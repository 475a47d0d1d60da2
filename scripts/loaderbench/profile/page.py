"""A profile as one page that needs no network."""

from pathlib import Path

import jinja2

from loaderbench.profile import timeline, wording
from loaderbench.profile.recording import Loader
from loaderbench.profile.types import Profile


def page(profile: Profile, loaders: list[Loader]) -> str:
    templates = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=templates, autoescape=True, trim_blocks=True)
    zero = min((loader.epochs[0].start.began for loader in loaders), default=0.0)
    drawn = [(timeline.overview(loader, zero), timeline.close_up(loader, zero)) for loader in loaders]
    return environment.get_template("page.html.j2").render(profile=profile, drawn=drawn, words=wording)
