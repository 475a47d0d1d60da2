"""Running a study without conda, in the env that is active."""

import sys

import pytest

from workspace import ROOT


@pytest.mark.slow
def test_without_conda_only_the_installed_libraries_run(space):
    space.wrapper = [sys.executable, "-m"]  # the tests' own Python has Snakemake and torch, but no FFCV
    space.write({"e": {"dataset": "noise", "loader": ["pytorch", "ffcv"]}})
    space.tabulate("--workflow-profile", str(ROOT / "profiles" / "active-env"))
    pytorch, ffcv = space.table().itertuples()
    assert (pytorch.status, pytorch.delivered) == ("ok", 96)
    assert (ffcv.status, ffcv.reason) == ("unsupported", "not installed in the active environment: ffcv")
