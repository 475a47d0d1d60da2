"""Checks results from CUDA against the CPU's: python -m pytest tests/gpu"""

import os
from importlib.util import find_spec

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # as in a job

import torch
from libraries import INSTALLED, MODULES, NEEDS

from loaderbench.host.compilers import why_no_compiler

COMPILING_TEST = "test_a_step_is_that_of_the_cpu[compiled]"
NO_COMPILER = why_no_compiler("cuda")
LACKING = {file: [name for name in names if not find_spec(name)] for file, names in NEEDS.items()}
LACKING["test_video.py"] += [] if "dali" in INSTALLED else ["DALI"]
collect_ignore = [file for file, lacking in LACKING.items() if lacking]


def pytest_configure(config):
    if not torch.cuda.is_available():
        raise pytest.UsageError(f"These tests need a GPU, and torch {torch.__version__} finds none.")


def pytest_itemcollected(item):
    item.add_marker("gpu")
    if NO_COMPILER and item.name == COMPILING_TEST:
        item.add_marker(pytest.mark.skip(reason=NO_COMPILER))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"On {torch.cuda.get_device_name()}, with torch {torch.__version__}.")
    absent = ", ".join(name for name in MODULES if name not in INSTALLED)
    terminalreporter.write_line(f"Loaders that are not installed, and so not tested: {absent or 'none'}.")
    for file in collect_ignore:
        terminalreporter.write_line(f"Left out: {file}, which needs {', '.join(LACKING[file])}.")
    if NO_COMPILER:
        terminalreporter.write_line(f"Left out: {COMPILING_TEST}, as {NO_COMPILER}.")


@pytest.fixture
def gpu():
    """The last GPU, so that on a machine with several, code that assumes the first one fails."""
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    torch.cuda.set_device(device)
    yield device
    torch.cuda.synchronize(device)
