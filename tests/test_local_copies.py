"""What a loader needs that copies a bucket to the local disk."""

from dataclasses import replace

import pytest

from loaderbench.errors import UserError
from loaderbench.runner.placement import place_store
from loaderbench.schema.jobs import MeasureJob
from loaderbench.schema.parts import Cluster
from loaderbench.study.resources import cluster_resources

WAN_BYTES_PER_MINUTE = 60 * 25e6


def run_on(space, loader, store_bytes):
    plan = space.write({"e": {"dataset": "noise", "loader": loader, "storage": "wan"}}).plan()
    job = plan.jobs_of(MeasureJob)[0]
    return replace(job, sizes=replace(job.sizes, bytes=store_bytes))


@pytest.mark.parametrize(("loader", "copies"), [("mosaic", True), ("litdata", True), ("webdataset", False)])
def test_slurm_allows_it_two_epochs_over_the_link(space, loader, copies):
    minutes = cluster_resources(run_on(space, loader, 140e9), Cluster(), 1)["runtime"]
    assert (minutes > 2 * 140e9 / WAN_BYTES_PER_MINUTE) == copies


def test_it_does_not_start_without_room_for_the_copy(space, tmp_path):
    with (
        pytest.raises(UserError, match="mosaic's copy of the bucket"),
        place_store(run_on(space, "mosaic", 1e16), tmp_path),
    ):
        pass
