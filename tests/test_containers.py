"""Jobs in the containers of GPU clouds: gVisor's /proc, and a small /dev/shm."""

import shutil

import pytest

from jobs_around import placed
from loaderbench.schema.jobs import DatasetJob
from workspace import PROBES, on_jobs_path

SHARED_MEMORY = "out of shared memory"
DISK = "the disk is full"
NO_SPACE = "No space left on device"
MESSAGES = {  # from reports of several versions of NCCL
    f"[3] include/shm.h:28 NCCL WARN Call to posix_fallocate failed : {NO_SPACE}": SHARED_MEMORY,
    "[6] misc/shmutils.cc:71 NCCL WARN Error: failed to extend /dev/shm/nccl-fjwOOB to 5967876 bytes": SHARED_MEMORY,
    f"NCCL WARN Error: failed to extend /dev/shm/nccl-WU88OE to 9637892 bytes, error: {NO_SPACE} (28)": SHARED_MEMORY,
    f"Error while creating shared memory segment /dev/shm/nccl-WU88OE (size 96), error: {NO_SPACE} (28)": SHARED_MEMORY,
    f"OSError: [Errno 28] {NO_SPACE}: '/dev/shm/psm_1'": SHARED_MEMORY,
    f"OSError: [Errno 28] {NO_SPACE}: '/data/store/000001.tar'": DISK,
    "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-NzwJ7O (size 9637888)": "",  # has other causes
}


def test_a_full_dev_shm_is_not_called_a_full_disk(space):
    [job] = space.write({"e": {"dataset": "noise", "loader": "pytorch"}}).plan().jobs_of(DatasetJob)
    with placed(job, space.folder / "scratch") as (_, run):
        faults = {line: (run(f"print({line!r})")[1].output.fault or "").partition(":")[0] for line in MESSAGES}
    assert faults == MESSAGES


@pytest.mark.slow
def test_a_study_runs_under_gvisor_and_claims_nothing_that_it_cannot_see(space):
    (space.folder / "gvisor").mkdir()
    shutil.copy(PROBES / "gvisor.py", space.folder / "gvisor" / "sitecustomize.py")
    space.variables |= on_jobs_path(space.folder / "gvisor")
    space.write({"e": {"dataset": "noise", "loader": "pytorch", "workers": 0, "recipe": ["default", "tuned"]}})
    space.tabulate()
    runs = space.table("runs")
    assert list(runs.status) == ["ok", "ok"]
    assert runs.other_cores_busy.isna().all()
    records = space.records("runs")
    assert not any(record.get("turns") for record in records)  # a sleep that went on while frozen would go unseen
    assert any("this kernel" in record.get("why_alone", {}).get("message", "") for record in records)
