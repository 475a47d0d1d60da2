rule aggregate_records:
    """Gather the records into the tables."""
    input:
        records=pipeline.every(AUDIT, RESUME_AUDIT, RUN, CEILING),
        references=pipeline.missing_for_references,
    output:
        record=pipeline.plan.report_job("aggregate").output,
        summary=report(update(f"{STUDY}/summary.csv"), "../config/captions/summary.rst", category="Tables"),
        runs=report(update(f"{STUDY}/runs.csv"), "../config/captions/runs.rst", category="Tables"),
        others=update([f"{STUDY}/{name}" for name in OTHER_TABLES]),
    log:
        pipeline.plan.report_job("aggregate").log,
    conda:
        pipeline.reporting_env
    resources:
        **pipeline.resources("aggregate"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job aggregate {output.record:q}"


rule export_traces:
    """Write each run's timeline for Perfetto."""
    input:
        tables=rules.aggregate_records.output,
    output:
        record=pipeline.plan.report_job("trace").output,
        traces=update(directory(f"{STUDY}/traces")),
    log:
        pipeline.plan.report_job("trace").log,
    conda:
        pipeline.reporting_env
    resources:
        **pipeline.resources("trace"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job trace {output.record:q}"


rule plot_figures:
    """Draw the figures."""
    input:
        tables=rules.aggregate_records.output,
    output:
        record=pipeline.plan.report_job("plot").output,
        figures=report(
            update(directory(f"{STUDY}/figures")),
            "../config/captions/figure.rst",
            category="Figures",
            patterns=["{name}.png"],
        ),
    log:
        pipeline.plan.report_job("plot").log,
    conda:
        pipeline.reporting_env
    resources:
        **pipeline.resources("plot"),
    params:
        python=pipeline.python,
        captions=CAPTIONS,
    shell:
        "{params.python} -m loaderbench.runner.job plot {output.record:q}"


rule write_report:
    """Put the tables and figures on one page."""
    input:
        figures=rules.plot_figures.output,
    output:
        record=pipeline.plan.report_job("page").output,
        page=report(update(f"{STUDY}/report.html"), "../config/captions/page.rst", category="Report"),
    log:
        pipeline.plan.report_job("page").log,
    conda:
        pipeline.reporting_env
    resources:
        **pipeline.resources("page"),
    params:
        python=pipeline.python,
    shell:
        "{params.python} -m loaderbench.runner.job page {output.record:q}"
