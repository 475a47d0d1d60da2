rule aggregate_records:
    input:
        pipeline.outputs_of("audit", "measure"),
    output:
        record=pipeline.output("aggregate"),
        summary=f"{pipeline.folder}/summary.csv",
        runs=f"{pipeline.folder}/runs.csv",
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


rule plot_figures:
    input:
        rules.aggregate_records.output,
    output:
        record=pipeline.output("plot"),
        figures=directory(f"{pipeline.folder}/figures"),
    log:
        pipeline.log("plot"),
    conda:
        "../envs/report.yaml"
    resources:
        **pipeline.resources("plot"),
    params:
        launch=pipeline.launch,
        job=pipeline.plan["plot"],
    shell:
        "{params.launch} {params.job}"
