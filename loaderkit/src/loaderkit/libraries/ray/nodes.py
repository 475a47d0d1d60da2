"""Ray on a job with loading nodes: a head with no CPUs on the ranks' node, so that every task runs on the others."""

from loaderkit.feeding.loading_nodes import NodePlan, RunningNode
from loaderkit.libraries.ray import launching


def start(plan: NodePlan) -> RunningNode:
    """Starts this machine's node of the cluster, and returns once it has joined."""
    settings = launching.NodeSettings(
        cpus=plan.workers,
        object_store_bytes=plan.buffer_bytes,
        scratch=str(plan.scratch),
        ip=plan.local_address,
        head=plan.head,
        ranks=plan.ranks,
    )
    node = launching.start_node(settings, plan.token)

    def fault() -> str | None:
        assert node.process
        return None if node.process.poll() is None else "one of Ray's own processes has died"

    return RunningNode(head=node.address, variables=launching.variables(plan.token), fault=fault)
