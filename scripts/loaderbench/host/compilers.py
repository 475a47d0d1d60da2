"""Whether this machine has the compiler that torch.compile calls, and the header that it includes."""

import os
import shutil
import sysconfig
from pathlib import Path


def why_no_compiler(device_type: str) -> str | None:
    """Returns what is missing and how to get it, or None if this Python can compile for this device."""
    if device_type == "cuda":  # Triton builds a launcher for each kernel
        language, variable, usual = "C", "CC", ["gcc", "clang"]
    else:
        language, variable, usual = "C++", "CXX", ["g++"]
    named = os.environ.get(variable)
    if any(shutil.which(program) for program in ([named] if named else usual)):
        return _why_no_python_header()
    if named:
        return f"`compile` needs a {language} compiler, and {variable} names {named}, which is not found"
    return f"`compile` needs a {language} compiler; install {' or '.join(usual)}, or name one in {variable}"


def _why_no_python_header() -> str | None:
    folder = sysconfig.get_path("include", "posix_prefix")
    if Path(folder, "Python.h").is_file():
        return None
    return f"`compile` needs Python.h in this Python, and {folder} lacks it; install python3-dev (conda envs have it)"
