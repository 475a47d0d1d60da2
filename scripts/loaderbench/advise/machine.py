"""The cores and the memory of the machine that a race runs on: this one, or a cluster's node."""

import subprocess
from typing import NamedTuple

from loaderbench.errors import UserError
from loaderbench.host.hardware import usable_cores, usable_memory
from loaderbench.schema.parts import Cluster


class Machine(NamedTuple):
    cores: int
    memory: int  # in bytes


def machine_of(cluster: Cluster | None) -> Machine:
    if not cluster:
        return Machine(usable_cores(), usable_memory())
    cores, megabytes = cluster.cpus_per_node, cluster.max_memory_mb
    if not (cores and megabytes):
        nodes = _nodes_of(cluster.partition)
        cores, megabytes = cores or min(node[0] for node in nodes), megabytes or min(node[1] for node in nodes)
    return Machine(cores, megabytes * 2**20)


def _nodes_of(partition: str | None) -> list[tuple[int, int]]:
    """Each kind's cores and MB. sinfo marks the default partition with a star."""
    try:
        listed = subprocess.check_output(["sinfo", "--noheader", "--exact", "--format=%P %c %m"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"sinfo can't tell the nodes' size ({error}); run this on the cluster's login node") from None
    rows, named = [line.split() for line in listed.splitlines()], (partition or "").split(",")
    own = [row for row in rows if (row[0].rstrip("*") in named if partition else row[0].endswith("*"))]
    if not own:
        raise UserError(f"sinfo lists no {f'partition {partition!r}' if partition else 'default partition'}")
    return [(int(cores), int(megabytes)) for _, cores, megabytes in own]
