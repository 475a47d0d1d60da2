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
    default_target: True
    input:
        rules.aggregate_records.output,
        rules.export_traces.output,
        rules.plot_figures.output,
        rules.write_report.output,


# Try the study's own transforms on its datasets, and stop there.
rule transforms:
    input:
        pipeline.outputs_of("transform"),


# Fetch and convert the datasets, and stop there.
rule stores:
    input:
        pipeline.outputs_of("convert"),


# Convert and audit every cell, but time nothing.
rule audits:
    input:
        pipeline.outputs_of("audit"),


# What a race may need, so that --conda-create-envs-only finds every env before its first round.
rule environments:
    input:
        pipeline.outputs_of("audit", "ceiling"),
        pipeline.outputs_of("race")[:1],


onstart:
    pipeline.start()


onsuccess:
    pipeline.finish()


onerror:
    pipeline.finish_despite_failures()
