"""Running a workspace's study on the SLURM of cluster.py."""

import json
import re
import shutil

from workspace import ROOT

SITE = {"partition": "big", "cpu_partition": "small", "account": "lab", "gpu_type": "a100-80gb", "constraint": "fast"}


def submitted(space, cluster):
    """Return the jobs that the scheduler was asked for, by rule."""
    jobs = {}
    for line in cluster.ask("scontrol", "show", "job", "--oneliner").splitlines():
        job = dict(re.findall(r"([\w/:]+)=(\S*)", line))
        if job.get("WorkDir") == str(space.folder):
            jobs.setdefault(re.match(r"rule_(.+?)(_wildcards.*)?$", job["Comment"])[1], []).append(job)
    return jobs


def on_cluster(space, cluster, stage_dir=None, command=False, **site):
    """Set up the shipped profile with this cluster's site file, and return Snakemake's arguments."""
    profile = shutil.copytree(ROOT / "profiles" / "slurm", space.folder / "profiles" / "slurm")
    (profile / "site.yaml").write_text(json.dumps({"cluster": SITE | site, "stage_dir": stage_dir}))
    space.variables |= cluster.variables
    space.wrapper = cluster.on()
    if command:
        space.wrapper += [ROOT / "run", "loaderbench"]
    polling = ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
    return ["--profile", "profiles/slurm", "--slurm-status-command=squeue", *polling]
