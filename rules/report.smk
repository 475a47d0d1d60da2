rule aggregate_records:
    input:
        race.end(checkpoints) or pipeline.outputs_of("audit", "measure", "ceiling"),
    output:
        record=pipeline.output("aggregate"),
        summary=report(f"{pipeline.folder}/summary.csv", "../config/captions/summary.rst", category="Tables"),
        runs=report(f"{pipeline.folder}/runs.csv", "../config/captions/runs.rst", category="Tables"),
    log:
        pipeline.log("aggregate"),
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("aggregate"),
    params:
        launch=pipeline.launch,
        job=pipeline.plan.reports["aggregate"],
    shell:
        "{params.launch} {params.job}"


rule export_traces:
    input:
        rules.aggregate_records.output,
    output:
        record=pipeline.output("trace"),
        traces=directory(f"{pipeline.folder}/traces"),
    log:
        pipeline.log("trace"),
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("trace"),
    params:
        launch=pipeline.launch,
        job=pipeline.plan.reports["trace"],
    shell:
        "{params.launch} {params.job}"


rule plot_figures:
    input:
        rules.aggregate_records.output,
    output:
        record=pipeline.output("plot"),
        figures=report(
            directory(f"{pipeline.folder}/figures"),
            "../config/captions/figure.rst",
            category="Figures",
            patterns=["{name}.png"],
        ),
    log:
        pipeline.log("plot"),
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("plot"),
    params:
        launch=pipeline.launch,
        job=pipeline.plan.reports["plot"],
        captions=CAPTIONS,
    shell:
        "{params.launch} {params.job}"


rule write_report:
    input:
        rules.plot_figures.output,
    output:
        record=pipeline.output("page"),
        page=report(f"{pipeline.folder}/report.html", "../config/captions/page.rst", category="Report"),
    log:
        pipeline.log("page"),
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("page"),
    params:
        launch=pipeline.launch,
        job=pipeline.plan.reports["page"],
    shell:
        "{params.launch} {params.job}"
