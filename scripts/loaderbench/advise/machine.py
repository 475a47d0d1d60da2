"""The cores and the memory of the machine that a race runs on: this one, or a cluster's node."""

import subprocess
from typing import NamedTuple

from loaderbench.errors import UserError
from loaderbench.host.hardware import usable_cores, usable_memory
from loaderbench.schema.parts import Cluster

MB = 2**20  # as SLURM counts


class Machine(NamedTuple):
    cores: int
    memory: int  # in bytes


def machine_of(cluster: Cluster | None) -> Machine:
    """Returns this machine, or a cluster's node: by its settings, or else the smallest in its partition."""
    if not cluster:
        return Machine(usable_cores(), usable_memory())
    if cluster.cpus_per_node and cluster.max_memory_mb:
        return Machine(cluster.cpus_per_node, cluster.max_memory_mb * MB)
    nodes = _nodes_of(cluster.partition)
    cores = cluster.cpus_per_node or min(node.cores for node in nodes)
    memory = cluster.max_memory_mb * MB if cluster.max_memory_mb else min(node.memory for node in nodes)
    return Machine(cores, memory)


def _nodes_of(partition: str | None) -> list[Machine]:
    """Returns each kind of node in these partitions, or in the default one, which sinfo marks with a star."""
    try:
        listed = subprocess.check_output(["sinfo", "--noheader", "--exact", "--format=%P %c %m"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"sinfo can't tell the nodes' size ({error}); run this on the cluster's login node") from None
    nodes = []
    for line in listed.splitlines():
        name, cores, megabytes = line.split()
        is_chosen = name.rstrip("*") in partition.split(",") if partition else name.endswith("*")
        if is_chosen:
            nodes.append(Machine(int(cores), int(megabytes) * MB))
    if not nodes:
        missing = f"partition {partition!r}" if partition else "default partition"
        raise UserError(f"sinfo lists no {missing}")
    return nodes
