"""The CPU and memory limits of this process's control groups, in v1 and v2: what a container may use of its host."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")
V1_NO_LIMIT = 2**62  # v1 has no word for it, and gives about 2**63
# A line of mountinfo. The groups are the root, the mount point, the file system and its options.
CGROUP_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)


def cpu_quota() -> float | None:
    """Returns the CPU limit in cores, which may be a fraction, or None if there is none."""
    quotas = [_quota_in(folder) for folder in _group_folders("cpu")]
    return min((quota for quota in quotas if quota), default=None)


def memory_limit() -> int | None:
    """Returns the memory limit in bytes, or None if there is none."""
    return min((limit for limit, _ in _memory_limits()), default=None)


def memory_available() -> int | None:
    """Returns the bytes that are left under the limits once caches are dropped, or None if there is no limit."""
    left = [max(limit - _memory_held(folder), 0) for limit, folder in _memory_limits()]
    return min(left, default=None)


def _quota_in(folder: Path) -> float | None:
    numbers = _numbers_in(folder / "cpu.max")  # v2
    if not numbers:
        numbers = _numbers_in(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")  # v1
    if len(numbers) != 2:  # with no limit there is only a period
        return None
    quota, period = numbers
    return quota / period if period else None


def _memory_limits() -> Iterator[tuple[int, Path]]:
    """Yields the limit and the folder of each group that has a memory limit."""
    for folder in _group_folders("memory"):
        limits = _numbers_in(folder / "memory.max", folder / "memory.limit_in_bytes")
        # v1 also tells the limit of ancestors that a container can't see.
        limits.append(_memory_statistics(folder).get("hierarchical_memory_limit", V1_NO_LIMIT))
        if min(limits) < V1_NO_LIMIT:
            yield min(limits), folder


def _memory_held(folder: Path) -> int:
    """Returns the bytes of a group that the kernel can't reclaim.

    The counters `file` and `cache` won't do for the page cache, as they include /dev/shm.
    """
    used = _numbers_in(folder / "memory.current")
    if used:  # v2
        reclaimable = ["active_file", "inactive_file", "slab_reclaimable"]
    else:
        used = _numbers_in(folder / "memory.usage_in_bytes")
        reclaimable = ["total_active_file", "total_inactive_file"]
    statistics = _memory_statistics(folder)
    return max(sum(used) - sum(statistics.get(name, 0) for name in reclaimable), 0)


def _memory_statistics(folder: Path) -> dict[str, int]:
    lines = re.findall(r"^(\w+) (\d+)$", _text_of(folder / "memory.stat"), re.MULTILINE)
    return {name: int(value) for name, value in lines}


def _group_folders(controller: str) -> Iterator[Path]:
    """Yields the folder of the process's own group, and those of its ancestors as far as they are mounted."""
    memberships = re.findall(r"^\d+:([^:\n]*):(.*)$", _text_of(PROCESS / "cgroup"), re.MULTILINE)
    v1_groups = [path for controllers, path in memberships if controller in controllers.split(",")]
    v2_groups = [path for controllers, path in memberships if not controllers]
    for path in v1_groups or v2_groups:
        group = PurePosixPath(path)
        for root, mount_point in _mounts(controller if v1_groups else None):
            # Without a cgroup namespace, a container's mount has the container's own group for a root.
            if not group.is_relative_to(root):
                continue
            below_root = group.relative_to(root)
            if ".." not in below_root.parts:
                for ancestor in (below_root, *below_root.parents):
                    yield mount_point / ancestor


def _mounts(v1_controller: str | None) -> Iterator[tuple[str, Path]]:
    """Yields the root group and the mount point of each mount of a v1 controller, or for None of v2's one hierarchy."""
    for root, mount_point, kind, options in CGROUP_MOUNT.findall(_text_of(PROCESS / "mountinfo")):
        is_wanted = v1_controller in options.split(",") if v1_controller else kind == "cgroup2"
        if is_wanted:
            yield _unescaped(root), Path(_unescaped(mount_point))


def _unescaped(path: str) -> str:
    """Undoes the octal escapes with which mountinfo writes spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _numbers_in(*files: Path) -> list[int]:
    """Returns the numbers in these files. It leaves out "max" and -1, which stand for no limit."""
    numbers = []
    for file in files:
        numbers += [int(word) for word in _text_of(file).split() if word.isdecimal()]
    return numbers


def _text_of(file: Path) -> str:
    """Returns a file's text, or "" if it can't be read. A group has files only for the controllers that are on."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
