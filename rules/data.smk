rule download_archive:
    input:
        pipeline.inputs,
    output:
        pipeline.output("download"),
    log:
        pipeline.log("download"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("download"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule build_dataset:
    input:
        pipeline.inputs,
    output:
        pipeline.output("dataset"),
    log:
        pipeline.log("dataset"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("dataset"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule check_transform:
    input:
        pipeline.inputs,
    output:
        pipeline.output("transform"),
    log:
        pipeline.log("transform"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("transform"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"


rule convert_dataset:
    input:
        pipeline.inputs,
    output:
        pipeline.output("convert"),
    log:
        pipeline.log("convert"),
    priority: pipeline.priority
    conda:
        pipeline.env
    resources:
        **pipeline.resources("convert"),
    params:
        launch=pipeline.launch,
    shell:
        "{params.launch} {wildcards.job}"
