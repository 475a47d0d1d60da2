"""What a library is told about loading nodes: further machines that only load, and send batches to the ranks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoadingCluster:
    """The library's running cluster, as a rank is told of it. Whoever started the cluster also stops it."""

    address: str  # where the library's head listens, on the ranks' own node
    local_address: str  # the IP address by which the loading nodes reach the ranks' node
    nodes: int  # how many loading nodes have joined
