rule aggregate_records:
    """Gather the records into the tables."""
    input:
        records=race.end(checkpoints) or pipeline.outputs_of("audit", "resume", "measure", "ceiling"),
        references=pipeline.for_references,
        outdated=pipeline.if_outdated("aggregate"),
    output:
        record=pipeline.report("aggregate").output,
        summary=report(update(f"{STUDY}/summary.csv"), "../config/captions/summary.rst", category="Tables"),
        runs=report(update(f"{STUDY}/runs.csv"), "../config/captions/runs.rst", category="Tables"),
        others=update([f"{STUDY}/{name}" for name in OTHER_TABLES]),
    log:
        pipeline.report("aggregate").log,
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("aggregate"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule export_traces:
    """Write each run's timeline for Perfetto."""
    input:
        tables=rules.aggregate_records.output,
        outdated=pipeline.if_outdated("trace"),
    output:
        record=pipeline.report("trace").output,
        traces=update(directory(f"{STUDY}/traces")),
    log:
        pipeline.report("trace").log,
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("trace"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"


rule plot_figures:
    """Draw the figures."""
    input:
        tables=rules.aggregate_records.output,
        outdated=pipeline.if_outdated("plot"),
    output:
        record=pipeline.report("plot").output,
        figures=report(
            update(directory(f"{STUDY}/figures")),
            "../config/captions/figure.rst",
            category="Figures",
            patterns=["{name}.png"],
        ),
    log:
        pipeline.report("plot").log,
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("plot"),
    params:
        launch=pipeline.launch,
        captions=CAPTIONS,
    shell:
        "{params.launch} {output.record:q}"


rule write_report:
    """Put the tables and figures on one page."""
    input:
        figures=rules.plot_figures.output,
        outdated=pipeline.if_outdated("page"),
    output:
        record=pipeline.report("page").output,
        page=report(update(f"{STUDY}/report.html"), "../config/captions/page.rst", category="Report"),
    log:
        pipeline.report("page").log,
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("page"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {output.record:q}"
