"""Switching off the usage reports and version checks of libraries that any loader, transform or model may import."""

import os

# None of these stops a download that somebody's code asks for.
OPT_OUTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "NO_ALBUMENTATIONS_UPDATE": "1",
}


def opt_out() -> None:
    """Call this before those libraries are imported, which is when they read their variables."""
    os.environ.update(OPT_OUTS)
