"""Reading the loader's `cache` argument."""

import math
import os
import re
import warnings
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

from loaderkit.errors import UserError

SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *([KMGT])(I?)B?", re.IGNORECASE)
SMALLEST = 10**6
MOST_OF_MEMORY = 0.75  # the rest is for the model, the workers and the system


def cache_bytes(setting: Any) -> int:
    """Returns the size for a setting such as "16GB", "1.5 GiB" or a number of bytes."""
    match = SIZE.fullmatch(setting.strip()) if isinstance(setting, str) else None
    if match:
        number, prefix, is_binary = match.groups()
        power = "KMGT".index(prefix.upper()) + 1
        size = float(number) * (1024 if is_binary else 1000) ** power
    elif isinstance(setting, Real) and not isinstance(setting, bool) and math.isfinite(setting):
        size = float(setting)
    else:
        raise UserError(f"`cache` is {setting!r}; give a size such as '16GB', or None for no cache")
    if size < SMALLEST:
        raise UserError(f"`cache` is {setting!r}, which is less than 1MB; give a size such as '16GB'")

    most = MOST_OF_MEMORY * _memory()
    if size > most:
        warnings.warn(f"`cache` is {setting!r}; this machine's memory allows {most / 1e9:.1f}GB of it", stacklevel=4)
    return int(min(size, most))


def _memory() -> int:
    """Returns the machine's memory, or the limit of this process's container or job if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = [Path()]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups += [group, *group.parents]
    for group in groups:
        for file in (f"{group}/memory.max", f"memory/{group}/memory.limit_in_bytes"):  # of cgroups 2 and 1
            with suppress(OSError, ValueError):  # a group without a limit says "max"
                limits.append(int(Path("/sys/fs/cgroup", file).read_bytes()))
    return min(limits)
