"""A container's limits, read from made-up cgroup folders on a made-up host of 64 cores and 256 GB."""

import json
import os
from types import SimpleNamespace

import psutil
import pytest

from loaderbench.cli import doctor
from loaderbench.host import cgroups, hardware
from loaderbench.runner import job
from loaderbench.schema.parts import Cluster, Hardware
from loaderbench.schema.serial import from_json, to_json
from loaderbench.study.identity import digest
from loaderbench.timing import page_cache

GB = 2**30
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Takes the process's groups, the files by their paths below the mounts, and the group that the mounts show."""
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GB, available=200 * GB))
    monkeypatch.setattr(hardware, "cpu_model", lambda: "CPU")

    def arrange(groups, files, root="/"):
        kinds = {
            "v2": "cgroup2 cgroup2 rw",
            "cpuset": "cgroup cgroup rw,cpuset",
            "cpu": "cgroup cgroup rw,cpu,cpuacct",
            "memory": "cgroup cgroup rw,memory",
        }
        mounts = [rf"3 2 0:1 {root} {tmp_path}/c\040g/{name} rw shared:9 - {kind}" for name, kind in kinds.items()]
        (tmp_path / "mountinfo").write_text("\n".join(["2 1 8:1 / / rw - ext4 /dev/sda rw", *mounts]))
        (tmp_path / "cgroup").write_text(groups)
        for name, content in files.items():
            (path := tmp_path / "c g" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return arrange


def v1_groups(path):
    return f"5:cpuset:/\n4:memory:{path}\n3:cpu,cpuacct:{path}\n1:name=systemd:/\n0::/\n"


def v1(folder, quota=-1, memory=V1_UNLIMITED):
    cpu = {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 50000}
    return cpu | {f"memory/{folder}/memory.limit_in_bytes": memory}


def v2(folder, quota="max", memory="max"):
    return {f"v2/{folder}/cpu.max": f"{quota} 50000", f"v2/{folder}/memory.max": memory}


LIMITED = {
    "v2 in a namespace": ("0::/", v2(".", 100000, 4 * GB)),
    "v2 ancestors": ("0::/a/b/c", v2("a", 100000, 8 * GB) | v2("a/b", 400000, 4 * GB) | v2("a/b/c")),
    "v2 with its own group mounted": ("0::/pod/a", v2(".", 100000) | v2("a", memory=4 * GB), "/pod"),
    "v1 in a namespace": (v1_groups("/"), v1(".", 100000, 4 * GB)),
    "v1 ancestors": (v1_groups("/a/b"), v1(".") | v1("a", 100000, 4 * GB) | v1("a/b", memory=8 * GB)),
    "v1 with its own group mounted": (v1_groups("/docker/x:y"), v1(".", 100000, 4 * GB), "/docker/x:y"),
    "v1 below a hidden limit": (
        v1_groups("/"),
        v1(".", 100000) | {"memory/memory.stat": f"cache 0\nhierarchical_memory_limit {4 * GB}"},
    ),
}
UNLIMITED = {
    "no cgroups": ("", {}),
    "v2": ("0::/a", v2("a") | v2("sibling", 50000, GB)),
    "v1": (v1_groups("/a"), v1(".") | v1("a")),
    "more than the host has": ("0::/", v2(".", 5000000, 999 * GB)),
    "outside its namespace": ("0::/../other", v2(".", 50000, GB)),
    "another group is mounted": ("0::/a", v2(".", 50000, GB), "/b"),
    "garbled files": ("0::/", {"v2/cpu.max": "1 0", "v2/memory.max": "lots"}),
}


@pytest.mark.parametrize("layout", LIMITED)
def test_the_tightest_limits_count(host, layout):
    host(*LIMITED[layout])
    assert (hardware.usable_cores(), hardware.usable_memory(), hardware.is_throttled()) == (2, 4 * GB, True)
    assert hardware.describe_hardware("cpu").label == "CPU, 2 cores, 4 GB, no GPU"


@pytest.mark.parametrize("layout", UNLIMITED)
def test_without_limits_the_label_and_digest_are_the_hosts(host, layout):
    host(*UNLIMITED[layout])
    found = hardware.describe_hardware("cpu")
    assert found.label == "CPU, 64 cores, 256 GB, no GPU"
    assert digest(found, hardware.usable_cores()) == digest(Hardware("CPU", 64, 256, ""), 64)
    assert (hardware.available_memory(), hardware.is_throttled(), [*doctor._limits()]) == (200 * GB, False, [])


@pytest.mark.parametrize(("quota", "cores", "label"), [(25000, 1, "0.5 cores"), (110000, 3, "2.2 cores")])
def test_a_fraction_is_rounded_up_but_labelled_as_it_is(host, quota, cores, label):
    host("0::/", v2(".", quota))
    assert hardware.usable_cores() == cores
    assert label in from_json(Hardware, json.loads(json.dumps(to_json(hardware.describe_hardware("cpu"))))).label


def test_pinned_cores_count_and_are_no_throttle(host, monkeypatch):
    host("0::/", v2(".", 200000))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {8, 9, 10})
    assert (hardware.describe_hardware("cpu").cores, hardware.usable_cores(), hardware.is_throttled()) == (3, 3, False)


@pytest.mark.parametrize(("cluster", "cores", "memory_gb"), [(Cluster(), 64, 256), (None, 2, 4)])
def test_a_clusters_records_name_the_node(host, cluster, cores, memory_gb):
    host(*LIMITED["v2 ancestors"])
    plan = SimpleNamespace(cluster=cluster, revision="r", study="s")
    provenance = job._blank_record(SimpleNamespace(stage="dataset", depends={}), plan).provenance
    assert (provenance.hardware, provenance.usable_cores) == (Hardware("CPU", cores, memory_gb, ""), 2)


@pytest.mark.parametrize(("size", "fits"), [(4500, True), (5000, False)])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_store_may_replace_page_cache_but_not_shared_memory(host, tmp_path, version, size, fits):
    if version == "v1":
        statistics = "active_file 1\ntotal_cache 9000\ntotal_active_file 2000\ntotal_inactive_file 4000"
        used = {"memory/a/memory.usage_in_bytes": 10000, "memory/a/memory.stat": statistics}
        host(v1_groups("/a/b"), v1("a", memory=10000) | v1("a/b", memory=8000) | used)
    else:
        statistics = "file 9000\nshmem 3000\nactive_file 2000\ninactive_file 4000"
        used = {"v2/a/memory.current": 10000, "v2/a/memory.stat": statistics}
        host("0::/a/b", v2("a", memory=10000) | v2("a/b", memory=8000) | used)
    (store := tmp_path / "store").mkdir()
    (store / "shard").write_bytes(bytes(size))
    assert hardware.available_memory() == 6000
    assert page_cache.warm(store) == fits


@pytest.mark.parametrize(
    ("quota", "percent", "verdict"), [(100000, 80, "ok"), (100000, 99, "warning"), ("max", 20, "warning")]
)
def test_doctor_minds_only_load_that_leaves_too_little_idle(host, monkeypatch, quota, percent, verdict):
    host("0::/", v2(".", quota))
    monkeypatch.setattr(psutil, "cpu_percent", lambda **_: [percent] * 64)
    assert doctor._load()[1] == verdict


def test_doctor_names_the_limits(host):
    host(*LIMITED["v2 in a namespace"])
    cpu, memory = (text for _, _, text in doctor._limits())
    assert "a quota of 2 of the host's 64 cores" in cpu
    assert memory == "4.0 of the host's 256 GB"
