"""The advice's page: one HTML file that needs no network, and opens with the decision and the code."""

import base64
from pathlib import Path

import jinja2

from loaderbench.advise import pick_wording, shortfall_wording, shrunk_wording
from loaderbench.advise.advice import TOKENS, Advice
from loaderbench.advise.chart import chart_of
from loaderbench.advise.handover import Handover
from loaderbench.host.disk import format_bytes
from loaderbench.report.phrases import format_duration, name_baseline
from loaderkit.media.traits import TRAITS

TEMPLATE = Path(__file__).with_name("page.html.j2")


def advice_page(advice: Advice, handover: Handover) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"bytes": format_bytes, "duration": format_duration, "base64": _base64}
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    return template.render(
        advice=advice,
        handover=handover,
        words=pick_wording,
        shrunk_words=shrunk_wording,
        shortfall_words=shortfall_wording,
        chart_of=chart_of,
        rate_unit=TRAITS[advice.whole.medium].rate,
        baseline=name_baseline(advice.transform),
        is_tokenised=advice.shrunk is not None and advice.shrunk.shrink == TOKENS,
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
