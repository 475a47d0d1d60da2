"""Starting and supervising a job's processes.

Snakemake's rules run job.py. It puts the store in place (placement.py), and then supervisor.py starts worker.py through
job_process.py and watches it. worker.py runs the job's module in stages/. For a cell on several nodes, multi_node.py
starts node_agent.py on each node, which does the placing and supervising there.

For a cell with loading nodes, the rule runs submitting.py, which has SLURM run job.py. loading_nodes.py then starts
loading_agent.py on each node, which runs the loader's library there while the ranks are supervised as usual.
"""
