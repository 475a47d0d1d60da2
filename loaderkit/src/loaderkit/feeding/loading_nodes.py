"""What a library is told about loading nodes: further machines that only load, and send batches to the ranks.

A library that can use them has a function `start`, which takes a `NodePlan` and returns a `RunningNode`. It is called
once on the ranks' node, for the cluster's head, and then once on each loading node. What it starts must stay below the
calling process, which ends the cluster by killing its descendants.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class LoadingCluster:
    """The library's running cluster, as a rank is told of it. Whoever started the cluster also stops it."""

    address: str  # where the library's head listens, on the ranks' own node
    local_address: str  # the IP address by which the loading nodes reach the ranks' node
    nodes: int  # how many loading nodes have joined


@dataclass(frozen=True)
class NodePlan:
    """What the library is to start on one node."""

    workers: int  # 0 for the head, so that no sample is loaded on the ranks' node
    ranks: int  # how many ranks share those workers equally
    buffer_bytes: int  # the memory that this node has for batches on their way to the ranks
    scratch: Path  # a private folder on this node, which is deleted at the end
    local_address: str  # the IP address by which the other nodes reach this one
    head: str | None  # where the head listens; None if this node is to be the head
    token: str = field(repr=False)  # a fresh secret that all nodes get, without which the cluster must serve nobody


@dataclass(frozen=True)
class RunningNode:
    """The library's processes on one node, once they have joined the cluster."""

    head: str  # where the head listens
    variables: dict[str, str] = field(repr=False)  # the environment variables that a rank needs to connect
    fault: Callable[[], str | None]  # is polled, and says what has died
