# Fetch or generate datasets, convert them, audit and time each loader, and report.

from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")


configfile: Path(workflow.current_basedir.get_path_or_uri(secret_free=True), "config", "config.yaml")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/storage.smk"
include: "rules/runs.smk"
include: "rules/report.smk"


rule all:
    """Run the study, and write its tables, figures and report."""
    default_target: True
    input:
        rules.aggregate_records.output,
        rules.export_traces.output,
        rules.plot_figures.output,
        rules.write_report.output,


rule fetch:
    """Download the study's data and its models' weights, and stop there."""
    input:
        pipeline.every(DOWNLOAD, WEIGHTS),
        pipeline.datasets_in_buckets(),


rule transforms:
    """Try the study's own transforms and models on its datasets, and stop there."""
    input:
        pipeline.every(TRANSFORM_CHECK, MODEL_CHECK),


rule stores:
    """Fetch and convert the datasets, and stop there."""
    input:
        pipeline.every(STORE),


rule audits:
    """Convert and audit every cell, but time nothing."""
    input:
        pipeline.every(AUDIT, RESUME_AUDIT),


rule environments:
    """Audit every cell and time the ceilings. With --conda-create-envs-only, make the envs of those jobs."""
    input:
        pipeline.every(AUDIT, CEILING),


onstart:
    pipeline.lifecycle.start()


onsuccess:
    pipeline.lifecycle.finish()


onerror:
    pipeline.lifecycle.finish_despite_failures()
