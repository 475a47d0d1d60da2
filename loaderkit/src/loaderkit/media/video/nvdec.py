"""Whether this machine has the library of NVIDIA's video decoder."""

import ctypes
from contextlib import suppress

LIBRARY_NAMES = ("libnvcuvid.so", "libnvcuvid.so.1")  # DALI tries both


def why_no_video_decoder() -> str | None:
    """Returns what is missing and how to get it, or None if the library can be loaded."""
    for name in LIBRARY_NAMES:
        with suppress(OSError):
            ctypes.CDLL(name)
            return None
    return (
        "DALI decodes video with libnvcuvid.so, which can't be loaded; it comes with NVIDIA's driver "
        "(Docker: add `video` to NVIDIA_DRIVER_CAPABILITIES)"
    )
