# Fetch or generate datasets, convert them, audit and time each loader, and report.

from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")


configfile: Path(workflow.current_basedir.get_path_or_uri(secret_free=True), "config", "config.yaml")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/storage.smk"
include: "rules/runs.smk"
include: "rules/race.smk"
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
        pipeline.from_the_network(),


rule transforms:
    """Try the study's own transforms and models on its datasets, and stop there."""
    input:
        pipeline.outputs_of("transform", "model"),


rule stores:
    """Fetch and convert the datasets, and stop there."""
    input:
        pipeline.outputs_of("convert"),


rule audits:
    """Convert and audit every cell, but time nothing."""
    input:
        pipeline.outputs_of("audit", "resume"),


rule environments:
    """What a race may need, so that --conda-create-envs-only finds every env before its first round."""
    input:
        pipeline.outputs_of("audit", "ceiling"),
        pipeline.outputs_of("race")[:1],


onstart:
    pipeline.run.start()


onsuccess:
    pipeline.run.finish()


onerror:
    pipeline.run.finish_despite_failures()
