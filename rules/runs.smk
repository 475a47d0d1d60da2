rule audit_cell:
    input:
        pipeline.inputs,
    output:
        pipeline.output("audit"),
    log:
        pipeline.log("audit"),
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.auditing_threads
    resources:
        **pipeline.resources("audit"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule measure_run:
    input:
        pipeline.inputs,
    output:
        pipeline.output("measure"),
    log:
        pipeline.log("measure"),
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("measure"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule measure_ceiling:
    input:
        pipeline.inputs,
    output:
        pipeline.output("ceiling"),
    log:
        pipeline.log("ceiling"),
    priority: pipeline.priority
    conda:
        pipeline.env
    threads: pipeline.measuring_threads
    resources:
        **pipeline.resources("ceiling"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"
