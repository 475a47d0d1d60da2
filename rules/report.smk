rule aggregate_records:
    input:
        pipeline.records(checkpoints),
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
        job=pipeline.plan["aggregate"],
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
        job=pipeline.plan["trace"],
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
        job=pipeline.plan["plot"],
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
        job=pipeline.plan["page"],
    shell:
        "{params.launch} {params.job}"
