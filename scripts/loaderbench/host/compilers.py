"""Whether this machine has the compiler that torch.compile calls, and the header that it includes."""

import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Compiler:
    language: str
    variable: str  # the environment variable that names another program
    usual_programs: list[str]


CPU_COMPILER = Compiler("C++", "CXX", ["g++"])
CUDA_COMPILER = Compiler("C", "CC", ["gcc", "clang"])  # Triton builds a launcher for each kernel


def why_no_compiler(device_type: str) -> str | None:
    """Returns what is missing and how to get it, or None if this Python can compile for this device."""
    compiler = CUDA_COMPILER if device_type == "cuda" else CPU_COMPILER
    named = os.environ.get(compiler.variable)
    programs = [named] if named else compiler.usual_programs
    if any(shutil.which(program) for program in programs):
        return _why_no_python_header()
    need = f"`compile` needs a {compiler.language} compiler"
    if named:
        return f"{need}, and {compiler.variable} names {named}, which is not found"
    return f"{need}; install {' or '.join(programs)}, or name one in {compiler.variable}"


def _why_no_python_header() -> str | None:
    folder = sysconfig.get_path("include", "posix_prefix")
    if Path(folder, "Python.h").is_file():
        return None
    return f"`compile` needs Python.h in this Python, and {folder} lacks it; install python3-dev (conda envs have it)"
