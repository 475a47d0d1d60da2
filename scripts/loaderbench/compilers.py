"""Whether this machine has the compiler that torch.compile calls."""

import os
import shutil


def why_no_compiler(device_type: str) -> str | None:
    """Returns what is missing and how to get it, or None if there is a compiler for this device."""
    if device_type == "cuda":  # Triton builds a launcher for each kernel
        language, variable, usual = "C", "CC", ["gcc", "clang"]
    else:
        language, variable, usual = "C++", "CXX", ["g++"]
    named = os.environ.get(variable)
    if any(shutil.which(program) for program in ([named] if named else usual)):
        return None
    if named:
        return f"`compile` needs a {language} compiler, and {variable} names {named}, which is not found"
    return f"`compile` needs a {language} compiler; install {' or '.join(usual)}, or name one in {variable}"
