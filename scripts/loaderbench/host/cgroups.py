"""The CPU and memory limits of this process's control groups, in v1 and v2: what a container may use of its host."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")
V1_NO_LIMIT = 2**62  # v1 has no word for it, and gives about 2**63


def cpu_quota() -> float | None:
    """In cores, which may be a fraction. None if there is no limit."""
    return min((quota for folder in _folders("cpu") if (quota := _quota_in(folder))), default=None)


def memory_limit() -> int | None:
    """In bytes. None if there is no limit."""
    return min((limit for limit, _ in _memory_limits()), default=None)


def memory_available() -> int | None:
    """The bytes that are left under the limits once caches are dropped. None if there is no limit."""
    return min((max(limit - _memory_held(folder), 0) for limit, folder in _memory_limits()), default=None)


def _quota_in(folder: Path) -> float | None:
    match _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
        case [quota, period] if period:
            return quota / period
    return None


def _memory_limits() -> Iterator[tuple[int, Path]]:
    for folder in _folders("memory"):
        limits = _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
        # v1 also tells the limit of ancestors that a container can't see.
        limits.append(_memory_statistics(folder).get("hierarchical_memory_limit", V1_NO_LIMIT))
        if min(limits) < V1_NO_LIMIT:
            yield min(limits), folder


def _memory_held(folder: Path) -> int:
    """What the kernel can't reclaim. `file` and `cache` won't do for the page cache, as they include /dev/shm."""
    if used := _numbers(folder / "memory.current"):
        reclaimable = ["active_file", "inactive_file", "slab_reclaimable"]
    else:
        used, reclaimable = _numbers(folder / "memory.usage_in_bytes"), ["total_active_file", "total_inactive_file"]
    statistics = _memory_statistics(folder)
    return max(sum(used) - sum(statistics.get(name, 0) for name in reclaimable), 0)


def _memory_statistics(folder: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", _text(folder / "memory.stat"), re.M)}


def _folders(controller: str) -> Iterator[Path]:
    """The process's own group, and its ancestors as far as they are mounted."""
    groups = re.findall(r"^\d+:([^:\n]*):(.*)$", _text(PROCESS / "cgroup"), re.M)
    in_v1 = [path for controllers, path in groups if controller in controllers.split(",")]
    for group in map(PurePosixPath, in_v1 or [path for controllers, path in groups if not controllers]):
        for root, mount_point in _mounts(controller if in_v1 else None):
            # Without a cgroup namespace, a container's mount has its own group for a root.
            if group.is_relative_to(root) and ".." not in (below := group.relative_to(root)).parts:
                yield from (mount_point / each for each in (below, *below.parents))


def _mounts(v1_controller: str | None) -> Iterator[tuple[str, Path]]:
    """Which group each mount of that hierarchy shows, and where. None stands for v2, which has only one."""
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, mount_point, kind, options in re.findall(pattern, _text(PROCESS / "mountinfo"), re.M):
        if (v1_controller in options.split(",")) if v1_controller else kind == "cgroup2":
            yield _unescaped(root), Path(_unescaped(mount_point))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _numbers(*files: Path) -> list[int]:
    """It leaves out "max" and -1, which stand for no limit."""
    return [int(word) for file in files for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    """Empty if it can't be read, as a group has files only for the controllers that are on."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
